"""Divides many inputs, prepared data sets among them, into parts that one process answers at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ldlage.errors import UserError
from ldlage.images.inputs import CORES, SUFFIXES, Decoded, Input, Item, as_list
from ldlage.inference import together
from ldlage.inference.calibration import age_bin
from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.inference.predictor import FILES_AT_ONCE, Model
from ldlage.io import storage

if TYPE_CHECKING:
    from ldlage.data.dataset import Dataset
    from ldlage.ingest.study import Row


@dataclass(frozen=True)
class DatasetShard:
    data: "Dataset"
    number: int

    def __len__(self) -> int:
        return self.data.manifest.shards[self.number].rows


@dataclass(frozen=True)
class StudyRows:
    rows: Sequence["Row"]

    def __len__(self) -> int:
        return len(self.rows)


Part = list[Item] | DatasetShard | StudyRows


def divide(model: Model, inputs: Input | Iterable[Input]) -> Iterator[Part]:
    """Yields the parts in the order of the inputs. A folder that is a prepared data set gives its shards."""
    if isinstance(inputs, np.ndarray):  # one stack, whose images are named by their place in it
        yield from model.chunks(inputs)
        return
    rest: list[Input] = []
    for given in as_list(inputs):
        if isinstance(given, str | os.PathLike) and (data := _dataset(storage.to_url(given), model)):
            yield from model.chunks(rest)
            yield from (DatasetShard(data, number) for number in range(len(data.manifest.shards)))
            rest = []
        else:
            rest.append(given)
    yield from model.chunks(rest)


def _dataset(url: str, model: Model) -> "Dataset | None":
    if storage.suffix(url) in (*SUFFIXES, ".zip") or not storage.exists(storage.join(url, "shards/00000.parquet")):
        return None
    from ldlage.data.dataset import Dataset  # with pandas, which other inputs do without

    data = Dataset.open(url)
    data.require_images(model.card.preprocessing)
    return data


def divide_study(rows: Sequence["Row"]) -> Iterator[StudyRows]:
    start = files = 0
    for end, row in enumerate(rows, start=1):
        files += sum(item.files for item in row.items)
        if files >= FILES_AT_ONCE or end == len(rows):
            yield StudyRows(rows[start:end])
            start, files = end, 0


def items_of(part: list[Item] | StudyRows) -> list[Item]:
    return part if isinstance(part, list) else [item for row in part.rows for item in row.items]


def count_files(part: Part) -> int:
    return len(part) if isinstance(part, DatasetShard) else sum(item.files for item in items_of(part))


def answer(model: Model, part: Part, options: PredictOptions, cores: int = 1) -> list[Prediction]:
    if isinstance(part, DatasetShard):
        return model.answer([Decoded(*row) for row in part.data.named_pixels(part.number)], options)
    decoded = model.decode(items_of(part), cores)
    return model.answer(decoded, options) if isinstance(part, list) else _answer_rows(model, part, decoded, options)


def _answer_rows(model: Model, part: StudyRows, decoded: list[Decoded], options: PredictOptions) -> list[Prediction]:
    """Answers each row from those of its files that can be used, and notes the others."""
    outputs, remaining, at, answers = model.outputs_for(decoded), iter(decoded), 0, []
    for row in part.rows:
        own = [next(remaining) for _ in row.items]
        good = [each for each in own if not isinstance(each.pixels, str)]
        problems = [*row.problems, *(f"{name}: {cause}" for name, cause, _ in own if isinstance(cause, str))]
        seen = outputs[at : (at := at + len(good))]
        if not good:
            source = together.name([each.source for each in own] or [""])
            found = options.failure(source, "; ".join(problems) or "no file is named for this row")
        else:
            found = model.answer_together(good, options, seen) if good[1:] else model.answer(good, options, seen)[0]
            found = found.noting(*(f"left out {problem}" for problem in problems))
        answers.append(replace(found, columns=row.cells))
    return answers


def answer_together(model: Model, parts: Sequence[Part], options: PredictOptions) -> list[Prediction]:
    """Answers the inputs as one person or, of a data set, each subject's images at each age."""
    datasets = [part.data for part in parts if isinstance(part, DatasetShard) and part.number == 0]
    files = [part for part in parts if isinstance(part, list)]
    if not datasets:
        return [model.answer_together([each for part in files for each in model.decode(part, CORES)], options)]
    if files or len(datasets) > 1:
        raise UserError("--together takes the images of one person, or one data set by itself.")
    rows = datasets[0].index()
    outputs, sources = model.outputs(datasets[0].pixels(rows)), rows["source"].to_numpy()
    visits = rows.groupby(["subject", age_bin(rows["age"].to_numpy())]).indices.values()
    return [together.predict(model.card, sources[visit].tolist(), outputs[visit], options) for visit in visits]

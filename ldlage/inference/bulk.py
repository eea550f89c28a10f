"""Divides many inputs, prepared data sets among them, into parts that one process answers at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ldlage.errors import UserError
from ldlage.images.inputs import CORES, SUFFIXES, Input, Item, as_list
from ldlage.inference import together
from ldlage.inference.calibration import age_bin
from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.inference.predictor import Model
from ldlage.io import storage

if TYPE_CHECKING:
    from ldlage.data.dataset import Dataset


@dataclass(frozen=True)
class DatasetShard:
    data: "Dataset"
    number: int

    def __len__(self) -> int:
        return self.data.manifest.shards[self.number].rows


Part = list[Item] | DatasetShard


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


def count_files(part: Part) -> int:
    return len(part) if isinstance(part, DatasetShard) else sum(item.files for item in part)


def answer(model: Model, part: Part, options: PredictOptions, cores: int = 1) -> list[Prediction]:
    decoded = part.data.named_pixels(part.number) if isinstance(part, DatasetShard) else model.decode(part, cores)
    return model.answer(decoded, options)


def answer_together(model: Model, parts: Sequence[Part], options: PredictOptions) -> list[Prediction]:
    """Answers the inputs as one person or, of a data set, each subject's images at each age."""
    datasets = [part.data for part in parts if isinstance(part, DatasetShard) and part.number == 0]
    files = [part for part in parts if not isinstance(part, DatasetShard)]
    if not datasets:
        return [model.answer_together([each for part in files for each in model.decode(part, CORES)], options)]
    if files or len(datasets) > 1:
        raise UserError("--together takes the images of one person, or one data set by itself.")
    rows = datasets[0].index()
    outputs, sources = model.outputs(datasets[0].pixels(rows)), rows["source"].to_numpy()
    visits = rows.groupby(["subject", age_bin(rows["age"].to_numpy())]).indices.values()
    return [together.predict(model.card, sources[visit].tolist(), outputs[visit], options) for visit in visits]

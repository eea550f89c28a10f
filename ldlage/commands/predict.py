"""`ldlage predict`: answers any number of inputs, a few in this process and many on Ray Data."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ldlage import console
from ldlage.errors import UserError
from ldlage.images.inputs import CORES, Input, as_list
from ldlage.inference import bulk, tables
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.inference.predictor import Model, load
from ldlage.io import destination, storage, suffixes
from ldlage.runtime import launch

MAX_WITHOUT_RAY = 30_000  # files: this process answers them in the time that Ray would need to catch up
PLOT_FORMATS = (".png", ".svg", ".pdf")
SPREADSHEET_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".json", ".tsv")  # which CSV would only mimic
MAX_PLOTS, MAX_NOTES = 24, 10


def predict(
    model: storage.PathLike | Model,
    inputs: Input | Iterable[Input],
    level: float = DEFAULT_LEVEL,
    *,
    out: storage.PathLike | None = None,
    between: tuple[float, float] | None = None,
    rank: bool = False,
    distribution: bool = False,
    embeddings: bool = False,
    together: bool = False,
    at_least: int | None = None,
    risk: float | None = None,
    file_column: str | None = None,
    subject_column: str | None = None,
    plot: storage.PathLike | None = None,
    code: storage.PathLike | None = None,
    overwrite: bool = False,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    address: str | None = None,
) -> list[Prediction]:
    """Returns a prediction for each image, walk or row of a data set, in order; a bad input gets an `error`.

    `out` is a CSV or Parquet file to write them to, with the columns that `between`, `distribution` and
    `embeddings` add. `at_least` adds an age check, which at most the share `risk` of younger people pass; by
    default, 0.02.

    A spreadsheet, with the folder of its files if that is another, gives a prediction for each of its rows, from all
    the files that the row names. With `together`, the rows of one subject are joined.
    """
    options = PredictOptions(level, between, rank, distribution, together, at_least, risk, embeddings)
    job = PredictJob(options, out, plot, overwrite, device, address, code, file_column, subject_column)
    loaded, predictions = job.open(model, inputs)
    job.write(loaded, answers := list(predictions))
    return answers


@dataclass
class PredictJob:
    """The steps of `predict`. The command line takes them itself, so that it need not hold every prediction."""

    options: PredictOptions
    out: storage.PathLike | None
    plot: storage.PathLike | None
    overwrite: bool
    device: str
    address: str | None
    code: storage.PathLike | None = None
    file_column: str | None = None
    subject_column: str | None = None
    own_columns: list[str] = field(default_factory=list)  # of a spreadsheet

    def open(
        self, model: storage.PathLike | Model, inputs: Input | Iterable[Input]
    ) -> tuple[Model, Iterable[Prediction]]:
        """Checks the request, and returns the model with its predictions, which are made as they are read."""
        if self.plot and storage.suffix(storage.to_url(self.plot)) not in PLOT_FORMATS:
            raise UserError(f"End the name after --plot in one of {', '.join(PLOT_FORMATS)}.")
        if self.out and storage.suffix(storage.to_url(self.out)) in SPREADSHEET_FORMATS:
            raise UserError(
                f"Predictions are CSV, which a spreadsheet opens, or Parquet. End {self.out} in .csv or .parquet."
            )
        if self.device not in ("auto", "cpu", "gpu"):
            raise UserError(f"The device is auto, cpu or gpu, not {self.device}.")
        loaded = model if isinstance(model, Model) else load(model, "cpu", code=self.code)
        self.options.check(loaded.card)
        given = inputs if isinstance(inputs, np.ndarray) else [*as_list(inputs)]
        parts = self._divide_study(loaded, given) or [*bulk.divide(loaded, given)]
        if self.options.together:
            return loaded, self.options.ordered(bulk.answer_together(self._here(model, loaded), parts, self.options))

        if not parts or launch.without_ray(sum(map(bulk.count_files, parts)) <= MAX_WITHOUT_RAY, self.address):
            here = self._here(model, loaded)
            answers: Iterator[list[Prediction]] = (bulk.answer(here, part, self.options, CORES) for part in parts)
        else:
            from ldlage.runtime.predict import predict_on_ray

            if self.out and not self.overwrite and storage.exists(out := storage.to_url(self.out)):
                raise destination.taken(out)  # now, and not after a long job
            answers = predict_on_ray(loaded, parts, self.options, self.device, self.address)
        if len(parts) > 1:
            answers = _with_progress(answers, sum(map(len, parts)))
        return loaded, self.options.ordered(itertools.chain.from_iterable(answers))

    def _divide_study(self, model: Model, inputs: list[Input] | np.ndarray) -> list[bulk.Part]:
        """Reads the spreadsheet among the inputs, if there is one."""
        named = {"file": self.file_column, "subject": self.subject_column}
        urls = [storage.to_url(each) for each in inputs[:3] if isinstance(each, str | os.PathLike)]
        sheets = [url for url in urls if storage.suffix(url) in suffixes.TABLES and not storage.is_folder(url)]
        if not sheets:
            if any(named.values()):
                raise UserError("--file-column and --subject-column are for a spreadsheet, and no input is one.")
            return []
        folders = [url for url in urls if url not in sheets and storage.is_folder(url)]
        if len(sheets) > 1 or len(folders) > 1 or len(inputs) > 1 + len(folders):
            raise UserError("Give a spreadsheet by itself, or with the one folder that holds its files.")
        from ldlage.ingest.study import read_study  # with pandas, which other inputs do without

        walks, stated = model.card.preprocessing.kind == "gei", {role: name for role, name in named.items() if name}
        rows = read_study(sheets[0], folders[0] if folders else None, walks, stated, self.options.together)
        self.options, self.own_columns = replace(self.options, together=False, notes=True), [*rows[0].cells]
        if any(row.items[1:] for row in rows):
            replace(self.options, together=True).check(model.card)
        return [*bulk.divide_study(rows)]

    def _here(self, given: object, loaded: Model) -> Model:
        """Puts the model on the device. One that the caller has loaded stays where it is, unless a device is named."""
        return loaded if given is loaded and self.device == "auto" else loaded.on(self.device)

    def write(self, model: Model, predictions: Iterable[Prediction], to_stdout: bool = False) -> "Tally":
        """Writes the table to `out` or else, if asked, to standard output; and then the plot."""
        tally, out = Tally(), storage.to_url(self.out) if self.out else None
        encode = tables.as_parquet if out and storage.suffix(out) == ".parquet" else tables.as_csv
        if out or to_stdout or self.plot:
            table = encode(tally.count(predictions), self.options, model, self.own_columns)
        if out:
            destination.write_new(out, table, self.overwrite)
        elif to_stdout:
            sys.stdout.buffer.write(table)
            sys.stdout.flush()
        if self.plot and tally.answered:
            from ldlage.reports import plots  # matplotlib takes longer to import than a prediction does

            if tally.answered > MAX_PLOTS:
                console.info(f"The plot shows the first {MAX_PLOTS} of {tally.answered:,} predictions.")
            url = storage.to_url(self.plot)
            picture = plots.predictions(tally.first_answers, self.options.level, storage.suffix(url)[1:])
            destination.write_new(url, picture, self.overwrite)
        return tally


@dataclass
class Tally:
    """What the command tells its user about the predictions that have passed through `count`."""

    answered: int = 0
    unfamiliar: int = 0
    failed: int = 0
    first_answers: list[Prediction] = field(default_factory=list)
    first_failure: Prediction | None = None
    notes: dict[str, str] = field(default_factory=dict)  # the first few that differ, each with a source

    def count(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            if prediction.note and len(self.notes) < MAX_NOTES:
                self.notes.setdefault(prediction.note, prediction.source)
            if prediction.error:
                self.failed, self.first_failure = self.failed + 1, self.first_failure or prediction
            else:
                self.answered, self.unfamiliar = self.answered + 1, self.unfamiliar + bool(prediction.unfamiliar)
                if self.answered <= MAX_PLOTS:
                    self.first_answers.append(prediction)
            yield prediction


def _with_progress(answers: Iterator[list[Prediction]], total: int) -> Iterator[list[Prediction]]:
    with console.progress("Predicting") as show:
        done = 0
        for some in answers:
            yield some
            done += len(some)
            show(done / total, f"{done:,} of {total:,}")

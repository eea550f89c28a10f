"""`ldlage evaluate`: metrics, predictions and a report for the subjects that a model has not seen."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.config import Overrides, ReportConfig
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation import metrics
from ldlage.evaluation.results import Results
from ldlage.evaluation.visits import visits
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs
from ldlage.inference.predictor import Model, load
from ldlage.inference.seen import Seen
from ldlage.io import destination, records, storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.io.recipes import load_settings
from ldlage.reports.evaluation_page import render


def evaluate(
    model: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    level: float = DEFAULT_LEVEL,
    all_sides: bool = False,
    other_people: bool = False,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Tests a model on a data set's test side, or on `all_sides`, and returns what it writes to metrics.json.

    Subjects and images that the model has seen are left out. `other_people` says that equal IDs are a coincidence.
    """
    report = load_settings(None, overrides, ["report"]).report
    loaded, data, folder = load(model), Dataset.open(dataset), storage.to_url(out)
    loaded.card.check_level(level)
    require_match(loaded.card, data)
    index = data.index()
    rows = index if all_sides else index[index["side"] == "test"]
    if rows.empty:
        raise UserError(f"{data.url} has no test side. Pass --all to evaluate on every row.")
    job = [loaded.card.id, data.manifest.fingerprint, level, all_sides, other_people]
    destination.claim(folder, {"command": "evaluate", "job": job})
    return assess(loaded, data, rows, folder, report, level, other_people)


def assess(
    model: Model,
    data: Dataset,
    rows: pd.DataFrame,
    folder: str,
    report: ReportConfig,
    level: float = DEFAULT_LEVEL,
    other_people: bool = False,
    leakage: str | None = None,
) -> dict[str, Any]:
    """`leakage` describes a split that the user lets leak: its seen subjects then stay in, and it marks the results."""
    known = seen_in(model.seen().of_images() if other_people or leakage else model.seen(), data, rows)
    if known.all():
        raise UserError(
            f"The model has seen all of these subjects or images in {data.url}, so none can test it. "
            "If the same IDs name different people here, pass --other-people."
        )
    rows = rows[~known]

    with console.progress("Testing") as show:

        def shards() -> Iterator[np.ndarray]:
            done = 0
            for pixels in data.pixels(rows):
                yield pixels
                done += len(pixels)
                show(done / len(rows), f"{done:,} of {len(rows):,}")

        outputs = model.outputs(shards())
    found = Estimates.of(outputs.logits, model.card.calibration)
    scores = metrics.row_scores(found, rows["age"].to_numpy(), model.card.calibration, level)
    synthetic = data.manifest.synthetic
    summary = {
        "model": model.card.id,
        "data_fingerprint": data.manifest.fingerprint,
        "synthetic": synthetic is not None,
        "best_possible_mae": synthetic and synthetic.best_possible_mae,
        "level": level,
        "leakage": leakage,
        "left_out_as_seen": int(known.sum()),
        "unfamiliar": None if outputs.unfamiliar is None else int(outputs.unfamiliar.sum()),
        **metrics.breakdown(scores, rows, data.manifest.attributes),
        "together": _together(model.card, rows, outputs, level),
    }
    results = Results(model.card, data, rows, outputs, found, level, summary)
    storage.write(storage.join(folder, "predictions.csv"), frame_to_csv(results.table()))
    storage.write(storage.join(folder, "report.html"), render(results, report.images or bool(synthetic)).encode())
    records.write(storage.join(folder, "metrics.json"), summary)
    for note in results.notes():
        console.info(note)
    return summary


def assess_new(
    model: str,
    device: str | None,
    data: Dataset,
    rows: pd.DataFrame,
    folder: str,
    report: ReportConfig,
    leakage: str | None = None,
) -> dict[str, Any] | None:
    """`assess`, for a model that has just been saved, perhaps from data with no test side."""
    if rows.empty:
        console.info(f"The model is in {model}. {data.url} has no test subjects to report on.")
        return None
    return assess(load(model, device), data, rows, folder, report, leakage=leakage)


def _together(card: ModelCard, rows: pd.DataFrame, outputs: Outputs, level: float) -> dict[str, Any] | None:
    """The metrics of one answer for each subject who has several images at one age."""
    several, groups, ages = visits(rows)
    if not len(ages):
        return None
    calibration = card.calibration_together
    calibration = calibration if calibration and calibration.supports(level) else None
    found = Estimates.of(outputs[rows.index.get_indexer(several.index)].pooled(groups).logits, calibration)
    return metrics.summarise(metrics.row_scores(found, ages, calibration, level), np.arange(len(ages)))


def seen_in(seen: Seen, data: Dataset, rows: pd.DataFrame) -> np.ndarray:
    return (seen if data.manifest.has_subject_ids else seen.of_images()).knows(rows)


def require_match(card: ModelCard, data: Dataset) -> None:
    data.require_images(card.preprocessing)
    bins = card.architecture.bins
    if data.manifest.age_range[1] > bins - 1:
        raise UserError(f"{data.url} has ages past the model's last bin. Prepare it with data.max_age={bins - 1}.")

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
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Estimates
from ldlage.inference.predictor import Model, load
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
    all: bool = False,
    other_people: bool = False,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Tests a model on a data set's test side, or on `all` sides, and returns what it writes to metrics.json.

    Subjects and images that the model has seen are left out. `other_people` says that equal IDs are a coincidence.
    """
    report = load_settings(None, overrides, ["report"]).report
    loaded, data, folder = load(model), Dataset.open(dataset), storage.to_url(out)
    loaded.card.check_level(level)
    loaded.card.require_compatible(data)
    index = data.index()
    rows = index if all else index[index["side"] == "test"]
    if rows.empty:
        raise UserError(f"{data.url} has no test side. Pass --all to evaluate on every row.")
    job = [loaded.card.id, data.manifest.fingerprint, level, all, other_people]
    destination.claim(folder, {"command": "evaluate", "job": job})
    return _evaluate_rows(loaded, data, rows, folder, report, level, other_people)


def _evaluate_rows(
    model: Model,
    data: Dataset,
    rows: pd.DataFrame,
    folder: str,
    report: ReportConfig,
    level: float = DEFAULT_LEVEL,
    other_people: bool = False,
    leakage: str | None = None,
) -> dict[str, Any]:
    """Writes the metrics, predictions and report. Where the user allows `leakage`, seen subjects stay in."""
    seen = model.seen()
    known = np.array(seen.knows_images(rows["digest"])) if leakage else seen.knows(rows, data.manifest, other_people)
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
    scores = metrics.row_scores(found, rows["age"].to_numpy(), model.card.calibration, level, outputs.unfamiliar)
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
        "together": metrics.together(model.card, rows, outputs, level),
        "age_checks": metrics.age_checks(model.card, rows, found, outputs),
    }
    results = Results(model.card, data, rows, outputs, found, level, summary)
    storage.write(storage.join(folder, "predictions.csv"), frame_to_csv(results.table()))
    storage.write(storage.join(folder, "report.html"), render(results, report.images or bool(synthetic)).encode())
    records.write(storage.join(folder, "metrics.json"), summary)
    for note in results.notes():
        console.info(note)
    return summary


def evaluate_new_model(
    model: str,
    device: str | None,
    data: Dataset,
    rows: pd.DataFrame,
    folder: str,
    report: ReportConfig,
    leakage: str | None = None,
) -> dict[str, Any] | None:
    """Tests a model that has just been saved, unless its data has no test side."""
    if rows.empty:
        console.info(f"The model is in {model}. {data.url} has no test subjects to report on.")
        return None
    return _evaluate_rows(load(model, device), data, rows, folder, report, leakage=leakage)

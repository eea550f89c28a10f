"""`ldlage evaluate`: metrics, predictions and a report for the subjects that a model has not seen."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ldlage import console, storage
from ldlage.config import Overrides, Report, resolve
from ldlage.data.csv_output import frame_to_csv
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation import metrics
from ldlage.evaluation.results import Results
from ldlage.models.calibration import DEFAULT_LEVEL
from ldlage.models.model import Model, load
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
    report = resolve(None, overrides, ["report"]).report
    loaded, data, folder = load(model), Dataset.open(dataset), storage.locate(out)
    loaded.card.check_level(level)
    _require_match(loaded, data)
    index = data.index()
    rows = index if all_sides else index[index["side"] == "test"]
    if rows.empty:
        raise UserError(f"{data.url} has no test side. Pass --all to evaluate on every row.")
    job = [loaded.card.id, data.manifest.fingerprint, level, all_sides, other_people]
    storage.claim(folder, {"command": "evaluate", "job": job})
    return assess(loaded, data, rows, folder, report, level, other_people)


def assess(
    model: Model,
    data: Dataset,
    rows: pd.DataFrame,
    folder: str,
    report: Report,
    level: float = DEFAULT_LEVEL,
    other_people: bool = False,
    leakage: str | None = None,
) -> dict[str, Any]:
    """`leakage` describes a split that the user lets leak: its seen subjects then stay in, and it marks the results."""
    seen = model.seen()
    known = np.array(seen.knows_images(rows["digest"]))
    if data.manifest.has_subject_ids and not other_people and not leakage:
        known |= seen.knows_subjects(rows["subject"])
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

        found = model.estimate(shards())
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
        **metrics.breakdown(scores, rows, data.manifest.attributes),
    }
    results = Results(model.card, data, rows, found, level, summary)
    storage.write(storage.join(folder, "predictions.csv"), frame_to_csv(results.table()))
    storage.write(storage.join(folder, "report.html"), render(results, report.images or bool(synthetic)).encode())
    storage.write_json(storage.join(folder, "metrics.json"), summary)
    for note in results.notes():
        console.say(note)
    return summary


def _require_match(model: Model, data: Dataset) -> None:
    wanted, bins = model.card.preprocessing, model.card.architecture.bins
    if data.manifest.preprocessing != wanted:
        raise UserError(
            f"The model takes {wanted}, and {data.url} holds {data.manifest.preprocessing}. Prepare it with "
            f"data.kind={wanted.kind} 'data.size=[{wanted.height},{wanted.width}]' "
            f"data.color={str(wanted.color).lower()}"
        )
    if data.manifest.age_range[1] > bins - 1:
        raise UserError(f"{data.url} has ages past the model's last bin. Prepare it with data.max_age={bins - 1}.")

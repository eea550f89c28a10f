"""`ldlage evaluate`: metrics, predictions and a report for the subjects that a model has not seen.

In place of a model it takes a file of predictions that were made elsewhere.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.config import Overrides, ReportConfig
from ldlage.data.dataset import Dataset, digest
from ldlage.errors import UserError
from ldlage.evaluation import external, metrics, saliency
from ldlage.evaluation.external_results import ExternalResults
from ldlage.evaluation.results import Results, about_data
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Estimates
from ldlage.inference.predictor import Model, load
from ldlage.io import destination, records, storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.io.recipes import load_settings
from ldlage.models import user_code
from ldlage.reports.evaluation_page import render, render_external


@user_code.applied
def evaluate(
    model: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    level: float = DEFAULT_LEVEL,
    all: bool = False,
    other_people: bool = False,
    code: storage.PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Tests a model on a data set's test side, or on `all` sides, and returns what it writes to metrics.json.

    Subjects and images that the model has seen are left out. `other_people` says that equal IDs are a coincidence.
    `model` may instead be a table of predictions, with the columns `source` and `age`, and perhaps `lower` and `upper`.
    """
    report = load_settings(None, overrides, ["report"]).report
    url, data, folder = storage.to_url(model), Dataset.open(dataset), storage.to_url(out)
    index = data.index()
    rows = index if all else index[index["side"] == "test"]
    if rows.empty:
        raise UserError(f"{data.url} has no test side. Pass --all to evaluate on every row.")
    if external.is_table(url):
        if level != DEFAULT_LEVEL or other_people or code:
            raise UserError(f"--level, --other-people and --code are for a model. {url} is scored as it stands.")
        results = ExternalResults(storage.basename(url), data, rows, external.read_predictions(url, rows, index))
        job = [digest(results.found.to_numpy().tolist()), data.manifest.fingerprint, all]
        destination.claim(folder, {"command": "evaluate", "job": job})
        return _store(results, render_external(results, _shows_images(data, report)), folder)

    loaded = load(url)
    loaded.card.check_level(level)
    loaded.card.require_compatible(data)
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
    summary = {
        "model": model.card.id,
        **about_data(data),
        "level": level,
        "leakage": leakage,
        "left_out_as_seen": int(known.sum()),
        "unfamiliar": None if outputs.unfamiliar is None else int(outputs.unfamiliar.sum()),
        **metrics.breakdown(scores, rows, data.manifest.attributes),
        "together": metrics.together(model.card, rows, outputs, level),
        "age_checks": metrics.age_checks(model.card, rows, found, outputs),
    }
    results = Results(model.card, data, rows, outputs, found, level, summary)
    show_images = _shows_images(data, report)
    maps = saliency.by_age_group(model.network, data, rows, private=not show_images)
    return _store(results, render(results, maps, show_images), folder)


def _shows_images(data: Dataset, report: ReportConfig) -> bool:
    return report.images or data.manifest.synthetic is not None


def _store(results: Results | ExternalResults, page: str, folder: str) -> dict[str, Any]:
    storage.write(storage.join(folder, "predictions.csv"), frame_to_csv(results.table()))
    storage.write(storage.join(folder, "report.html"), page.encode())
    records.write(storage.join(folder, "metrics.json"), results.metrics)
    for note in results.notes():
        console.info(note)
    return results.metrics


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

"""`ldlage train`: one model, or one for each fold."""

from typing import Any

from ldlage.config import Overrides
from ldlage.data.dataset import Dataset
from ldlage.io import records, storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.reports.pages import fill
from ldlage.runtime import fitting
from ldlage.splits import folds as protocol
from ldlage.training import recipe
from ldlage.training import run as runs
from ldlage.training.origin import Origin
from ldlage.training.training import Training


def train(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    allow_leakage: bool = False,
    folds: int | None = None,
    start_from: storage.PathLike | None = None,
    other_people: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any] | None:
    """Trains a model into RUN/model, or resumes doing so. Returns its test metrics, if there are test subjects.

    With a `split`, it trains on S1 and on S2 of its first `candidates`; with `folds`, it cross-validates by subject.
    Either way it returns the mean over the folds. `start_from` names a model to fine-tune.
    """
    data, folder = Dataset.open(dataset), storage.to_url(run)
    origin = Origin.open(start_from, data, other_people) if start_from else None
    settings = load_settings(["fine-tune"] * bool(origin) + recipe.for_data(config, data), overrides, runs.SECTIONS)
    settings = origin.apply(settings) if origin else settings
    planned = protocol.plan(data, split, candidates, allow_leakage, folds)
    settings = recipe.with_enough_epochs(settings, len(planned[0].rows(settings.holdout)["train"]), folder)
    trainings = [
        Training.plan(data, fold, settings, folder, storage.join(folder, "model") * (fold is planned[0]), origin)
        for fold in planned
    ]
    runs.check(folder, settings, trainings[0].fingerprint)
    with fitting.session_for(trainings, address), runs.hold(folder, settings, trainings[0].fingerprint):
        tested = fitting.complete(trainings, folder)
        if len(tested) == 1:
            return tested[0]
        metrics = protocol.combine([(fold, each or {}) for fold, each in zip(planned, tested, strict=True)])
        page = fill("protocol.html", {}, m=metrics, layout=data.manifest.layout, by_subsets=split is not None)
        storage.write(storage.join(folder, "report.html"), page.encode())
        records.write(storage.join(folder, "metrics.json"), metrics)
    return metrics

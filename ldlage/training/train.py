"""`ldlage train`: one model, or one for each fold of a split."""

from typing import Any

from ldlage import console, storage
from ldlage.config import Overrides, Recipes, resolve
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.reports.pages import fill
from ldlage.training import protocol
from ldlage.training import run as runs
from ldlage.training.training import Training, session_for


def train(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    allow_leakage: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any] | None:
    """Trains a model into RUN/model, or resumes doing so. Returns its test metrics, if there are test subjects.

    With a `split`, it trains on S1 and on S2 of its first `candidates`, and returns the mean over those folds.
    """
    settings = resolve(config, overrides, runs.SECTIONS)
    data, folder = Dataset.open(dataset), storage.locate(run)
    index, model = data.index(), storage.join(folder, "model")
    if split is None:
        if candidates != 1 or allow_leakage:
            raise UserError("--candidates and --allow-leakage go with --split.")
        training = Training.plan(data, index, settings, folder, model, data.manifest.fingerprint)
        with session_for([training], address):
            return training.run()

    folds = protocol.folds(data, index, storage.locate(split), candidates, allow_leakage)
    runs.check(folder, settings, folds[0].fingerprint)
    trainings = [Training.of_fold(data, fold, settings, folder, model if fold is folds[0] else None) for fold in folds]
    with session_for(trainings, address), runs.hold(folder, settings, folds[0].fingerprint):
        done = []
        for fold, training in zip(folds, trainings, strict=True):
            console.say(f"Candidate {fold.candidate}, training on {fold.trains_on}")
            done.append((fold, training.run() or {}))
        metrics = protocol.combine(done)
        page = fill("protocol.html", {}, m=metrics, layout=data.manifest.layout)
        storage.write(storage.join(folder, "report.html"), page.encode())
        storage.write_json(storage.join(folder, "metrics.json"), metrics)
    return metrics

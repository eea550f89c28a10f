"""`ldlage train`: hold subjects out, fit, calibrate, save the model, and test it once."""

import contextlib
import hashlib
import math
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from ldlage import cluster, console, storage
from ldlage.config import Overrides, Settings, resolve
from ldlage.console import count
from ldlage.data.dataset import Dataset, digest
from ldlage.errors import UserError
from ldlage.evaluation.evaluate import assess
from ldlage.models import model as models
from ldlage.models.calibration import Calibration, fit_temperature
from ldlage.models.card import Architecture, Card
from ldlage.models.seen import Seen
from ldlage.reports.pages import fill
from ldlage.splits import holdout
from ldlage.training import protocol, workers
from ldlage.training import run as runs
from ldlage.training.batches import Plan
from ldlage.training.checkpoints import Checkpoints, serialise
from ldlage.training.loop import Job
from ldlage.training.monitor import monitor

USED = ("train", "validation", "calibration")


def train(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    allow_leakage: bool = False,
    config: storage.PathLike | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any] | None:
    """Trains a model into RUN/model, or resumes doing so. Returns its test metrics, if there are test subjects.

    With a `split`, it trains on S1 and on S2 of its first `candidates`, and returns the mean over those folds.
    """
    settings = resolve(config, overrides, runs.SECTIONS)
    data, folder = Dataset.open(dataset), storage.locate(run)
    if (oldest := data.manifest.age_range[1]) > settings.model.bins - 1:
        raise UserError(f"{data.url} has ages up to {oldest:g}. Set model.bins={math.ceil(oldest) + 1} or more.")
    index, model = data.index(), storage.join(folder, "model")
    if split is None:
        if candidates != 1 or allow_leakage:
            raise UserError("--candidates and --allow-leakage go with --split.")
        return Training.plan(data, index, settings, folder, model, data.manifest.fingerprint).run(address)

    folds = protocol.folds(data, index, storage.locate(split), candidates, allow_leakage)
    fingerprints = [digest([data.manifest.fingerprint, fold.index["side"].to_dict()]) for fold in folds]
    runs.check(folder, settings, fingerprints[0])
    trainings = []
    for fold, fingerprint in zip(folds, fingerprints, strict=True):
        own = storage.join(folder, "folds", fold.name)
        where = model if fold is folds[0] else storage.join(own, "model")
        trainings.append(Training.plan(data, fold.index, settings, own, where, fingerprint, fold.leakage))
    with contextlib.nullcontext() if all(each.has_model() for each in trainings) else cluster.session(address):
        runs.begin(folder, settings, fingerprints[0])
        done = []
        for fold, training in zip(folds, trainings, strict=True):
            console.say(f"Candidate {fold.candidate}, training on {fold.trains_on}")
            done.append((fold, training.run(address) or {}))
    metrics = protocol.combine(done)
    page = fill("protocol.html", {}, m=metrics, layout=data.manifest.layout)
    storage.write(storage.join(folder, "report.html"), page.encode())
    storage.write_json(storage.join(folder, "metrics.json"), metrics)
    return metrics


@dataclass(frozen=True)
class Training:
    """Of one model."""

    data: Dataset
    rows: dict[str, pd.DataFrame]  # of the data set's index, by role
    job: Job
    folder: str
    model: str
    fingerprint: str  # of the data and its sides
    leakage: str | None

    @classmethod
    def plan(
        cls,
        data: Dataset,
        index: pd.DataFrame,
        settings: Settings,
        folder: str,
        model: str,
        fingerprint: str,
        leakage: str | None = None,
    ) -> Self:
        """Makes every check that needs no Ray, and writes nothing."""
        roles = holdout.roles(index, settings.holdout)
        rows = {role: index[roles == role] for role in holdout.ROLES}
        plan = Plan.of(len(rows["train"]), settings.train.batch_size, settings.train.workers)
        runs.check(folder, settings, fingerprint)
        job = Job(settings, data.manifest.preprocessing, plan, Checkpoints(storage.join(folder, "checkpoints")))
        return cls(data, rows, job, folder, model, fingerprint, leakage)

    def has_model(self) -> bool:
        return storage.exists(storage.join(self.model, models.CARD))

    def run(self, address: str | None) -> dict[str, Any] | None:
        settings, rows = self.job.settings, self.rows
        device = "cpu" if settings.train.device == "cpu" else None
        if self.has_model():
            console.say(f"{self.folder} has finished training")
        else:
            _describe(self.job, rows, synthetic=self.data.manifest.synthetic is not None)
            with cluster.session(address):
                scaling = workers.scaling(self.job)
                runs.begin(self.folder, settings, self.fingerprint)
                with monitor(self.folder, settings.train.epochs) as show:
                    workers.fit(self.job, scaling, self.data, rows, self.folder, show)
            _save_model(self.job, self.data, rows, self.model, device)
        if rows["test"].empty:
            console.say(f"The model is in {self.model}. {self.data.url} has no test subjects to report on.")
            return None
        model = models.load(self.model, device)
        return assess(model, self.data, rows["test"], self.folder, settings.report, leakage=self.leakage)


def _describe(job: Job, rows: dict[str, pd.DataFrame], synthetic: bool) -> None:
    images = count(job.plan.images, "synthetic image" if synthetic else "image")
    epochs = count(job.settings.train.epochs, "epoch")
    console.say(f"Training {job.settings.model.name} on {images} for {epochs}, in batches of {job.plan.batch_size}")
    held = [
        f"{rows[role]['subject'].nunique():,} for {role}" for role in ("validation", "calibration") if len(rows[role])
    ]
    console.say(f"  Subjects held out: {' and '.join(held) or 'none'}")


def _save_model(job: Job, data: Dataset, rows: dict[str, pd.DataFrame], url: str, device: str | None) -> None:
    final = job.checkpoints.latest(console.say)
    if final is None or len(final.progress.history) < job.settings.train.epochs:
        raise UserError(f"The workers' last checkpoint is not in {job.checkpoints.folder}. All nodes must share it.")
    epoch, tensors = final.chosen(validation_subjects=rows["validation"]["subject"].nunique())
    weights = serialise(tensors)
    architecture = Architecture(**job.settings.model.model_dump())
    calibration = None
    if len(rows["calibration"]):
        network = models.restore(architecture.name, job.preprocessing.shape, architecture.bins, weights, device)
        validating, calibrating = (
            (models.logits(network, data.pixels(rows[role])), rows[role]["age"].to_numpy())
            for role in ("validation", "calibration")
        )
        calibration = Calibration.fit(*calibrating, temperature=fit_temperature(*validating))
    card = Card(
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        architecture=architecture,
        preprocessing=job.preprocessing,
        calibration=calibration,
        age_range=(rows["train"]["age"].min(), rows["train"]["age"].max()),
        synthetic=data.manifest.synthetic is not None,
        subjects={role: rows[role]["subject"].nunique() for role in USED},
        data_fingerprint=data.manifest.fingerprint,
        settings=job.settings.flat(runs.SECTIONS),
        epoch=epoch,
        history=final.progress.history,
    )
    used = pd.concat(rows[role] for role in USED)
    seen = Seen.of(used["subject"] if data.manifest.has_subject_ids else [], used["digest"])
    models.save(url, card, weights, seen)

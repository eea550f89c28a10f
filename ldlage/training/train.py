"""`ldlage train`: hold subjects out, fit, calibrate, save the model, and test it once."""

import hashlib
from typing import Any

import pandas as pd

from ldlage import cluster, console, storage
from ldlage.config import Overrides, resolve
from ldlage.console import count
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation.evaluate import assess
from ldlage.models import model as models
from ldlage.models.calibration import Calibration, fit_temperature
from ldlage.models.card import Architecture, Card
from ldlage.models.seen import Seen
from ldlage.splits import holdout
from ldlage.training import run as runs
from ldlage.training import workers
from ldlage.training.batches import Plan
from ldlage.training.checkpoints import Checkpoints, serialise
from ldlage.training.loop import Job
from ldlage.training.monitor import monitor


def train(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    config: storage.PathLike | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any] | None:
    """Trains a model into RUN/model, or resumes doing so. Returns its test metrics, if there are test subjects."""
    settings = resolve(config, overrides, runs.SECTIONS)
    data, folder = Dataset.open(dataset), storage.locate(run)
    manifest, index = data.manifest, data.index()
    if (oldest := manifest.age_range[1]) > settings.model.bins - 1:
        raise UserError(f"{data.url} has ages up to {oldest:g}. Set model.bins={int(-(-oldest // 1)) + 1} or more.")
    roles = holdout.roles(index, settings.holdout)
    rows = {role: index[roles == role] for role in ("train", "validation", "calibration")}
    plan = Plan.of(len(rows["train"]), settings.train.batch_size, settings.train.workers)
    job = Job(settings, manifest.preprocessing, plan, Checkpoints(storage.join(folder, "checkpoints")))
    runs.check(folder, settings, manifest.fingerprint)

    device = "cpu" if settings.train.device == "cpu" else None
    if storage.exists(storage.join(folder, "model", models.CARD)):
        console.say(f"{folder} has finished training")
    else:
        _describe(job, rows, synthetic=manifest.synthetic is not None)
        with cluster.session(address):
            scaling = workers.scaling(settings.train)
            runs.begin(folder, settings, manifest.fingerprint)
            with monitor(folder, settings.train.epochs) as show:
                workers.fit(job, scaling, data, rows, folder, show)
        _save_model(job, data, rows, index[roles != "test"], storage.join(folder, "model"), device)
    if not manifest.images["test"]:
        console.say(f"The model is in {storage.join(folder, 'model')}. {data.url} has no test subjects to report on.")
        return None
    return assess(models.load(folder, device), data, index[roles == "test"], folder, settings.report)


def _describe(job: Job, rows: dict[str, pd.DataFrame], synthetic: bool) -> None:
    images = count(job.plan.images, "synthetic image" if synthetic else "image")
    epochs = count(job.settings.train.epochs, "epoch")
    console.say(f"Training {job.settings.model.name} on {images} for {epochs}, in batches of {job.plan.batch_size}")
    held = [
        f"{rows[role]['subject'].nunique():,} for {role}" for role in ("validation", "calibration") if len(rows[role])
    ]
    console.say(f"  Subjects held out: {' and '.join(held) or 'none'}")


def _save_model(
    job: Job, data: Dataset, rows: dict[str, pd.DataFrame], used: pd.DataFrame, url: str, device: str | None
) -> None:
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
        subjects={role: part["subject"].nunique() for role, part in rows.items()},
        data_fingerprint=data.manifest.fingerprint,
        settings=job.settings.flat(runs.SECTIONS),
        epoch=epoch,
        history=final.progress.history,
    )
    seen = Seen.of(used["subject"] if data.manifest.has_subject_ids else [], used["digest"])
    models.save(url, card, weights, seen)

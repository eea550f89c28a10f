"""The making of one model: hold subjects out, fit, calibrate, save it, and test it once."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from ldlage import cluster, console, storage
from ldlage.config import Settings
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
from ldlage.training.capacity import Capacity
from ldlage.training.checkpoints import Checkpoints, serialise
from ldlage.training.loop import Job
from ldlage.training.monitor import monitor
from ldlage.training.protocol import Fold

USED = ("train", "validation", "calibration")


@dataclass(frozen=True)
class Training:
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
        rows = holdout.by_role(index, settings.holdout)
        job = plan_job(data, rows, settings, folder)
        runs.check(folder, settings, fingerprint)
        return cls(data, rows, job, folder, model, fingerprint, leakage)

    @classmethod
    def of_fold(cls, data: Dataset, fold: Fold, settings: Settings, run: str, model: str | None = None) -> Self:
        folder = storage.join(run, "folds", fold.name)
        model = model or storage.join(folder, "model")
        return cls.plan(data, fold.index, settings, folder, model, fold.fingerprint, fold.leakage)

    def has_model(self) -> bool:
        return storage.exists(storage.join(self.model, models.CARD))

    def run(self) -> dict[str, Any] | None:
        """Within `session_for`."""
        settings = self.job.settings
        capacity = None if self.has_model() else Capacity.of(settings.train)
        with runs.hold(self.folder, settings, self.fingerprint):
            if capacity and not self.has_model():
                self._fit(capacity.await_workers())
                self.save_model()
            else:
                console.say(f"{self.folder} has finished training")
            return self.test()

    @property
    def _device(self) -> str | None:
        return "cpu" if self.job.settings.train.device == "cpu" else None

    def _fit(self, capacity: Capacity) -> None:
        _describe(self.job, self.rows, capacity, synthetic=self.data.manifest.synthetic is not None)
        with monitor(self.folder, self.job.settings.train.epochs) as show:
            for events in workers.fit(self.job, capacity, self.data, self.rows, self.folder):
                show(events)

    def save_model(self) -> None:
        """From the job's last checkpoint."""
        _save_model(self.job, self.data, self.rows, self.model, self._device)

    def test(self) -> dict[str, Any] | None:
        if self.rows["test"].empty:
            console.say(f"The model is in {self.model}. {self.data.url} has no test subjects to report on.")
            return None
        model, report = models.load(self.model, self._device), self.job.settings.report
        return assess(model, self.data, self.rows["test"], self.folder, report, leakage=self.leakage)


def plan_job(data: Dataset, rows: dict[str, pd.DataFrame], settings: Settings, folder: str) -> Job:
    if (oldest := data.manifest.age_range[1]) > settings.model.bins - 1:
        raise UserError(f"{data.url} has ages up to {oldest:g}. Set model.bins={math.ceil(oldest) + 1} or more.")
    plan = Plan.of(len(rows["train"]), settings.train.batch_size, settings.train.workers)
    return Job(settings, data.manifest.preprocessing, plan, Checkpoints(storage.join(folder, "checkpoints")))


@contextmanager
def session_for(trainings: Sequence[Training], address: str | None) -> Iterator[None]:
    """Ray, unless every model is there already."""
    if all(training.has_model() for training in trainings):
        yield
        return
    with cluster.session(address, reads=[trainings[0].data.url], writes=[trainings[0].folder]):
        Capacity.of(trainings[0].job.settings.train)
        yield


def _describe(job: Job, rows: dict[str, pd.DataFrame], capacity: Capacity, synthetic: bool) -> None:
    images = count(job.plan.images, "synthetic image" if synthetic else "image")
    epochs = count(job.settings.train.epochs, "epoch")
    console.say(f"Training {job.settings.model.name} on {images} for {epochs}, in batches of {job.plan.batch_size}")
    held = [
        f"{rows[role]['subject'].nunique():,} for {role}" for role in ("validation", "calibration") if len(rows[role])
    ]
    console.say(f"  Subjects held out: {' and '.join(held) or 'none'}")
    device = "a GPU" if capacity.on_gpu else count(capacity.cpus_each(job.plan.workers), "CPU")
    console.say(f"  {count(job.plan.workers, 'worker')}, with {device}{' each' * (job.plan.workers > 1)}")


def _save_model(job: Job, data: Dataset, rows: dict[str, pd.DataFrame], url: str, device: str | None) -> None:
    final = job.final_checkpoint()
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

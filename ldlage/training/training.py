"""The making of one model: hold subjects out, fit, calibrate, save it, and test it once."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from ldlage.commands.calibrate import Fitted, adding_used
from ldlage.commands.evaluate import assess_new
from ldlage.config import Settings
from ldlage.data.dataset import Dataset, digest
from ldlage.errors import UserError
from ldlage.inference import store as models
from ldlage.inference.card import Architecture, ModelCard
from ldlage.inference.seen import Seen
from ldlage.io import storage
from ldlage.models import networks
from ldlage.splits.folds import Fold
from ldlage.training import run as runs
from ldlage.training.batches import Plan
from ldlage.training.checkpoints import Checkpoints, serialise
from ldlage.training.loop import Job
from ldlage.training.origin import Origin


@dataclass(frozen=True)
class Training:
    data: Dataset
    rows: dict[str, pd.DataFrame]  # of the data set's index, by role
    job: Job
    folder: str
    model: str
    fingerprint: str  # of the data, its sides, and any origin
    leakage: str | None = None
    origin: Origin | None = None

    @classmethod
    def plan(cls, data: Dataset, fold: Fold, settings: Settings, run: str, model: str, origin: Origin | None) -> Self:
        """Makes every check that needs no Ray, and writes nothing. Without a `model`, it goes in the fold's folder."""
        folder = storage.join(run, "folds", fold.name) if fold.name else run
        rows, fingerprint = fold.rows(settings.holdout), fold.fingerprint
        if origin:
            rows = origin.unseen(rows, data)
            fingerprint = digest([fingerprint, origin.card.id, len(origin.seen.subjects)])
        job = plan_job(data, rows, settings, folder)
        runs.check(folder, settings, fingerprint)
        return cls(data, rows, job, folder, model or storage.join(folder, "model"), fingerprint, fold.leakage, origin)

    def has_model(self) -> bool:
        return storage.exists(storage.join(self.model, models.CARD))

    def finish(self) -> dict[str, Any] | None:
        self._save_model()
        return self.test()

    def _save_model(self) -> None:
        """From the last checkpoint of each member."""
        settings, rows, origin = self.job.settings, self.rows, self.origin
        finals = [job.final_checkpoint() for job in self.members()]
        epochs, members = zip(*(final.chosen(rows["validation"]["subject"].nunique()) for final in finals), strict=True)
        named = {f"{n}.{name}": tensor for n, member in enumerate(members) for name, tensor in member.items()}
        weights = serialise(named if len(members) > 1 else members[0])
        architecture = Architecture(**settings.model.model_dump())
        fitted = Fitted.of(models.restore(architecture, self.job.preprocessing, weights, self._device), self.data, rows)
        card = ModelCard(
            weights_sha256=models.checksum(weights),
            architecture=architecture,
            preprocessing=self.job.preprocessing,
            **fitted.for_card(),
            age_range=(rows["train"]["age"].min(), rows["train"]["age"].max()),
            synthetic=self.data.manifest.synthetic is not None,
            subjects={role: rows[role]["subject"].nunique() for role in ("train", "validation", "calibration")},
            data_fingerprint=self.data.manifest.fingerprint,
            made_from=origin.card.id if origin else None,
            settings=settings.flat(runs.SECTIONS),
            epoch=epochs[0],
            history=finals[0].progress.history,
        )
        seen = adding_used(origin.seen if origin else Seen(), self.data, rows)
        models.save(self.model, card, weights, fitted.familiarity, seen)

    def test(self) -> dict[str, Any] | None:
        report = self.job.settings.report
        return assess_new(self.model, self._device, self.data, self.rows["test"], self.folder, report, self.leakage)

    @property
    def _device(self) -> str | None:
        return "cpu" if self.job.settings.train.device == "cpu" else None

    def members(self) -> list[Job]:
        """An ensemble's differ in their seeds."""
        settings, jobs = self.job.settings, []
        origin = self.origin and dataclasses.replace(self.origin, seen=Seen())  # workers need none of that
        for member in range(settings.model.members):
            job = dataclasses.replace(
                self.job, start_from=functools.partial(origin.weights, member) if origin else None
            )
            if settings.model.members > 1:
                checkpoints = Checkpoints(storage.join(self.folder, "members", str(member), "checkpoints"))
                seeded = settings.changed({"train.seed": settings.train.seed + member})
                job = dataclasses.replace(job, settings=seeded, checkpoints=checkpoints)
            jobs.append(job)
        return jobs


def plan_job(data: Dataset, rows: dict[str, pd.DataFrame], settings: Settings, folder: str) -> Job:
    if (oldest := data.manifest.age_range[1]) > settings.model.bins - 1:
        raise UserError(f"{data.url} has ages up to {oldest:g}. Set model.bins={math.ceil(oldest) + 1} or more.")
    if settings.model.mirror and data.manifest.preprocessing.kind == "gei":
        raise UserError("model.mirror is for photos: every GEI faces the same way.")
    networks.check(settings.model.name)
    plan = Plan.of(len(rows["train"]), settings.train.batch_size, settings.train.workers)
    return Job(settings, data.manifest.preprocessing, plan, Checkpoints(storage.join(folder, "checkpoints")))

"""The plan for one model: its subjects' roles, its networks, and how their checkpoints become the model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ldlage.config import Settings
from ldlage.data.dataset import Dataset, digest
from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.card import Architecture, ModelCard
from ldlage.inference.posthoc import PostHoc, Roles, used
from ldlage.inference.seen import Seen
from ldlage.io import storage
from ldlage.io.recipes import Recipes, recipe_names
from ldlage.models import estimator, networks, user_code
from ldlage.splits.folds import Fold
from ldlage.training import run_folder
from ldlage.training.checkpoints import Checkpoint, CheckpointStore, serialise
from ldlage.training.dataloader import BatchPlan
from ldlage.training.dry_run import check_own_code
from ldlage.training.finetune import ParentModel, member_weights
from ldlage.training.samples import GENDERS
from ldlage.training.trainer import TrainSpec


@dataclass(frozen=True)
class ModelPlan:
    data: Dataset
    fold: Fold
    rows: Roles
    spec: TrainSpec
    folder: str  # for its checkpoints and its report
    model: str  # where the model goes
    parent: ParentModel | None = None

    @classmethod
    def of(cls, data: Dataset, fold: Fold, settings: Settings, run: str, parent: ParentModel | None = None) -> Self:
        """Makes every check that needs no Ray, and writes nothing."""
        folder = storage.join(run, "folds", fold.name) if fold.name else run
        rows = parent.without_seen(fold.rows(settings.holdout), data) if parent else fold.rows(settings.holdout)
        return cls(
            data, fold, rows, train_spec(data, rows, settings, folder), folder, storage.join(folder, "model"), parent
        )

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @property
    def fingerprint(self) -> str:
        """A digest of the data, its sides and any parent, which resuming checks."""
        if (parent := self.parent) is None:
            return self.fold.fingerprint
        return digest([self.fold.fingerprint, parent.card.id, 0 if parent.other_people else len(parent.seen.subjects)])

    @property
    def device(self) -> str | None:
        """The torch device that calibrates and tests the model; None takes a GPU if there is one."""
        return "cpu" if self.settings.train.device == "cpu" else None

    def has_model(self) -> bool:
        return storage.exists(storage.join(self.model, store.CARD))

    def members(self) -> list[TrainSpec]:
        """Lists the networks to train: one, or an ensemble's."""
        specs, parent = [], self.parent
        for member in range(self.settings.model.members):
            weights = functools.partial(member_weights, parent.url, parent.card, member) if parent else None
            spec = dataclasses.replace(self.spec, start_from=weights)
            if self.settings.model.members > 1:
                checkpoints = CheckpointStore(storage.join(self.folder, "members", str(member), "checkpoints"))
                settings = self.settings.changed({"train.seed": member_seed(self.settings.train.seed, member)})
                spec = dataclasses.replace(spec, settings=settings, checkpoints=checkpoints)
            specs.append(spec)
        return specs

    def save_model(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Makes one model of these members' checkpoints, calibrates it and stores it."""
        settings, rows, parent, manifest = self.settings, self.rows, self.parent, self.data.manifest
        subjects = {role: rows[role]["subject"].nunique() for role in ("train", "validation", "calibration")}
        chosen = [checkpoint.chosen(settings.train.epochs, subjects["validation"]) for checkpoint in checkpoints]
        named = {f"{n}.{name}": tensor for n, (_, member) in enumerate(chosen) for name, tensor in member.items()}
        weights = serialise(named if len(chosen) > 1 else chosen[0][1])
        fields, code = settings.model.model_dump() | {"members": len(chosen)}, self.spec.code
        architecture = Architecture(**fields, loss=settings.loss.name, code=code.record if code else None)
        network = store.restore(architecture, manifest.preprocessing, weights, self.device, code)
        posthoc = PostHoc.fit(network, self.data, rows, settings.train.tuned)
        card = ModelCard(
            weights_sha256=store.checksum(weights),
            architecture=architecture,
            preprocessing=manifest.preprocessing,
            **posthoc.card_fields(),
            age_range=(rows["train"]["age"].min(), rows["train"]["age"].max()),
            synthetic=manifest.synthetic is not None,
            subjects=subjects,
            data_fingerprint=manifest.fingerprint,
            made_from=parent.card.id if parent else None,
            settings=settings.flat(run_folder.SECTIONS),
            epoch=chosen[0][0],
            history=checkpoints[0].progress.history,
        )
        seen = (
            parent.seen.adding(used(rows), manifest, parent.other_people)
            if parent
            else Seen().adding(used(rows), manifest)
        )
        store.save(self.model, card, weights, posthoc.ood, seen, code)


def member_seed(seed: int, member: int) -> int:
    """Derives a seed that no member of another run has, as one would with `seed + member`."""
    return int(np.random.default_rng([seed, member]).integers(2**63)) if member else seed


def train_spec(data: Dataset, rows: Roles, settings: Settings, folder: str) -> TrainSpec:
    """Checks that the settings suit the data, and specifies one network whose checkpoints go in `folder`."""
    if (oldest := data.manifest.age_range[1]) > settings.model.bins - 1:
        raise UserError(f"{data.url} has ages up to {oldest:g}. Set model.bins={math.ceil(oldest) + 1} or more.")
    if settings.model.mirror and data.manifest.preprocessing.kind == "gei":
        raise UserError("model.mirror is for photos: every GEI faces the same way.")
    if settings.model.name in estimator.WITH_GENDER:
        _require_genders(data, rows["train"], settings.model.name)
    else:
        networks.check(settings.model.name)
    plan = BatchPlan.of(len(rows["train"]), settings.train.batch_size, settings.train.workers)
    checkpoints = CheckpointStore(storage.join(folder, "checkpoints"))
    code = user_code.needed_by(settings.model.name, settings.loss.name)
    check_own_code(spec := TrainSpec(settings, data.manifest.preprocessing, plan, checkpoints, code=code))
    return spec


def require_code_used(specs: Sequence[TrainSpec]) -> None:
    """Refuses a `--code` that no setting names, since the user would take our network's results for their own."""
    if (code := user_code.current()) and not any(spec.code for spec in specs):
        own = f"{code.file.removesuffix('.py')}:FUNCTION"
        raise UserError(f"No setting names anything in {code.file}. Set model.name={own} or loss.name={own}.")


def _require_genders(data: Dataset, rows: pd.DataFrame, network: str) -> None:
    found = sorted(set(rows.get("gender", ())) - {""})
    if not GENDERS.keys() <= set(found):
        has = f"only the genders {', '.join(found[:5])}" if found else "no genders"
        raise UserError(
            f"model.name={network} also trains on gender, and the training images of {data.url} have {has}. Prepare "
            "it from a table whose `gender` column holds both F and M, or choose another network."
        )


def recipes_for(config: Recipes, data: Dataset) -> list[storage.PathLike]:
    """Lists the recipes, with `best` as the one for this kind of image."""
    return [f"best-{data.manifest.preprocessing.kind}" if name == "best" else name for name in recipe_names(config)]

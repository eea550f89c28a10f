"""The model that a fine-tuning run starts from."""

from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from ldlage import console
from ldlage.config import ModelConfig, Settings, fine_tuning_defaults
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.card import ModelCard
from ldlage.inference.posthoc import Roles
from ldlage.inference.predictor import load
from ldlage.inference.seen import Seen
from ldlage.io import storage
from ldlage.models import backbones, estimator
from ldlage.splits.holdout import MIN_CALIBRATION, REPEATS


@dataclass(frozen=True)
class ParentModel:
    url: str
    card: ModelCard
    seen: Seen
    other_people: bool  # whether the IDs that it knows name others in the new data

    @classmethod
    def open(cls, path: storage.PathLike, data: Dataset, other_people: bool) -> Self:
        model = load(path, "cpu")
        model.card.require_compatible(data)
        return cls(model.url, model.card, model.seen(), other_people)

    @property
    def is_from_timm(self) -> bool:
        return self.card.architecture.name.startswith(backbones.PREFIX)

    def apply(self, settings: Settings) -> Settings:
        """Gives the run's settings the parent's architecture and, unless they name another that fits, its loss."""
        loss = self.card.architecture.loss
        if "name" not in settings.loss.model_fields_set:
            if loss != "ldl" and (ignored := sorted(settings.loss.model_fields_set)):
                raise UserError(f"loss.{ignored[0]} is a setting of loss.name=ldl, and {self.url} has the loss {loss}.")
            settings = settings.changed({"loss.name": loss})
        elif loss != settings.loss.name and not all(map(estimator.takes_logits, (loss, settings.loss.name))):
            raise UserError(
                f"The outputs of {self.url} are for {loss}, and do not suit loss.name={settings.loss.name}."
            )
        own: dict[str, Any] = self.card.architecture.model_dump(include=set(ModelConfig.model_fields))
        for name in settings.model.model_fields_set & own.keys():
            if getattr(settings.model, name) != own[name]:
                raise UserError(f"model.{name} comes from {self.url}, where it is {own[name]}. Leave it out.")
        if self.is_from_timm:
            gentle = {f"train.{key}": value for key, value in fine_tuning_defaults(own["name"]).items()}
            settings = Settings.from_flat(gentle | settings.stated())
        return settings.model_copy(update={"model": settings.model.model_copy(update=own | {"pretrained": False})})

    def without_seen(self, rows: Roles, data: Dataset) -> Roles:
        """Takes whomever the parent has seen out of the held-out roles. They may train again."""
        held = {role: rows[role] for role in ("validation", "calibration", REPEATS)}
        kept = {role: some[~self.seen.knows(some, data.manifest, self.other_people)] for role, some in held.items()}
        fewest = {"validation": 1, "calibration": MIN_CALIBRATION}
        if lost := sum(len(rows[role]) - len(kept[role]) for role in fewest):
            way_out = "If the same IDs name different people here, pass --other-people."
            if any(len(kept[role]) < min(count, len(rows[role])) for role, count in fewest.items()):
                raise UserError(f"{self.url} has seen too many of the subjects that would be held out. {way_out}")
            console.info(f"Not held out, because {self.url} has seen them: {console.plural(lost, 'image')}. {way_out}")
        return rows | kept


def member_weights(url: str, card: ModelCard, member: int) -> dict[str, Tensor]:
    """Reads one network of a stored model."""
    tensors = safetensors.torch.load(store.read_weights(url, card))
    prefix = f"{member}." if card.architecture.members > 1 else ""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

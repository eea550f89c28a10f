"""The model that a fine-tuning run starts from."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import safetensors.torch
from torch import Tensor

from ldlage import console
from ldlage.commands.evaluate import require_match, seen_in
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.card import ModelCard
from ldlage.inference.predictor import load
from ldlage.inference.seen import Seen
from ldlage.io import storage
from ldlage.splits.holdout import MIN_CALIBRATION, REPEATS


@dataclass(frozen=True)
class Origin:
    url: str
    card: ModelCard
    seen: Seen

    @classmethod
    def open(cls, path: storage.PathLike, data: Dataset, other_people: bool) -> Self:
        model = load(path, "cpu")
        require_match(model.card, data)
        return cls(model.url, model.card, model.seen().of_images() if other_people else model.seen())

    def apply(self, settings: Settings) -> Settings:
        """Its network is the run's."""
        own: dict[str, Any] = self.card.architecture.model_dump()
        for name in settings.model.model_fields_set & own.keys():
            if getattr(settings.model, name) != own[name]:
                raise UserError(f"model.{name} comes from {self.url}, where it is {own[name]}. Leave it out.")
        return settings.model_copy(update={"model": settings.model.model_copy(update=own | {"pretrained": False})})

    def unseen(self, rows: dict[str, pd.DataFrame], data: Dataset) -> dict[str, pd.DataFrame]:
        """Whom it has seen may train again, but cannot validate or calibrate. `assess` leaves them out of the test."""
        kept = {role: rows[role][~seen_in(self.seen, data, rows[role])] for role in ("validation", "calibration")}
        if lost := sum(len(rows[role]) - len(some) for role, some in kept.items()):
            way_out = "If the same IDs name different people here, pass --other-people."
            least = {"validation": 1, "calibration": MIN_CALIBRATION}
            if any(len(some) < min(least[role], len(rows[role])) for role, some in kept.items()):
                raise UserError(f"{self.url} has seen too many of the subjects that would be held out. {way_out}")
            console.info(f"Not held out, because {self.url} has seen them: {console.plural(lost, 'image')}. {way_out}")
        return rows | kept | {REPEATS: rows[REPEATS][~seen_in(self.seen, data, rows[REPEATS])]}

    def weights(self, member: int) -> dict[str, Tensor]:
        tensors = safetensors.torch.load(store.read_weights(self.url, self.card))
        prefix = f"{member}." if self.card.architecture.members > 1 else ""
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

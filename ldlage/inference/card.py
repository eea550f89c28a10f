"""model.json: all that a model is, apart from its weights."""

import hashlib
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from ldlage.images.pixels import Preprocessing
from ldlage.inference.calibration import Calibration, check_level

FORMAT_VERSION = 2  # version 1 has none of the fields that have defaults
SYNTHETIC_WARNING = "The model was trained on synthetic walkers: its answers do not hold for real people."


class Architecture(BaseModel):
    name: str
    bins: int
    members: int = 1
    mirror: bool = False


class Epoch(BaseModel):
    epoch: int  # from 1
    loss: float
    validation_mae: float | None
    images_per_second: float


class ModelCard(BaseModel):
    format_version: int = FORMAT_VERSION
    weights_sha256: str
    architecture: Architecture
    preprocessing: Preprocessing
    calibration: Calibration | None
    calibration_together: Calibration | None = None  # for several images of one person
    calibration_ages: tuple[float, float] | None = None  # if it was calibrated on other data than it trained on
    familiarity_sha256: str | None = None
    made_from: str | None = None  # the model that was fine-tuned or calibrated into this one
    age_range: tuple[float, float]  # of the training images
    synthetic: bool  # whether those were
    subjects: dict[str, int]  # in training, validation and calibration
    data_fingerprint: str
    settings: dict[str, Any]
    epoch: int  # that the weights are from
    history: list[Epoch]

    @cached_property
    def id(self) -> str:
        """The same for two models only if they give the same answers."""
        fields = {"weights_sha256", "architecture", "preprocessing", "calibration", "calibration_together"}
        answers = self.model_dump_json(include=fields | {"familiarity_sha256"}, exclude_defaults=True)
        return hashlib.sha256(answers.encode()).hexdigest()[:12]

    def changed(self, **fields: Any) -> "ModelCard":
        return ModelCard(**{name: getattr(self, name) for name in ModelCard.model_fields} | fields)

    def check_level(self, level: float, together: bool = False) -> None:
        calibration = self.calibration_together if together else self.calibration
        (calibration.pools if calibration else check_level)(level)

    def caveat(self, level: float, together: bool = False) -> str | None:
        """Where the intervals promise less than usual."""
        if calibration := self.calibration_together if together else self.calibration:
            return calibration.caveat(level)
        if self.calibration:
            return "The model gives no interval for images together: too few calibration subjects had several."
        return "The model is uncalibrated: it gives no intervals."

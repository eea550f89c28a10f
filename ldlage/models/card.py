"""model.json: all that a model is, apart from its weights."""

import hashlib
from typing import Any

from pydantic import BaseModel

from ldlage.data.pixels import Preprocessing
from ldlage.models.calibration import Calibration, check_level

FORMAT_VERSION = 1


class Architecture(BaseModel):
    name: str
    bins: int


class Epoch(BaseModel):
    epoch: int  # from 1
    loss: float
    validation_mae: float | None
    images_per_second: float


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    weights_sha256: str
    architecture: Architecture
    preprocessing: Preprocessing
    calibration: Calibration | None
    age_range: tuple[float, float]  # of the training images
    synthetic: bool  # whether those were
    subjects: dict[str, int]  # in training, validation and calibration
    data_fingerprint: str
    settings: dict[str, Any]
    epoch: int  # that the weights are from
    history: list[Epoch]

    @property
    def id(self) -> str:
        """The same for two models only if they give the same answers."""
        answers = self.model_dump_json(include={"weights_sha256", "architecture", "preprocessing", "calibration"})
        return hashlib.sha256(answers.encode()).hexdigest()[:12]

    def check_level(self, level: float) -> None:
        (self.calibration.pools if self.calibration else check_level)(level)

    def caveat(self, level: float) -> str | None:
        """Where the intervals promise less than usual."""
        return (
            self.calibration.caveat(level) if self.calibration else "The model is uncalibrated: it gives no intervals."
        )

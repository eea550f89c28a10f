"""model.json: all that a model is, apart from its weights."""

import hashlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from ldlage.errors import UserError
from ldlage.images.pixels import Preprocessing
from ldlage.inference.calibration import Calibration, check_level
from ldlage.models.user_code import CodeRecord

if TYPE_CHECKING:
    from ldlage.data.dataset import Dataset

FORMAT_VERSION = 3  # version 1 has none of the fields that have defaults; for version 2, see Calibration
SYNTHETIC_WARNING = "The model was trained on synthetic walkers: its answers do not hold for real people."


class Architecture(BaseModel):
    name: str
    bins: int
    members: int = 1
    mirror: bool = False
    loss: str = "ldl"  # which says what the network's outputs mean
    code: CodeRecord | None = None  # if the network or the loss is the user's own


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
        """A short hash, which two models share only if they give the same answers."""
        fields = {"weights_sha256", "architecture", "preprocessing", "calibration", "calibration_together"}
        answers = self.model_dump_json(include=fields | {"familiarity_sha256"}, exclude_defaults=True)
        return hashlib.sha256(answers.encode()).hexdigest()[:12]

    def changed(self, **fields: Any) -> "ModelCard":
        return ModelCard(**{name: getattr(self, name) for name in ModelCard.model_fields} | fields)

    @property
    def fp16(self) -> bool:
        """Whether a GPU may take the tuned path, which `train.tuned=false` turns off for the model's life."""
        return self.settings.get("train.tuned", True)

    def require_compatible(self, data: "Dataset") -> None:
        """Refuses a data set whose images or ages the model cannot take."""
        data.require_images(self.preprocessing)
        oldest = self.architecture.bins - 1
        if data.manifest.age_range[1] > oldest:
            raise UserError(f"{data.url} has ages past the model's last bin. Prepare it with data.max_age={oldest}.")

    def check_level(self, level: float, together: bool = False) -> None:
        calibration = self.calibration_together if together else self.calibration
        (calibration.require if calibration else check_level)(level)

    def caveat(self, level: float, together: bool = False) -> str | None:
        """Says where the intervals promise less than usual."""
        if calibration := self.calibration_together if together else self.calibration:
            return calibration.caveat(level)
        if self.calibration:
            return "The model gives no interval for images together: too few calibration subjects had several."
        return "The model is uncalibrated: it gives no intervals."

"""What a run's settings take from its data."""

import math

from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.io import storage
from ldlage.io.recipes import Recipes, recipe_names
from ldlage.training import run as runs

MIN_STEPS = 100  # and no more: on a few hundred images, many more steps only learn them by heart


def for_data(config: Recipes, data: Dataset) -> list[storage.PathLike]:
    """`best` is one recipe for GEIs, and another for photos."""
    return [f"best-{data.manifest.preprocessing.kind}" if name == "best" else name for name in recipe_names(config)]


def with_enough_epochs(settings: Settings, images: int, folder: str) -> Settings:
    """Unless they are set, or the run has begun with the usual number."""
    if "epochs" in settings.train.model_fields_set:
        return settings
    if (begun := runs.read(folder)) and begun.settings["train.epochs"] == settings.train.epochs:
        return settings
    steps = max(1, images // settings.train.batch_size)
    return settings.changed({"train.epochs": max(settings.train.epochs, math.ceil(MIN_STEPS / steps))})

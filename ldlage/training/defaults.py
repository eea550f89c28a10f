"""Defaults that depend on the data set. Those that depend on the network are in `config`."""

import math

from ldlage.config import Overrides, Settings
from ldlage.images.pixels import Kind
from ldlage.training import run_folder

MIN_STEPS = 100  # and no more: on a few hundred images, many more steps only learn them by heart
FOR_PHOTOS = {"train.weight_decay": 0.2, "model.mirror": True}  # chosen on UTKFace's training side


def suited_to_data(settings: Settings, kind: Kind, images: int, folder: str) -> Settings:
    """Fills in what the user left open. A run that has begun with the usual value of a setting keeps it."""
    usual, stated = settings.flat(run_folder.SECTIONS), settings.stated()
    suited: Overrides = FOR_PHOTOS if kind == "photo" and settings.train.augment else {}  # which flips them too
    if (epochs := math.ceil(MIN_STEPS / max(1, images // settings.train.batch_size))) > settings.train.epochs:
        suited = {**suited, "train.epochs": epochs}
    begun = run.settings if (run := run_folder.read(folder)) else {}
    return settings.changed({k: value for k, value in suited.items() if k not in stated and begun.get(k) != usual[k]})

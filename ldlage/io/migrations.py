"""Brings what an earlier release stored up to today's form, as it is read. Stored files are never rewritten.

A field that a schema has gained needs no step here if its default says "this file does not have that", as a model's
`calibration_together` and a manifest's `near_copies` do. tests/test_released.py opens files of every released format.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

# What a run did before each of these settings existed. Today's defaults may come to differ.
SETTINGS_AS_THEY_WERE = {
    "model.pretrained": True,
    "model.members": 1,
    "model.mirror": False,
    "loss.name": "ldl",
    "loss.sigma_growth": 0.0,
    "train.layer_decay": 1.0,
}


def run(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades run.json. The first release had only `train`, and fewer settings."""
    return {"command": "train"} | stored | {"settings": SETTINGS_AS_THEY_WERE | stored.get("settings", {})}


def ood_tensors(stored: dict[str, "Tensor"], model_format: int) -> dict[str, "Tensor"]:
    """Upgrades the unfamiliar flag. Format 2 scaled its two distances so that their limit is 1 at every age."""
    return stored if model_format > 2 else stored | {"limits": stored["mean"].new_zeros(1, 2)}

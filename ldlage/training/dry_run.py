"""Takes one step with the user's own network or loss, so that a mistake in either is explained before Ray starts."""

import torch
from torch import Tensor

from ldlage.errors import UserError
from ldlage.models.estimator import body_of
from ldlage.models.heads import Targets
from ldlage.training.trainer import TrainSpec

IMAGES = 4


def check_own_code(spec: TrainSpec) -> None:
    if spec.code is None:
        return
    settings, (height, width, channels) = spec.settings, spec.preprocessing.shape
    network = spec.build_network()
    ages = torch.linspace(0, settings.model.bins - 1, IMAGES)
    with torch.random.fork_rng(devices=[]), spec.code.explaining(f"{settings.model.name} with {settings.loss.name}"):
        torch.default_generator.manual_seed(0)
        outputs = body_of(network)(torch.rand(IMAGES, channels, height, width))
        if not isinstance(outputs, Tensor):
            raise UserError(f"{settings.model.name} must give one tensor in training too, not a tuple or a list.")
        loss = spec.head_of(network).loss(outputs, Targets(ages, torch.zeros(IMAGES), torch.ones(4)))
        if not loss.requires_grad:
            raise UserError(
                f"No gradient leads from {settings.loss.name} to the weights of {settings.model.name}. Look for "
                "argmax, detach or NumPy on the way."
            )
        loss.backward()

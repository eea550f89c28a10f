"""A network or a loss of the user's own, held to the shapes that ours have."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ldlage.errors import UserError
from ldlage.models import user_code
from ldlage.models.layers import LastLayers

TRIAL_IMAGES = 3


class UserNetwork(nn.Module):
    def __init__(self, name: str, shape: tuple[int, int, int], outputs: int) -> None:
        """Builds the network and tries it on blank images, which also gives lazy layers their sizes."""
        super().__init__()
        code, (height, width, channels) = user_code.needed_by(name), shape
        assert code
        call = f"{name}({(channels, height, width)}, {outputs})"
        with code.explaining(call):
            self.own = user_code.function(name)((channels, height, width), outputs)
        if not isinstance(self.own, nn.Module) or not [*self.own.parameters()]:
            raise UserError(f"{call} must return an nn.Module that has weights, not {_describe(self.own)}.")
        x = torch.zeros(TRIAL_IMAGES, channels, height, width)
        with code.explaining(f"On images of shape {tuple(x.shape)}, {name}"), torch.no_grad():
            found = self.eval()(x)
        if not isinstance(found, Tensor) or found.shape != (TRIAL_IMAGES, outputs):
            raise UserError(
                f"{name} must map images (N, C, H, W) to (N, outputs), and this loss and model.bins need "
                f"outputs={outputs}. For {tuple(x.shape)} it gives {_describe(found)}, not {(TRIAL_IMAGES, outputs)}."
            )
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.own(x.clone(memory_format=torch.contiguous_format))  # channels-last would break `x.view(N, -1)`

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        with LastLayers(x) as last:
            return self(x), [last.map]


def user_loss(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    if isinstance(function := user_code.function(name), nn.Module) and [*function.parameters()]:
        raise UserError(f"{name} has weights, and only a network's are trained. Move them there.")

    def loss(logits: Tensor, ages: Tensor) -> Tensor:
        if not isinstance(value := function(logits, ages), Tensor) or value.ndim:
            raise UserError(
                f"{name}(logits, ages) must return a scalar tensor, such as a mean over the batch. For logits "
                f"{tuple(logits.shape)} and ages {tuple(ages.shape)} it returns {_describe(value)}."
            )
        return value

    return loss


def _describe(value: object) -> str:
    return f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"

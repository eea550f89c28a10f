"""From a batch to its loss and gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ldlage.images.pixels import Kind
from ldlage.models import backbones
from ldlage.models.heads import Head, Targets
from ldlage.models.networks import as_input
from ldlage.training.augment import augment


class Batch(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,)
    draws: Tensor  # (N, DRAWS), the augmentation's random numbers
    genders: Tensor | None = None  # (N,)


Step = Callable[[Batch], Tensor]  # sets each weight's gradient, and returns the loss


@dataclass(frozen=True)
class Objective:
    """The loss of a batch. Its settings are a tensor, so that compiled code serves any values of them."""

    forward: Callable[[Tensor], Tensor]
    head: Head
    terms: Tensor  # this worker's share of a batch, and then `Targets.ldl`
    augment_as: Kind | None
    bf16: bool = False

    def loss(self, pixels: Tensor, ages: Tensor, draws: Tensor, genders: Tensor | None) -> Tensor:
        x = as_input(pixels)
        if self.augment_as:
            x = augment(x, draws, self.augment_as)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.forward(x)
        return self.terms[0] * self.head.loss(outputs.float(), Targets(ages, genders, self.terms[1:]))


def gains_from_cpu_bf16(network: str) -> bool:
    """Whether this CPU has bf16 instructions, and the network is one of timm's, large enough to be twice as fast."""
    return network.startswith(backbones.PREFIX) and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def step_of(network: nn.Module, loss: Callable[..., Tensor]) -> Step:
    def step(batch: Batch) -> Tensor:
        network.zero_grad()
        value = loss(*batch)
        value.backward()
        return value.detach()

    return step


def gradients(network: nn.Module) -> list[Tensor]:
    return [weight.grad for weight in network.parameters() if weight.grad is not None]

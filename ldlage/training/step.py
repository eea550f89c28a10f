"""From a batch to its loss and gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ldlage.images.pixels import Kind
from ldlage.models.loss import joint_loss, mae_loss, point_estimate, sigma_at
from ldlage.models.networks import as_input
from ldlage.training.augment import augment


class Batch(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,)
    draws: Tensor  # (N, DRAWS), the augmentation's random numbers


Step = Callable[[Batch], Tensor]  # sets each weight's gradient, and returns the loss


@dataclass(frozen=True)
class Objective:
    """The loss of a batch. Its settings are a tensor, so that compiled code serves any values of them."""

    forward: Callable[[Tensor], Tensor]
    sigma_and_weights: Tensor  # sigma, its growth, and lambda_KL and lambda_MAE times this worker's share of a batch
    augment_as: Kind | None
    bf16: bool = False

    def loss(self, pixels: Tensor, ages: Tensor, draws: Tensor) -> Tensor:
        x = as_input(pixels)
        if self.augment_as:
            x = augment(x, draws, self.augment_as)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            logits = self.forward(x)
        sigma, growth, kl_weight, mae_weight = self.sigma_and_weights.unbind()
        if logits.shape[1] == 1:  # the regression baseline has no distribution, and trains on L1
            return mae_weight * mae_loss(point_estimate(logits), ages)
        return joint_loss(logits, ages, sigma_at(ages, sigma, growth), kl_weight, mae_weight)


def step_of(network: nn.Module, loss: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Step:
    def step(batch: Batch) -> Tensor:
        network.zero_grad()
        value = loss(*batch)
        value.backward()
        return value.detach()

    return step


def gradients(network: nn.Module) -> list[Tensor]:
    return [weight.grad for weight in network.parameters() if weight.grad is not None]

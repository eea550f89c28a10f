"""From a batch to gradients, on one worker and over all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ldlage.images.pixels import Kind
from ldlage.models.loss import joint_loss, mae_loss, point_estimate, sigma_at
from ldlage.models.networks import as_input
from ldlage.training.augment import augment


class Samples(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,) float32

    def take(self, rows: Tensor) -> "Samples":
        return Samples(self.pixels.index_select(0, rows), self.ages[rows])

    def resident(self, device: torch.device) -> "Samples":
        """On the device, if that leaves half of its memory for the network."""
        if device.type == "cuda" and self.pixels.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return self
        return Samples(self.pixels.to(device), self.ages.to(device))


class Batch(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,)
    draws: Tensor  # (N, DRAWS)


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


def sum_over_workers(network: nn.Module, loss: Tensor) -> Tensor:
    """Leaves every worker with the global batch's gradients, and returns its loss: all see a NaN at the same step.

    One all-reduce after the backward pass, rather than DDP's hooks within it, keeps the pass fit for a CUDA graph.
    """
    tensors = [loss, *gradients(network)]
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))
    return loss

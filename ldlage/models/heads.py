"""What a network's outputs mean under each loss: how many there are, what trains them, and the logits they give.

A head also sets where training starts and how far a unit of output reaches, so that one recipe suits every loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ldlage.models import other_losses
from ldlage.models.loss import joint_loss, mae_loss, sigma_at

START, UNIT = 0.3, 0.1  # shares of the range of ages: what an output of 0 stands for, and what 1 more adds
CORAL_YEARS = 3.0  # at the start, P(y > k) falls by one logit in this many years


class Targets(NamedTuple):
    ages: Tensor  # (N,)
    genders: Tensor | None  # (N,): 0, 1, or NaN if unknown
    ldl: Tensor  # (4,): sigma, its growth, lambda_KL and lambda_MAE


class Head(nn.Module):
    """Label distribution learning, whose outputs are the logits themselves. Other losses change what differs."""

    def __init__(self, bins: int, outputs: int | None = None) -> None:
        super().__init__()
        self.bins, self.outputs = bins, outputs or bins

    def forward(self, outputs: Tensor) -> Tensor:
        """(N, outputs) -> logits (N, K), whose softmax has the age as its expectation."""
        return outputs

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        """(N, outputs) -> ()."""
        sigma, growth, kl_weight, mae_weight = targets.ldl.unbind()
        return joint_loss(outputs, targets.ages, sigma_at(targets.ages, sigma, growth), kl_weight, mae_weight)


class SoftmaxHead(Head):
    """Any other function of the logits and the ages."""

    def __init__(self, bins: int, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(bins)
        self.function = function

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        return self.function(outputs, targets.ages)


class RegressionHead(Head):
    """One output, trained on its absolute error in years."""

    def __init__(self, bins: int) -> None:
        super().__init__(bins, 1)

    def forward(self, outputs: Tensor) -> Tensor:
        return other_losses.binomial_distribution(in_years(outputs[:, 0], self.bins), self.bins)

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        return mae_loss(in_years(outputs[:, 0], self.bins), targets.ages)


class CoralHead(Head):
    """One output, which all K - 1 questions "older than k?" share, and a bias for each, kept in order.

    Biases that start at 0 would need thousands of steps to spread out. These start a year apart on the output's scale.
    """

    def __init__(self, bins: int) -> None:
        super().__init__(bins, 1)
        self.biases = nn.Parameter((START - (torch.arange(bins - 1) + 0.5) / (bins - 1)) / UNIT)

    def forward(self, outputs: Tensor) -> Tensor:
        return other_losses.coral_distribution(self._logits(outputs))

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        return other_losses.coral_loss(self._logits(outputs), targets.ages)

    def _logits(self, outputs: Tensor) -> Tensor:
        return (outputs + self.biases.sort(descending=True).values) * (UNIT * (self.bins - 1) / CORAL_YEARS)


class CornHead(Head):
    """K - 1 outputs. With a fixed offset, outputs of 0 make all ages alike, where they would say "about 1"."""

    def __init__(self, bins: int) -> None:
        super().__init__(bins, bins - 1)

    def forward(self, outputs: Tensor) -> Tensor:
        return other_losses.corn_distribution(self._logits(outputs))

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        return other_losses.corn_loss(self._logits(outputs), targets.ages)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs + torch.arange(self.outputs, 0, -1, device=outputs.device, dtype=outputs.dtype).log()


def in_years(outputs: Tensor, bins: int) -> Tensor:
    return (bins - 1) * (START + UNIT * outputs)


HEADS: dict[str, Callable[[int], Head]] = {
    "ldl": Head,
    "regression": RegressionHead,
    "cross-entropy": lambda bins: SoftmaxHead(bins, other_losses.cross_entropy_loss),
    "coral": CoralHead,
    "corn": CornHead,
    "mean-variance": lambda bins: SoftmaxHead(bins, other_losses.mean_variance_loss),
}

"""Whether an image is like those that the intervals were made for.

It looks at pixels, not at the network: a network maps anything, noise too, onto the ages that it knows. An image has
two descriptions, its layout and its tone, and each has a Mahalanobis distance from those of the known images.
"""

import math
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIDE = 16  # of the thumbnail that describes the layout
SIZES = (SIDE * SIDE, 4)  # of the two descriptions
FAMILIAR_SHARE = 0.99
FOLDS = 5


class OODDetector(nn.Module):
    """Stored pixels (N, H, W, C) uint8 -> (N,) ood_scores. Over 1 is unfamiliar."""

    mean: Tensor
    whitening: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(sum(SIZES)))
        self.register_buffer("whitening", torch.zeros(sum(SIZES), sum(SIZES)))  # a block for each description
        self.register_buffer("rows", F.adaptive_avg_pool1d(torch.eye(height), SIDE).T, persistent=False)
        self.register_buffer("columns", F.adaptive_avg_pool1d(torch.eye(width), SIDE), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return _distances(self.describe(pixels), self.mean, self.whitening).amax(1)

    def describe(self, pixels: Tensor) -> Tensor:
        grey = pixels[..., 0].float() if pixels.shape[3] == 1 else pixels.float().mean(3)
        small = (self.rows @ grey @ self.columns).flatten(1)
        light = small.mean(1, keepdim=True)
        contrast = (small - light).square().mean(1, keepdim=True).sqrt() + 1
        roughness = (grey[:, 1::4] - grey[:, :-1:4]).abs().mean((1, 2))[:, None] + 0.1
        black = (small < 2).float().mean(1, keepdim=True)
        return torch.cat([(small - light) / contrast, light / 64, contrast.log(), roughness.log(), 4 * black], dim=1)

    def fit(self, descriptions: Tensor, subjects: np.ndarray) -> Self:
        """Scaled by the distances of subjects that are held out from the fit, a fifth of them at a time."""
        names, numbers = np.unique(subjects, return_inverse=True)
        fold = torch.from_numpy(numbers % FOLDS)
        parts = [(descriptions[fold == n], descriptions[fold != n]) for n in fold.unique()]
        held = torch.cat([_distances(out, *_gaussian(rest if len(rest) else out)) for out, rest in parts])
        held = held.clamp(min=1e-6)
        scales = torch.stack([_limit(column, len(names)) for column in held.T])
        scales *= _limit((held / scales).amax(1), len(names))
        self.mean, whitening = _gaussian(descriptions)
        self.whitening = whitening / scales.repeat_interleave(torch.tensor(SIZES))
        return self


def _gaussian(descriptions: Tensor) -> tuple[Tensor, Tensor]:
    """Its mean, and a matrix that makes it standard. A ridge bounds the weight of what the sample never shows."""
    mean, blocks = descriptions.mean(0), []
    for part in (descriptions - mean).double().split(SIZES, dim=1):
        variances, axes = torch.linalg.eigh(part.T @ part / len(part))
        blocks.append(axes / (variances + 0.1 * variances.mean() + 0.01).sqrt())
    return mean, torch.block_diag(*blocks).float()


def _distances(descriptions: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    squares = ((descriptions - mean) @ whitening).square()
    return torch.stack([part.sum(1) for part in squares.split(SIZES, dim=1)], dim=1).sqrt()


def _limit(distances: Tensor, subjects: int) -> Tensor:
    """What 99% of new subjects stay under. Fewer than 99 cannot show that, and get a margin on their largest."""
    rank = math.ceil(FAMILIAR_SHARE * (subjects + 1))
    return distances.kthvalue(len(distances) * rank // subjects).values if rank <= subjects else 1.5 * distances.max()

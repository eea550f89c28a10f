"""Images as vectors, for every method: their leading principal components, which keep nearly all of each distance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

COMPONENTS = 256
MAX_VALUES = 2**27  # in the images that the components are found from: 11,915 GEIs
SEARCHES_AT_ONCE = 512  # points whose distances to all training images are held


@dataclass(frozen=True)
class Projection:
    mean: Tensor  # (D,)
    axes: Tensor  # (D, COMPONENTS), scaled so that two images lie 1 apart, in root mean square
    variance_kept: float

    @classmethod
    def fit(cls, pixels: np.ndarray, device: torch.device) -> Self:
        x = torch.from_numpy(pixels).to(device).flatten(1).float()
        x -= (mean := x.mean(0))
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            _, lengths, axes = torch.svd_lowrank(x, q=min(COMPONENTS, *x.shape), niter=3)
        kept = lengths.square().sum()
        total = torch.linalg.vector_norm(x, dim=1).square().sum()
        return cls(mean, axes / (2 * kept / len(x)).sqrt(), min(1.0, float(kept / total)))

    def __call__(self, batches: Iterable[np.ndarray]) -> Tensor:
        return torch.cat(
            [(torch.from_numpy(b).to(self.mean.device).flatten(1) - self.mean) @ self.axes for b in batches]
        )


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Computes the squared distance of every pair. (..., M, D), (..., N, D) -> (..., M, N)."""
    products = (-2 * a) @ b.mT
    return products.add_(a.square().sum(-1)[..., :, None]).add_(b.square().sum(-1)[..., None, :]).clamp_(min=0)


def rbf(a: Tensor, b: Tensor, r: float) -> Tensor:
    """Eq. 1: k(a, b; r) = exp(-|a - b|^2 / (2 r^2)). Far tails are cut off, since subnormal floats are slow."""
    return squared_distances(a, b).mul_(-0.5 / r**2).clamp_(min=-20).exp_()

"""Gaussian process regression over each test sample's nearest neighbours: Eq. 2 and 3 of Sakata et al."""

import torch
from torch import Tensor

from ldlage.baselines.features import SEARCHES_AT_ONCE, rbf, squared_distances

GRID = [{"r": r, "noise": noise} for r in (0.25, 0.5, 1, 2, 4) for noise in (0.05, 0.15, 0.4)]


def posterior(x: Tensor, y: Tensor, at: Tensor, r: float, noise: float) -> tuple[Tensor, Tensor]:
    """Solves B processes. (B, N, D), (B, N), (B, D) -> mean (B,) and variance (B,). `noise` is the paper's Delta.

    With K + S = L L', both equations are inner products of L^-1 k* and L^-1 y.
    """
    kernel = rbf(x, x, r)
    kernel.diagonal(dim1=1, dim2=2).fill_(1 + noise**2)
    sides = torch.cat([rbf(x, at[:, None], r), y[..., None]], dim=2)
    k, y = torch.linalg.solve_triangular(torch.linalg.cholesky(kernel), sides, upper=False).unbind(2)
    return (k * y).sum(1), (1 - k.square().sum(1)).clamp(min=0) + noise**2  # Eq. 2, Eq. 3


def predict(x: Tensor, y: Tensor, at: Tensor, *, k: int, r: float, noise: float) -> tuple[Tensor, Tensor]:
    """Predicts each point from its k nearest. (N, D), (N,), (M, D) -> mean (M,) and standard deviation (M,)."""
    k = min(k, len(x))
    size = max(1, (2**21 if x.device.type == "cpu" else 2**28) // (k * max(k, x.shape[1])))
    found = []
    for some in at.split(SEARCHES_AT_ONCE):
        nearest = squared_distances(some, x).topk(k, largest=False).indices
        for rows, points in zip(nearest.split(size), some.split(size), strict=True):
            found.append(torch.stack(posterior(x[rows], y[rows], points, r, noise)))
    mean, variance = torch.cat(found, dim=1)
    return mean, variance.sqrt()

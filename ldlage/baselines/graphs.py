"""Graph embedding: the axes along which one graph's pairs lie far apart, and another's close together.

A graph's scatter is the weighted mean over its pairs (i, j) of (x_i - x_j)(x_i - x_j)', a (D, D) matrix in float64. No
function here holds a value for every pair.
"""

from collections.abc import Callable

import scipy.linalg
import torch
from torch import Tensor

from ldlage.baselines.features import SEARCHES_AT_ONCE, squared_distances

Weight = Callable[[Tensor], Tensor]  # of a pair, from the years between its ages


def whole_years(ages: Tensor) -> Tensor:
    return (ages + 0.5).floor()


def age_scatter(x: Tensor, ages: Tensor, weight: Weight) -> Tensor:
    """Returns the scatter of all pairs. (N, D), (N,) -> (D, D).

    It is 2 X'(diag(W 1) - W) X. A weight depends only on two whole ages, so X' W X needs only each age's sum of rows.
    """
    x = x.double()
    years, year, counts = whole_years(ages).double().unique(return_inverse=True, return_counts=True)
    weights = weight((years[:, None] - years).abs())
    sums = x.new_zeros(len(years), x.shape[1]).index_add_(0, year, x)
    degrees = (weights @ counts.double())[year]
    return 2 * ((x.T * degrees) @ x - sums.T @ weights @ sums) / degrees.sum().clamp(min=1e-12)


def neighbour_scatters(x: Tensor, ages: Tensor, k: int, *weights: Weight) -> list[Tensor]:
    """Returns for each weight the scatter of every row with its k nearest others, of those whose weight is not 0."""
    scatters = x.new_zeros(len(weights), x.shape[1], x.shape[1], dtype=torch.float64)
    totals = [0.0] * len(weights)
    years, year = whole_years(ages).unique(return_inverse=True)
    tables = [weight((years[:, None] - years).abs()) for weight in weights]
    for rows in year.argsort().split(torch.bincount(year).tolist()):  # rows of one age share their candidates
        for at, table in enumerate(tables):
            of_each = table[year[rows[0]]][year]
            if len(others := of_each.nonzero()[:, 0]) == 0:
                continue
            candidates = x[others]
            for some in rows.split(SEARCHES_AT_ONCE):
                distances = squared_distances(x[some], candidates).masked_fill_(some[:, None] == others, torch.inf)
                nearest = distances.topk(min(k, len(others)), largest=False)
                edges = (of_each[others[nearest.indices]] * nearest.values.isfinite()).flatten()
                gaps = (x[some, None] - candidates[nearest.indices]).flatten(0, 1)
                scatters[at] += (gaps.T * edges) @ gaps
                totals[at] += float(edges.sum())
    return [scatter / (total or 1) for scatter, total in zip(scatters, totals, strict=True)]


def axes(apart: Tensor, together: Tensor, dimensions: int, ridge: float) -> Tensor:
    """Finds the v with the largest v' apart v / v' together v, best first. -> (D, dimensions), in float32.

    `ridge` adds that share of its mean variance to `together`, which is singular where images are few.
    """
    return _leading(apart, _with_ridge(together, ridge), dimensions).float()


def orthogonal_axes(apart: Tensor, together: Tensor, dimensions: int, ridge: float) -> Tensor:
    """Does as `axes`, but each has length 1, and is the best of those at right angles to the ones before it."""
    together, found = _with_ridge(together, ridge), apart[:, :0]
    for done in range(min(dimensions, len(apart))):
        free = torch.linalg.qr(found, mode="complete").Q[:, done:]
        best = free @ _leading(free.T @ apart @ free, free.T @ together @ free, 1)
        found = torch.cat([found, best / best.norm()], dim=1)
    return found.float()


def _with_ridge(scatter: Tensor, ridge: float) -> Tensor:
    return scatter + torch.eye(len(scatter)).to(scatter) * (ridge * scatter.diagonal().mean() + 1e-9)


def _leading(a: Tensor, b: Tensor, count: int) -> Tensor:
    last = (max(0, len(a) - count), len(a) - 1)
    _, vectors = scipy.linalg.eigh(a.cpu().numpy(), b.cpu().numpy(), subset_by_index=last)
    return torch.from_numpy(vectors).flip(1).to(a.device)

"""Lu and Tan's subspace methods: MLG, OPLDA and OPMFA. Each takes (N, D), years (N,) and (M, D), and gives (M,)."""

import torch
from torch import Tensor

from ldlage.baselines import graphs
from ldlage.baselines.features import SEARCHES_AT_ONCE, squared_distances

RIDGES = (0.01, 0.1, 1, 10)
MLG_GRID = [{"dimensions": d, "ridge": ridge, "k": k} for d in (2, 4, 8) for ridge in RIDGES for k in (9, 33)]
ORDINAL_GRID = [{"dimensions": d, "ridge": ridge} for d in (2, 8, 32) for ridge in RIDGES]
LIKE_YEARS = 3  # the scale on which two ages count as alike
NEIGHBOURS = 10  # in each of OPMFA's graphs


def alike(years_apart: Tensor) -> Tensor:
    return (-years_apart / LIKE_YEARS).exp()


def mlg(x: Tensor, ages: Tensor, at: Tensor, *, dimensions: int, ridge: float, k: int) -> tuple[Tensor, None]:
    """Multilabel-guided subspace. An age's labels are "older than 0", "older than 1", and so on.

    So two images differ in as many labels as years, and the subspace keeps those with few differences close. A test
    image gets each label that most of its k nearest neighbours there have: together, those spell their median age.
    """
    all_pairs, like_pairs = (graphs.age_scatter(x, ages, weight) for weight in (torch.ones_like, alike))
    axes = graphs.axes(all_pairs, like_pairs, dimensions, ridge)
    known, years = x @ axes, graphs.whole_years(ages)
    nearest = (
        squared_distances(some, known).topk(min(k, len(x)), largest=False).indices
        for some in (at @ axes).split(SEARCHES_AT_ONCE)
    )
    return torch.cat([years[rows].median(dim=1).values for rows in nearest]), None


def oplda(x: Tensor, ages: Tensor, at: Tensor, *, dimensions: int, ridge: float) -> tuple[Tensor, None]:
    """Ordinary preserving LDA: every pair is pushed apart by its years of difference, and pulled together if alike."""
    apart, together = (graphs.age_scatter(x, ages, weight) for weight in (lambda years: years, alike))
    return _regress(x, ages, at, graphs.axes(apart, together, dimensions, ridge)), None


def opmfa(x: Tensor, ages: Tensor, at: Tensor, *, dimensions: int, ridge: float) -> tuple[Tensor, None]:
    """Ordinary preserving marginal Fisher analysis: OPLDA's weights, but only between neighbours.

    Each image is pushed from its nearest of unlike ages, which are the margin, and pulled to its nearest of like ages.
    """
    apart, together = graphs.neighbour_scatters(
        x,
        ages,
        NEIGHBOURS,
        lambda years: years * (years > LIKE_YEARS),
        lambda years: alike(years) * (years <= LIKE_YEARS),
    )
    return _regress(x, ages, at, graphs.axes(apart, together, dimensions, ridge)), None


def _regress(x: Tensor, ages: Tensor, at: Tensor, axes: Tensor) -> Tensor:
    """Fits age to each coordinate and its square by least squares. No answer lies outside the training ages."""

    def terms(points: Tensor) -> Tensor:
        z = (points @ axes).double()
        return torch.cat([torch.ones_like(z[:, :1]), z, z.square()], dim=1)

    return (terms(at) @ (terms(x).pinverse(1e-10) @ ages.double())).to(ages).clamp(ages.min(), ages.max())

"""Age group-dependent manifold learning and regression (Li et al.): find the age group, then the age within it."""

import itertools

import torch
from sklearn.svm import LinearSVC
from torch import Tensor

from ldlage.baselines import graphs, svr
from ldlage.baselines.subspaces import alike

GRID = [{"groups": n, "ridge": ridge, "c": c} for n in (2, 3, 5) for ridge in (0.01, 0.1, 1) for c in (1, 10)]
FIRST_GROUPS_YEARS = 5
COMPONENTS, DIMENSIONS = 96, 8  # before and after a group's projection


def predict(x: Tensor, ages: Tensor, at: Tensor, *, groups: int, ridge: float, c: float) -> tuple[Tensor, None]:
    """Takes (N, D), years (N,) and (M, D), and gives (M,). `c` is the penalty of the SVMs and of the SVRs."""
    group = age_groups(x, ages, groups)
    chosen, found = classify(x, group, at, c), ages.new_empty(len(at))
    for number in chosen.unique():
        own, asked = group == number, chosen == number
        found[asked] = _within_group(x[own, :COMPONENTS], ages[own], at[asked, :COMPONENTS], ridge, c)
    return found, None


def age_groups(x: Tensor, ages: Tensor, most: int) -> Tensor:
    """Numbers each row's group, from young to old. -> (N,).

    From spans of five years, it merges the two adjacent groups whose union adds least to the features' scatter (Ward).
    """
    group = (ages // FIRST_GROUPS_YEARS).unique(return_inverse=True)[1]
    while len(sizes := torch.bincount(group)) > most:
        means = x.new_zeros(len(sizes), x.shape[1]).index_add_(0, group, x) / sizes[:, None]
        added = means.diff(dim=0).square().sum(1) / (1 / sizes[1:] + 1 / sizes[:-1])
        group -= (group > added.argmin()).long()
    return group


def classify(x: Tensor, group: Tensor, at: Tensor, c: float) -> Tensor:
    """Walks a directed acyclic graph of linear SVMs: each rules out the youngest or the oldest group left. -> (M,)."""
    count = int(group.max()) + 1
    low, high = group.new_zeros(len(at)), group.new_full((len(at),), count - 1)
    for young, old in sorted(itertools.combinations(range(count), 2), key=lambda pair: pair[0] - pair[1]):
        if (here := (low == young) & (high == old)).any():
            pair = (group == young) | (group == old)
            svm = LinearSVC(C=c, dual=False).fit(x[pair].cpu().numpy(), (group[pair] == old).cpu().numpy())
            older = torch.from_numpy(svm.predict(at[here].cpu().numpy())).to(low)
            low[here] += older
            high[here] -= 1 - older
    return low


def _within_group(x: Tensor, ages: Tensor, at: Tensor, ridge: float, c: float) -> Tensor:
    """Fits a Gaussian SVR after an orthogonal locality preserving projection, in which like ages are neighbours."""
    all_pairs, like_pairs = (graphs.age_scatter(x, ages, weight) for weight in (torch.ones_like, alike))
    axes = graphs.orthogonal_axes(all_pairs, like_pairs, DIMENSIONS, ridge)
    axes /= (2 * (x @ axes).var(0, correction=0).sum()).sqrt().clamp(min=1e-6)  # two images lie about 1 apart
    centre, scale = ages.mean(), ages.std(correction=0).clamp(min=1e-6)
    return centre + scale * svr.gaussian(x @ axes, (ages - centre) / scale, at @ axes, r=1, c=c)[0]

"""Swaps subjects between S1 and S2 until their ages match, overall and within each stratum.

Only subjects of one stratum and one size change places, so every count stays exact. A *gap* is, for each age on a
grid, S1's images up to that age less S2's: its largest value over a side's images is the KS statistic. Swaps lower
a weighted sum of squared gaps, and each round moves weight to the ages where a gap is still largest.

All values are whole numbers, so sums are exact, and the result does not depend on how a library orders them.
"""

from dataclasses import dataclass

import numpy as np

from ldlage.splits.quotas import S1, S2, R
from ldlage.splits.search import Pool

GRID = 512
ROUNDS = 30
MAX_MOVABLE = 4000  # subjects of a stratum: far more than it takes to close a random gap
MAX_COMPARED = 200  # subjects of one size on each side, in a round


@dataclass
class Gap:
    values: np.ndarray
    tolerance: float  # in images: what counts as equally bad in every gap
    emphasis: np.ndarray

    def weights(self, finest_tolerance: float) -> np.ndarray:
        return np.ceil(1000 * self.emphasis * (finest_tolerance / self.tolerance) ** 2)

    def shift_emphasis(self) -> None:
        self.emphasis = self.emphasis * (0.5 + np.abs(self.values) / max(1, np.abs(self.values).max()))
        self.emphasis = 0.9 * self.emphasis / self.emphasis.mean() + 0.1

    @property
    def badness(self) -> float:
        return float(np.abs(self.values).max() / self.tolerance)


def refine(pool: Pool, subsets: np.ndarray, seed: int) -> np.ndarray:
    rng, subsets = np.random.default_rng(seed), subsets.copy()
    used = subsets[pool.subjects] != R
    subjects, ages = pool.subjects[used], pool.ages[used]
    grid = np.unique(ages[np.linspace(0, len(ages) - 1, GRID).astype(int)])
    cells = np.searchsorted(grid, ages)

    def gap_of(images: np.ndarray) -> Gap:
        signs = np.where(subsets[subjects[images]] == S1, 1, -1)
        return Gap(np.bincount(cells[images], signs, len(grid)).cumsum(), len(signs) ** 0.5, np.ones(len(grid)))

    overall, strata = gap_of(np.ones(len(ages), bool)), []
    for members in pool.members:
        if len(movable := np.sort(rng.permutation(members[subsets[members] != R])[:MAX_MOVABLE])):
            theirs, counts = np.isin(subjects, movable), np.zeros((len(movable), len(grid)))
            np.add.at(counts, (np.searchsorted(movable, subjects[theirs]), cells[theirs]), 1)
            strata.append((gap_of(np.isin(subjects, members)), movable, counts.cumsum(axis=1)))
    gaps = [overall, *(gap for gap, _, _ in strata)]
    finest = min(gap.tolerance for gap in gaps)

    best, least = subsets.copy(), sum(gap.badness**2 for gap in gaps)
    for _ in range(ROUNDS):
        for gap, movable, curves in strata:
            for size in np.unique(pool.sizes[movable])[::-1]:
                alike = rng.permutation(np.flatnonzero(pool.sizes[movable] == size))
                one, two = (alike[subsets[movable[alike]] == subset][:MAX_COMPARED] for subset in (S1, S2))
                leaving, entering = _swaps(curves[one], curves[two], [gap, overall], finest)
                subsets[movable[one[leaving]]], subsets[movable[two[entering]]] = S2, S1
        if (badness := sum(gap.badness**2 for gap in gaps)) < least:
            best, least = subsets.copy(), badness
        for gap in gaps:
            gap.shift_emphasis()
    return best


def _swaps(one: np.ndarray, two: np.ndarray, gaps: list[Gap], finest: float) -> tuple[list[int], list[int]]:
    """Applies the best swap to the gaps for as long as one helps. Rows are subjects' cumulative counts."""
    leaving: list[int] = []
    entering: list[int] = []
    weights = [gap.weights(finest) for gap in gaps]
    both = np.sum(weights, axis=0)
    # Swapping i for j adds 2 (two[j] - one[i]) to each gap, and 4 * change[i, j] to the sum of weighted squares.
    apart = ((one * one) @ both)[:, None] + (two * two) @ both - 2 * (one * both) @ two.T
    while apart.size:
        pull = np.sum([weight * gap.values for weight, gap in zip(weights, gaps, strict=True)], axis=0)
        change = apart + two @ pull - (one @ pull)[:, None]
        i, j = divmod(int(change.argmin()), len(two))
        if change[i, j] >= 0:
            break
        for gap in gaps:
            gap.values += 2 * (two[j] - one[i])
        apart[i] = apart[:, j] = np.inf
        leaving.append(i)
        entering.append(j)
    return leaving, entering

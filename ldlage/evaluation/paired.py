"""Differences in MAE between methods, with intervals that allow for other subjects and for other seeds.

Every run answers for the same subjects, so the two are crossed, and a difference varies in three ways:

    variance = subjects + seeds + interaction

Its variance over subjects, V_subjects, estimates the first and the last. Its variance over seeds, V_seeds, estimates
the last two. The first is known well and the second from a few runs, so each gets its own quantile of Student's t:

    margin^2 = t(n - 1)^2 (V_subjects - V_interaction) + t(Welch's degrees of freedom)^2 V_seeds

One quantile for the sum would be too small whenever a few seeds happen to agree.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95  # that all the intervals of a comparison hold together


@dataclass(frozen=True)
class MeanError:
    """A method's MAE, averaged over its seeds, and how that varies."""

    mae: float
    by_subject: np.ndarray  # (n,): each subject's pull on the MAE, scaled so that the squares sum to V_subjects
    seed_variance: float | None  # V_seeds; None if it has seeds and only one was run
    interaction: float
    seeds: int

    @classmethod
    def of(cls, errors: np.ndarray, subjects: np.ndarray, seeded: bool) -> Self:
        """Takes the absolute errors of S runs on N images, (S, N), and the images' subjects, numbered from 0."""
        maes, seeds, n = errors.mean(axis=1), len(errors), subjects.max() + 1
        scale = math.sqrt(n / max(1, n - 1)) / errors.shape[1]
        pulls = scale * np.stack([np.bincount(subjects, run) for run in errors - maes[:, None]])  # (S, n)
        if seeds == 1:
            return cls(float(maes[0]), pulls[0], None if seeded else 0.0, 0.0, 1)
        interaction = pulls.var(axis=0, ddof=1).sum() / seeds
        return cls(float(maes.mean()), pulls.mean(axis=0), maes.var(ddof=1) / seeds, interaction, seeds)


@dataclass(frozen=True)
class Difference:
    """The MAE of `first` minus that of `second`. It has no bounds if its noise cannot be measured."""

    first: str
    second: str
    difference: float
    lower: float | None = None
    upper: float | None = None
    better: str | None = None  # the method with the lower MAE, if the interval leaves out 0


def differences(methods: Mapping[str, MeanError]) -> list[Difference]:
    """Compares every pair. By Bonferroni's rule, the pairs share the chance of a false finding."""
    pairs, found = list(itertools.combinations(methods, 2)), []
    for first, second in pairs:
        gap = methods[first].mae - methods[second].mae
        if (half := margin(methods[first], methods[second], (1 - CONFIDENCE) / len(pairs))) is None:
            found.append(Difference(first, second, gap))
        else:
            better = None if abs(gap) <= half else first if gap < 0 else second
            found.append(Difference(first, second, gap, gap - half, gap + half, better))
    return found


def margin(a: MeanError, b: MeanError, alpha: float) -> float | None:
    """Returns half the width of an interval that misses the true difference with a chance of `alpha`."""
    if a.seed_variance is None or b.seed_variance is None or len(a.by_subject) < 2:
        return None

    def t_squared(freedom: float) -> float:
        return float(stdtrit(freedom, 1 - alpha / 2)) ** 2

    over_subjects, t2 = np.square(a.by_subject - b.by_subject).sum(), t_squared(len(a.by_subject) - 1)
    squared = t2 * max(0, over_subjects - a.interaction - b.interaction)
    if over_seeds := a.seed_variance + b.seed_variance:
        shares = [(each.seed_variance / over_seeds, each.seeds) for each in (a, b) if each.seed_variance]
        squared += t_squared(1 / sum(share**2 / (seeds - 1) for share, seeds in shares)) * over_seeds
    return math.sqrt(max(squared, t2 * over_subjects))  # seeds that agree by luck never narrow it

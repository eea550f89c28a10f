"""How alike two samples of ages are: Kolmogorov-Smirnov and Anderson-Darling, from one pass over the pooled ages."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Distance(NamedTuple):
    """Smaller is more alike. Tuples compare as candidates rank: by AD, then by KS."""

    ad: float  # standardised, for ties (midranks), as in scipy.stats.anderson_ksamp
    ks: float


def distance(ages: np.ndarray, in_first: np.ndarray, sizes: tuple[int, int] | None = None) -> Distance:
    """Takes the pooled ages in ascending order, and for each whether it is in the first sample.

    Given the samples' `sizes` and only the ages up to some value, it gives lower bounds of both statistics.
    """
    n1, n2 = sizes or (int(in_first.sum()), int((~in_first).sum()))
    total = n1 + n2
    if not len(ages):
        return Distance(-math.inf, 0.0)
    ends = np.flatnonzero(np.concatenate([[True], ages[1:] != ages[:-1], [True]]))
    upto = ends.astype(float)  # 0, and then how many are at or below each distinct age
    gap = total * np.concatenate([[0.0], in_first.cumsum(dtype=np.int32)]).take(ends) - n1 * upto  # n1 n2 (F1 - F2)
    ks = float(np.abs(gap).max() / (n1 * n2))
    if ends[1] == total or total < 4:
        return Distance(-1.0, ks)
    # Scholz and Stephens (1987), Eq. 7 for two samples. `rank` and `gap` are twice their midrank values, which cancels.
    tied, rank, gap = upto[1:] - upto[:-1], upto[1:] + upto[:-1], gap[1:] + gap[:-1]
    terms = tied * gap * gap / (rank * (2 * total - rank) - total * tied)
    statistic = (total - 1) / (total * n1 * n2) * float(terms.sum())
    return Distance((statistic - 1) / _ad_deviation(n1, n2), ks)


@lru_cache(maxsize=64)
def _ad_deviation(n1: int, n2: int) -> float:
    """Eq. 4 of the same, for two samples."""
    n, inverse = n1 + n2, 1 / n1 + 1 / n2
    tail = np.cumsum(1 / np.arange(n - 1, 1, -1))
    h, g = tail[-1] + 1, (tail / np.arange(2, n)).sum()
    polynomial = [
        4 * g - 6 + (10 - 6 * g) * inverse,
        12 * g + 8 * h - 22 + (2 * g - 14 * h - 4) * inverse,
        36 * h + 4 + (2 * h - 6) * inverse,
        24,
    ]
    return math.sqrt(np.polyval(polynomial, float(n)) / ((n - 1) * (n - 2) * (n - 3)))


def ad_p_value(ad: float) -> float:
    """Gives p from the limiting distribution, as fitted by Marsaglia and Marsaglia (2004). scipy's stops at 0.25."""
    z = 1 + ad * math.sqrt(2 * (math.pi**2 - 9) / 3)
    if z <= 0:
        return 1.0
    if z < 2:
        series = np.polyval([0.00168691, -0.011672, 0.0347962, -0.0649821, 0.247105, 2.00012], z)
        return float(1 - math.exp(-1.2337141 / z) / math.sqrt(z) * series)
    return -math.expm1(-math.exp(np.polyval([-0.0003146, 0.008056, -0.082433, 0.43424, -2.30695, 1.0776], z)))


def ks_p_value(ks: float, n1: int, n2: int) -> float:
    from scipy.stats import kstwo  # slow to import, and the search never needs it

    return float(kstwo.sf(ks, max(1, round(n1 * n2 / (n1 + n2)))))

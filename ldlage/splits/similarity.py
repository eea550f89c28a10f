"""How alike two samples of ages are: Kolmogorov-Smirnov and Anderson-Darling, from one pass over the pooled ages."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Distance(NamedTuple):
    """Smaller is more alike. Tuples compare as candidates rank: by AD, then by KS."""

    ad: float  # standardised, for ties (midranks), as in scipy.stats.anderson_ksamp
    ks: float


def distance(ages: np.ndarray, in_first: np.ndarray) -> Distance:
    """Takes the pooled ages in ascending order, and for each whether it is in the first sample."""
    n1 = int(np.count_nonzero(in_first))
    n2 = len(ages) - n1
    if not len(ages):
        return Distance(-math.inf, 0.0)
    upto, gap = _steps(ages, in_first, n1, n2)
    ks = float(np.abs(gap).max() / (n1 * n2))
    if len(upto) == 2 or len(ages) < 4:
        return Distance(-1.0, ks)
    return Distance((_ad_terms(upto, gap, n1, n2) - 1) / _ad_deviation(n1, n2), ks)


def ad_exceeds(limit: float, pieces: Iterable[tuple[np.ndarray, np.ndarray]], n1: int, n2: int) -> bool:
    """Whether AD is over a limit. It reads `distance`'s arguments in pieces that share no age, as far as needed."""
    statistic, below = 0.0, (0, 0)
    for ages, in_first in pieces:
        if not len(ages):
            continue
        upto, gap = _steps(ages, in_first, n1, n2, below)
        if n1 + n2 < 4 or upto[1] - upto[0] == n1 + n2:
            break
        statistic, below = statistic + _ad_terms(upto, gap, n1, n2), (upto[-1], gap[-1])
        if statistic > 1 + limit * _ad_deviation(n1, n2):
            return True
    return False


def _steps(
    ages: np.ndarray, in_first: np.ndarray, n1: int, n2: int, below: tuple[float, float] = (0, 0)
) -> tuple[np.ndarray, np.ndarray]:
    """Gives how many ages are at or below each distinct one, and n1 n2 (F1 - F2) there. Both begin with `below`."""
    is_end, firsts = np.ones(len(ages) + 1, bool), np.zeros(len(ages) + 1, np.int32)
    np.not_equal(ages[1:], ages[:-1], out=is_end[1:-1])
    in_first.cumsum(out=firsts[1:], dtype=np.int32)
    ends = is_end.nonzero()[0]
    upto = ends.astype(float)
    return upto + below[0], float(n1 + n2) * firsts.take(ends) - n1 * upto + below[1]


def _ad_terms(upto: np.ndarray, gap: np.ndarray, n1: int, n2: int) -> float:
    """Scholz and Stephens (1987), Eq. 7 for two samples. `rank` and `gap` are twice their midranks, which cancels."""
    total, tied, rank, gap = n1 + n2, upto[1:] - upto[:-1], upto[1:] + upto[:-1], gap[1:] + gap[:-1]
    terms = tied * gap * gap / (rank * (2 * total - rank) - total * tied)
    return (total - 1) / (total * n1 * n2) * float(terms.sum())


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

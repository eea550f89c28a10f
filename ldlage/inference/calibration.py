"""Split conformal intervals that hold within each group of true ages. Arrays are (N, K) float64 unless noted.

A function that takes `xp` runs on NumPy arrays, and with `xp=torch` on the tensors that the ONNX export traces.
"""

import itertools
import math
from fractions import Fraction
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from ldlage.errors import UserError

GROUP_STARTS = (0, 13, 20, 40, 60)
DEFAULT_LEVEL = 0.9

Array = Any  # of `xp`


def age_bin(ages: np.ndarray) -> np.ndarray:
    return np.floor(ages + 0.5).astype(int)


def age_group(ages: np.ndarray) -> np.ndarray:
    return np.searchsorted(GROUP_STARTS, age_bin(ages), side="right") - 1


def group_name(first: int, last: int | None = None) -> str:
    after = (first if last is None else last) + 1
    return f"{GROUP_STARTS[first]}" + (f"-{GROUP_STARTS[after] - 1}" if after < len(GROUP_STARTS) else "+")


def log_softmax(logits: Array, temperature: float = 1.0, xp: ModuleType = np) -> Array:
    z = xp.asarray(logits, dtype=xp.float64) / temperature
    z = z - xp.amax(z, 1)[:, None]
    return z - xp.log(xp.exp(z).sum(1))[:, None]


def bin_scores(p: Array) -> Array:
    """Scores how far into a tail each bin lies: |F(k) - p(k) / 2 - 1 / 2|."""
    return abs(p.cumsum(1) - p / 2 - 0.5)


def span(keep: Array, age: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Finds the smallest run of bins that holds the kept ones and `age`. (N, K) bool, (N,) -> two of (N,).

    The bounds are bin edges, since whole numbers would miss decimal ages.
    """
    own = xp.floor(age + 0.5)
    kept = xp.where(keep, xp.arange(keep.shape[1], dtype=xp.float64), own[:, None])
    first, last = xp.minimum(xp.amin(kept, 1), own), xp.maximum(xp.amax(kept, 1), own)
    return xp.clip(first - 0.5, 0, None), last + 0.5


def raw_interval(p: np.ndarray, age: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Finds the range between the distribution's own quantiles, which has no guarantee."""
    below, tail = p.cumsum(axis=1), (1 - level) / 2
    return span((below > tail) & (below - p < 1 - tail), age)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise UserError(f"The level is a share between 0 and 1, such as 0.9, not {level:g}.")


class Calibration(BaseModel):
    temperature: float
    scores: list[list[float]]  # for each age group, one for each calibration subject

    @classmethod
    def fit(cls, logits: np.ndarray, ages: np.ndarray, temperature: float) -> "Calibration":
        scores = bin_scores(np.exp(log_softmax(logits, temperature)))[np.arange(len(ages)), age_bin(ages)]
        groups = age_group(ages)
        return cls(temperature=temperature, scores=[sorted(scores[groups == g]) for g in range(len(GROUP_STARTS))])

    @property
    def subjects(self) -> int:
        return sum(map(len, self.scores))

    def supports(self, level: float) -> bool:
        return _rank(self.subjects, level) <= self.subjects

    def pools(self, level: float) -> list[list[int]]:
        """Lists the runs of age groups that share a threshold. One too small for the level joins a neighbour."""
        check_level(level)
        if not self.supports(level):
            most = math.floor(1e4 * self.subjects / (self.subjects + 1)) / 1e4
            raise UserError(f"The model's {self.subjects:,} calibration subjects support a level of {most} at most.")
        return _pools(tuple(map(len, self.scores)), level)

    def caveat(self, level: float) -> str | None:
        merged = [group_name(pool[0], pool[-1]) for pool in self.pools(level) if len(pool) > 1]
        if not merged:
            return None
        return (
            f"Some age groups have too few calibration subjects for a {level * 100:g}% interval of their own: "
            f"it holds over ages {' and '.join(merged)} taken together."
        )

    def thresholds(self, level: float, bins: int) -> np.ndarray:
        """Returns the highest score with which each bin is kept, which is that of its age group. -> (K,)."""
        found = np.empty(len(self.scores))
        for pool in self.pools(level):
            scores = sorted(itertools.chain(*(self.scores[group] for group in pool)))
            found[pool] = scores[_rank(len(scores), level) - 1]
        return found[age_group(np.arange(bins))]

    def interval(self, p: np.ndarray, age: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        return span(bin_scores(p) <= self.thresholds(level, p.shape[1]), age)


@lru_cache(maxsize=64)  # a server is asked for the same level again and again
def _pools(subjects: tuple[int, ...], level: float) -> list[list[int]]:
    pools = [[group] for group in range(len(subjects))]
    while True:
        sizes = [sum(subjects[group] for group in pool) for pool in pools]
        at = int(np.argmin(sizes))
        if _rank(sizes[at], level) <= sizes[at]:
            return pools
        other = min((n for n in (at - 1, at + 1) if 0 <= n < len(pools)), key=sizes.__getitem__)
        left = min(at, other)
        pools[left : left + 2] = [pools[left] + pools[left + 1]]


@lru_cache(maxsize=256)
def _rank(subjects: int, level: float) -> int:
    return math.ceil((subjects + 1) * Fraction(str(level)))  # in floats, 100 * 0.55 exceeds 55


def fit_temperature(logits: np.ndarray, ages: np.ndarray) -> float:
    """Finds the temperature, from 1/4 to 8, that makes the true ages likeliest."""
    from scipy.optimize import minimize_scalar  # slow to import, and prediction never needs it

    def nll(temperature: float) -> float:
        return -log_softmax(logits, temperature)[np.arange(len(ages)), age_bin(ages)].mean()

    return float(minimize_scalar(nll, bounds=(0.25, 8), method="bounded").x)

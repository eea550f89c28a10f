"""Split conformal intervals that hold within each group of true ages. Arrays are (N, K) float64 unless noted.

A function that takes `xp` runs on NumPy arrays, and with `xp=torch` on the tensors that the ONNX export traces.
"""

import math
from fractions import Fraction
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from ldlage.errors import UserError
from ldlage.inference.age_check import AgeCheck

GROUP_STARTS = (0, 13, 20, 40, 60)
GROUP_NAMES = ("0-12", "13-19", "20-39", "40-59", "60+")
DEFAULT_LEVEL = 0.9
AGE_OFFSET = 5  # years: errors grow about in proportion to the age plus this
SPREAD_WEIGHT = 1.0  # more narrows a good network's intervals by 3%, and can double those of one whose spread is noise

Array = Any  # of `xp`


def age_bin(ages: np.ndarray) -> np.ndarray:
    return np.floor(ages + 0.5).astype(int)


def age_group(ages: np.ndarray) -> np.ndarray:
    return np.searchsorted(GROUP_STARTS, age_bin(ages), side="right") - 1


def log_softmax(logits: Array, temperature: float = 1.0, xp: ModuleType = np) -> Array:
    z = xp.asarray(logits, dtype=xp.float64) / temperature
    z = z - xp.amax(z, 1)[:, None]
    return z - xp.log(xp.exp(z).sum(1))[:, None]


def mean_age(logits: Array, xp: ModuleType = np) -> Array:
    """Returns Eq. 7 on the network's own distribution. (N, K) -> (N,)."""
    return (xp.exp(log_softmax(logits, xp=xp)) * xp.arange(logits.shape[1], dtype=xp.float64)).sum(1)


def bin_scores(p: Array, age: Array, spread_weight: float | None, xp: ModuleType = np) -> Array:
    """Scores how far each bin lies from the estimate `age`, (N,), on a log scale. A wide `p` lowers its row's scores.

    Without a weight, it scores how far into a tail of `p` the bin lies, as models before format 3 do. That makes wide
    intervals: training hardly shapes the far tails, so a child's can be as heavy at 70 as a misjudged old person's.
    """
    if spread_weight is None:
        return abs(p.cumsum(1) - p / 2 - 0.5)
    distance = abs(xp.log((xp.arange(p.shape[1], dtype=xp.float64) + AGE_OFFSET) / (age[:, None] + AGE_OFFSET)))
    return distance / (1 + spread_weight * (p * distance).sum(1)[:, None])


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
    """The scores of the calibration subjects' true ages. Models before format 3 have no field that has a default."""

    temperature: float
    scores: list[list[float]]  # for each age group, in order: one for each subject who is not flagged
    flagged: list[int] = [0] * len(GROUP_STARTS)  # for each age group: they get no interval, so every threshold misses
    spread_weight: float | None = None
    age_check: AgeCheck | None = None

    @classmethod
    def fit(cls, logits: np.ndarray, ages: np.ndarray, unfamiliar: np.ndarray, temperature: float) -> Self:
        """Takes one row for each subject. `ages` and `unfamiliar` are (N,)."""
        log_p = log_softmax(logits, temperature)
        scores = bin_scores(np.exp(log_p), mean_age(logits), SPREAD_WEIGHT)[np.arange(len(ages)), age_bin(ages)]
        scores = np.ceil(1e4 * scores) / 1e4  # in full, a score would be a fingerprint of its image
        members = [age_group(ages) == group for group in range(len(GROUP_STARTS))]
        return cls(
            temperature=temperature,
            scores=[sorted(scores[member & ~unfamiliar]) for member in members],
            flagged=[np.sum(member & unfamiliar) for member in members],
            spread_weight=SPREAD_WEIGHT,
            age_check=AgeCheck.fit(log_p, ages),
        )

    @property
    def subjects(self) -> int:
        return len(self._all_scores) + sum(self.flagged)

    @cached_property
    def _all_scores(self) -> list[float]:
        return sorted(score for group in self.scores for score in group)

    def supports(self, level: float) -> bool:
        """Whether all subjects together can promise the level. Flags never cost a model its default level."""
        return _rank(self.subjects, level) <= (self.subjects if level <= DEFAULT_LEVEL else len(self._all_scores))

    def require(self, level: float) -> None:
        check_level(level)
        if not self.supports(level):
            most = max(len(self._all_scores) / (self.subjects + 1), DEFAULT_LEVEL * self.supports(DEFAULT_LEVEL))
            flagged = f", {sum(self.flagged):,} of them unfamiliar," if any(self.flagged) else ""
            raise UserError(
                f"The model's {self.subjects:,} calibration subjects{flagged} support a level of "
                f"{math.floor(1e4 * most) / 1e4} at most."
            )

    def promised(self, level: float) -> list[float]:
        """Returns the coverage that each age group is promised: `level`, or the most that its subjects can show."""
        self.require(level)
        groups = zip(map(len, self.scores), self.flagged, strict=True)
        return [min(level, scored / (scored + flagged + 1)) for scored, flagged in groups]

    def caveat(self, level: float) -> str | None:
        """Names the age groups that are promised less than `level`."""
        weaker = [
            f"{math.floor(round(100 * share, 6))}% at ages {name}" if share else f"nothing at ages {name}"
            for name, share in zip(GROUP_NAMES, self.promised(level), strict=True)
            if share < level
        ]
        if not weaker:
            return None
        return (
            "Some age groups have too few calibration subjects, not counting unfamiliar ones: "
            f"the {level * 100:g}% interval promises {', '.join(weaker)}."
        )

    def thresholds(self, level: float, bins: int) -> np.ndarray:
        """Returns the highest score with which each bin is kept, which is that of its age group. -> (K,).

        None falls as the level rises, so intervals are nested: a group that runs out of scores keeps its largest, or
        takes the threshold of all subjects if that is larger.
        """
        self.require(level)
        overall = max(self._all_scores[: _rank(self.subjects, level)][-1:], default=0)
        found = []
        for scores, flagged in zip(self.scores, self.flagged, strict=True):
            rank = _rank(len(scores) + flagged, level)
            found.append(scores[rank - 1] if rank <= len(scores) else max([overall, *scores[-1:]]))
        return np.array(found, float)[age_group(np.arange(bins))]

    def interval(self, p: Array, age: Array, level: float, xp: ModuleType = np) -> tuple[Array, Array]:
        """Returns the lower and the upper bound for each row of `p` and each estimate. -> two of (N,)."""
        thresholds = xp.asarray(self.thresholds(level, p.shape[1]).tolist(), dtype=xp.float64)
        return span(bin_scores(p, age, self.spread_weight, xp) <= thresholds, age, xp)


@lru_cache(maxsize=256)
def _rank(subjects: int, level: float) -> int:
    return math.ceil((subjects + 1) * Fraction(str(level)))  # in floats, 100 * 0.55 exceeds 55


def fit_temperature(logits: np.ndarray, ages: np.ndarray) -> float:
    """Finds the temperature, from 1/4 to 64, that makes the true ages likeliest."""
    from scipy.optimize import minimize_scalar  # slow to import, and prediction never needs it

    def nll(temperature: float) -> float:
        return -log_softmax(logits, temperature)[np.arange(len(ages)), age_bin(ages)].mean()

    return float(minimize_scalar(nll, bounds=(0.25, 64), method="bounded").x)

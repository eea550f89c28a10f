"""From a network's logits to ages, distributions and intervals."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from ldlage.errors import UserError
from ldlage.inference.calibration import Array, Calibration, log_softmax, mean_age

USUAL_FLAGGED = 0.02  # of ordinary images: the flag aims at 1%, and a model's own share varies around that


@dataclass(frozen=True)
class Outputs:
    """What a model sees in N images."""

    logits: np.ndarray  # (N, K)
    unfamiliar: np.ndarray | None  # (N,) bool, unless the model cannot tell

    def __getitem__(self, rows: slice | np.ndarray) -> "Outputs":
        return Outputs(self.logits[rows], None if self.unfamiliar is None else self.unfamiliar[rows])

    def pooled(self, groups: np.ndarray) -> "Outputs":
        """Averages the distributions of each group, numbered from 0. It is unfamiliar if any of its images is."""
        np.add.at(total := np.zeros((groups.max() + 1, self.logits.shape[1])), groups, np.exp(log_softmax(self.logits)))
        flags = None if self.unfamiliar is None else np.bincount(groups, self.unfamiliar) > 0
        return Outputs(np.log(total + 1e-300), flags)

    @property
    def familiar(self) -> np.ndarray:
        """Marks the images that may get an interval or pass an age check. -> (N,) bool."""
        return np.ones(len(self.logits), bool) if self.unfamiliar is None else ~self.unfamiliar


@dataclass(frozen=True)
class Estimates:
    """The ages and distributions of N images."""

    age: np.ndarray  # (N,): Eq. 7 on the network's own distribution, which calibration never moves
    log_p: np.ndarray  # (N, K), at the calibrated temperature, as are `p` and `std`
    p: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, logits: Array, calibration: Calibration | None, xp: ModuleType = np) -> Self:
        bins = xp.arange(logits.shape[1], dtype=xp.float64)
        log_p = log_softmax(logits, calibration.temperature if calibration else 1.0, xp)
        p = xp.exp(log_p)
        variance = (p * (bins - (p * bins).sum(1)[:, None]) ** 2).sum(1)
        return cls(mean_age(logits, xp), log_p, p, xp.sqrt(variance))


@dataclass(frozen=True)
class Prediction:
    """The answer for one input. With an `error` there is no age; the bounds need a calibrated model."""

    source: str
    age: float | None = None
    std: float | None = None
    lower: float | None = None
    upper: float | None = None
    distribution: np.ndarray | None = None  # the probability of each age from 0
    error: str | None = None
    unfamiliar: bool | None = None  # unlike the data that the model knows; it then has no `lower` or `upper`
    at_least: bool | None = None  # whether it passed the age check, if one was asked for; with an `error`, False
    note: str | None = None  # what was left out; for images together, also where the interval falls short
    embedding: np.ndarray | None = None  # what the network's last layer reads, if that was asked for
    columns: dict[str, str] | None = None  # for a row of a spreadsheet: its own cells

    def noting(self, *notes: str | None) -> Self:
        return replace(self, note="; ".join(filter(None, (*notes, self.note)))) if any(notes) else self

    def probability(self, youngest: float, oldest: float) -> float | None:
        """Returns the probability that the age, to the nearest year, is in this range, both ends included."""
        check_range(youngest, oldest)
        if self.distribution is None:
            return None
        ages = np.arange(len(self.distribution))
        return min(1.0, float(self.distribution[(youngest <= ages) & (ages <= oldest)].sum()))


def check_range(youngest: float, oldest: float) -> None:
    if not youngest <= oldest:
        raise UserError(f"A range of ages runs from younger to older, not from {youngest:g} to {oldest:g}.")


def many_are_flagged(flagged: int, inputs: int) -> bool:
    """Whether more inputs are unfamiliar than chance explains among ordinary ones, by three standard deviations."""
    return flagged > USUAL_FLAGGED * inputs + 3 * math.sqrt(USUAL_FLAGGED * inputs)

"""A one-sided conformal test of "at least A years old", which passes at most a stated share of younger people."""

import math
from bisect import bisect_right
from fractions import Fraction
from typing import Self

import numpy as np
from pydantic import BaseModel

from ldlage.errors import UserError

DEFAULT_RISK = 0.02
# The places, from the top, of the scores that a model stores: every one to 20, and then in steps of 5%. A place
# between two is rounded towards the top, so the risk is never higher than asked.
PLACES = sorted({int(1.05**step) for step in range(300)})


def log_odds(log_p: np.ndarray) -> np.ndarray:
    """Returns the log odds of an age of at least A, for each A from 1. (N, K) -> (N, K - 1).

    A probability would round to 1 for a sure network, and so tie.
    """
    below, above = np.logaddexp.accumulate(log_p, axis=1), np.logaddexp.accumulate(log_p[:, ::-1], axis=1)[:, ::-1]
    return above[:, 1:] - below[:, :-1]


def subjects_needed(risk: float) -> int:
    return math.ceil(1 / Fraction(str(risk))) - 1


class AgeCheck(BaseModel):
    """The scores of the calibration subjects who are younger than A, for each A from 1.

    Each list is sorted by itself, thinned and rounded, so no entry is a record of one person.
    """

    younger: list[int]  # how many they are
    top_scores: list[list[float]]  # their log odds at PLACES, rounded up

    @classmethod
    def fit(cls, log_p: np.ndarray, ages: np.ndarray) -> Self:
        """Counts unfamiliar subjects like any other: they never pass, which only lowers the risk. (N, K), (N,)."""
        scores = np.ceil(100 * log_odds(log_p)) / 100
        ranked = [np.sort(column[ages < age])[::-1] for age, column in enumerate(scores.T, start=1)]
        top_scores = [[each[place - 1] for place in PLACES if place <= len(each)] for each in ranked]
        return cls(younger=[len(each) for each in ranked], top_scores=top_scores)

    def supports(self, age: int, risk: float) -> bool:
        return 1 <= age <= len(self.younger) and self.younger[age - 1] >= subjects_needed(risk)

    def require(self, age: int, risk: float) -> None:
        """Refuses an age or a risk for which nothing can be promised."""
        if not 0 < risk < 1:
            raise UserError(f"The risk is a share between 0 and 1, such as {DEFAULT_RISK}, not {risk:g}.")
        if age not in range(1, len(self.younger) + 1):
            raise UserError(f"The age to check is a whole number from 1 to {len(self.younger)}, not {age}.")
        if not self.supports(age := int(age), risk):
            younger = self.younger[age - 1]
            or_else = f", or accept a risk of {math.ceil(1e4 / (younger + 1)) / 1e4:g}" if younger else ""
            raise UserError(
                f"A risk of {risk:g} needs {subjects_needed(risk):,} calibration subjects younger than {age}, and the "
                f"model has {younger:,}. Run `ldlage calibrate` with more of them{or_else}."
            )

    def passes(self, log_p: np.ndarray, age: int, risk: float) -> np.ndarray:
        """Marks the scores above the floor((n + 1) risk)-th largest of the n younger subjects. (N, K) -> (N,) bool."""
        self.require(age, risk)
        at = int(age) - 1
        place = math.floor((self.younger[at] + 1) * Fraction(str(risk)))
        return log_odds(log_p)[:, at] > self.top_scores[at][bisect_right(PLACES, place) - 1]

"""The options of `predict`: their checks, the predictions that they ask for, and those as a row's fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ldlage.errors import UserError
from ldlage.inference.age_check import DEFAULT_RISK
from ldlage.inference.calibration import DEFAULT_LEVEL, Calibration
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs, Prediction, check_range


@dataclass(frozen=True)
class PredictOptions:
    level: float = DEFAULT_LEVEL
    between: tuple[float, float] | None = None
    rank: bool = False  # likeliest in that range first
    distribution: bool = False
    together: bool = False
    at_least: int | None = None  # the age to check
    risk: float | None = None  # the share of younger people who may pass that check
    embeddings: bool = False
    notes: bool = False  # adds `note` to the fields, as `together` does

    def check(self, card: ModelCard) -> None:
        """Refuses what makes no sense, and what the model cannot promise."""
        card.check_level(self.level)
        card.check_level(self.level, self.together)
        if self.at_least is not None:
            self._check_age_check(card, self.at_least)
        elif self.risk is not None:
            raise UserError("The risk is that of an age check: give the age too, such as --at-least 18.")
        if self.embeddings and self.together:
            raise UserError("An embedding is of one image or walk: leave out --together or --embeddings.")
        if self.between:
            check_range(*self.between)
        elif self.rank:
            raise UserError("Ranking is by the chance of a range of ages: give `between` too.")

    def _check_age_check(self, card: ModelCard, age: int) -> None:
        if not (card.calibration and card.calibration.age_check):
            raise UserError("The model holds no scores for an age check. `ldlage calibrate MODEL DATA OUT` adds them.")
        calibration = card.calibration_together if self.together else card.calibration
        if not (calibration and calibration.age_check):
            raise UserError("The model has no age check for images together: too few calibration subjects had several.")
        calibration.age_check.require(age, self._risk)

    @property
    def _risk(self) -> float:
        return DEFAULT_RISK if self.risk is None else self.risk

    def predictions(
        self, sources: Sequence[str], outputs: Outputs, calibration: Calibration | None
    ) -> list[Prediction]:
        """Makes a prediction of each row of `outputs`."""
        found = Estimates.of(outputs.logits, calibration)
        nothing: list[Any] = [None] * len(sources)
        lower = upper = passed = nothing
        if calibration:
            bounds = calibration.interval(found.p, found.age, self.level)
            lower, upper = np.where(outputs.familiar, bounds, np.array(None)).tolist()
        if self.at_least is not None:
            assert calibration and calibration.age_check
            passed = (calibration.age_check.passes(found.log_p, self.at_least, self._risk) & outputs.familiar).tolist()
        flags = nothing if outputs.unfamiliar is None else outputs.unfamiliar.tolist()
        columns = (sources, found.age.tolist(), found.std.tolist(), lower, upper, found.p, nothing, flags, passed)
        return [Prediction(*row) for row in zip(*columns, strict=True)]

    def failure(self, source: str, error: str) -> Prediction:
        """Answers a bad input. It fails an age check outright, since pandas reads an empty cell as a truthy NaN."""
        return Prediction(source, error=error, at_least=None if self.at_least is None else False)

    def ordered(self, answers: Iterable[Prediction]) -> Iterable[Prediction]:
        """Ranks the answers, if asked. Errors come last, and before them the unfamiliar, whose chances mean nothing."""
        if not (self.rank and (between := self.between)):
            return answers
        return sorted(answers, key=lambda a: (bool(a.error), bool(a.unfamiliar), -(a.probability(*between) or 0)))

    def fields(self, answer: Prediction) -> dict[str, Any]:
        """Returns what a table's row and an HTTP answer share."""
        fields: dict[str, Any] = {"source": answer.source}
        fields |= {name: _round(getattr(answer, name), 2) for name in ("age", "std", "lower", "upper")}
        if self.between:
            fields["probability"] = _round(answer.probability(*self.between), 6)
        if self.at_least is not None:
            fields["at_least"] = answer.at_least
        fields["error"] = answer.error
        if self.together or self.notes:
            fields["note"] = answer.note
        if self.distribution:
            fields["distribution"] = None if answer.distribution is None else answer.distribution.round(6).tolist()
        fields["unfamiliar"] = answer.unfamiliar
        return fields


def _round(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)

"""The options of `predict`, and a prediction as the fields that a table's row and an HTTP answer share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ldlage.errors import UserError
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Prediction, check_range


@dataclass(frozen=True)
class PredictOptions:
    level: float = DEFAULT_LEVEL
    between: tuple[float, float] | None = None
    rank: bool = False  # likeliest in that range first
    distribution: bool = False
    together: bool = False

    def check(self, card: ModelCard) -> None:
        card.check_level(self.level, self.together)
        if self.between:
            check_range(*self.between)
        elif self.rank:
            raise UserError("Ranking is by the chance of a range of ages: give `between` too.")

    def ordered(self, answers: Iterable[Prediction]) -> Iterable[Prediction]:
        """Inputs without an age rank last, and before them the unfamiliar, whose chances mean nothing."""
        if not (self.rank and (between := self.between)):
            return answers
        return sorted(answers, key=lambda a: (bool(a.error), bool(a.unfamiliar), -(a.probability(*between) or 0)))

    def fields(self, answer: Prediction) -> dict[str, Any]:
        fields: dict[str, Any] = {"source": answer.source}
        fields |= {name: _round(getattr(answer, name), 2) for name in ("age", "std", "lower", "upper")}
        if self.between:
            fields["probability"] = _round(answer.probability(*self.between), 6)
        fields["error"] = answer.error
        if self.distribution:
            fields["distribution"] = None if answer.distribution is None else answer.distribution.round(6).tolist()
        fields["unfamiliar"] = answer.unfamiliar
        return fields


def _round(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)

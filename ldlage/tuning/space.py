"""What a sweep searches: its settings' lists and ranges, checked before any trial starts."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import ValidationError

from ldlage import console
from ldlage.config import Overrides, Section, Settings, flatten
from ldlage.data.subjects import shuffle_key
from ldlage.errors import UserError
from ldlage.io.recipes import Recipes, load_settings
from ldlage.training.run_folder import MAY_CHANGE, SWEEP_SECTIONS

SEED = "train.seed"
SEARCHABLE = ("model", "loss", "train")
NO_PART = (*MAY_CHANGE, "model.members", "model.mirror")  # the winner gets those two, and trials train one network
OPTUNA_TRIALS, MAX_COMBINATIONS = 32, 10_000

Values = dict[str, Any]  # one combination


class Range(Section):
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Space:
    base: Settings  # whose `tune.space` is typed and complete
    dimensions: dict[str, BaseDistribution]
    seeds: list[int]  # each combination trains once with each

    @classmethod
    def of(cls, config: Recipes, overrides: Overrides | None) -> Self:
        """An override that is a list or a range joins the space; any other takes its key out of the space."""
        given = flatten(overrides or {})
        added = searched_overrides(given)
        base = _with_holdout(load_settings(config, {k: v for k, v in given.items() if k not in added}, SWEEP_SECTIONS))
        listed = base.tune.space or ({} if added.keys() - {SEED} else load_settings("sweep-wide", None, ()).tune.space)
        specs = {key: spec for key, spec in flatten(listed or {}).items() if key not in given} | added
        typed: dict[str, Any] = {key: _typed(base, key, spec) for key, spec in specs.items()}
        dimensions = {key: _distribution(spec) for key, spec in typed.items() if key != SEED}
        if not dimensions:
            raise UserError("There is nothing to search: the settings that you gave fix every key of tune.space.")
        ranges = [key for key, spec in typed.items() if isinstance(spec, dict)]
        if ranges and base.tune.search == "grid":
            raise UserError(f"A grid takes lists, and {ranges[0]} is a range. List values, or set tune.search=optuna.")
        search = base.tune.search or ("optuna" if ranges else "grid")
        base = base.changed({"tune.space": typed, "tune.search": search})
        return cls(base, dimensions, typed.get(SEED, [base.train.seed]))

    @property
    def trials(self) -> int:
        if self.base.tune.search == "optuna":
            return self.base.tune.trials or OPTUNA_TRIALS
        return min(self.base.tune.trials or MAX_COMBINATIONS, len(self.grid))

    @cached_property
    def grid(self) -> list[Values]:
        """The grid's points in a seeded random order, so that its first few are spread over it."""
        lists = [each.choices for each in self.dimensions.values() if isinstance(each, CategoricalDistribution)]
        if (size := math.prod(map(len, lists))) > MAX_COMBINATIONS:
            raise UserError(f"The grid has {size:,} points, past {MAX_COMBINATIONS:,}. Set tune.search=optuna.")
        points = [dict(zip(self.dimensions, values, strict=True)) for values in itertools.product(*lists)]
        points.sort(key=lambda values: shuffle_key("grid", self.base.tune.seed, str(sorted(values.items()))))
        return [values for values in points if self.allows(values)]

    def settings(self, values: Values, seed: int) -> Settings:
        return self.base.changed(values | {SEED: seed})

    def allows(self, values: Values) -> bool:
        """Each value is valid, but some do not go together, such as two loss weights of 0."""
        try:
            self.base.changed(values)
        except UserError:
            return False
        return True

    def extremes(self) -> list[Settings]:
        """The base with each listed value and each end of a range: what can be checked before the search."""
        changes = [{key: value} for key, each in self.dimensions.items() for value in ends(each)]
        return [self.base.changed(values) for values in changes if self.allows(values)]


def searched_overrides(given: Overrides) -> Values:
    """Picks the flat overrides that are lists or ranges."""
    return {k: v for k, v in given.items() if isinstance(v, list | tuple | Mapping) and k != "tune.space"}


def ends(dimension: Any) -> list[Any]:
    return [*dimension.choices] if isinstance(dimension, CategoricalDistribution) else [dimension.low, dimension.high]


def _with_holdout(settings: Settings) -> Settings:
    none = [key for key, share in settings.flat(["holdout"]).items() if share == 0 and key != "holdout.seed"]
    if none:
        console.info(f"A sweep always holds subjects out: taking the default for {' and '.join(none)}.")
    return settings.changed(dict.fromkeys(none))


def _typed(base: Settings, key: str, spec: Any) -> list[Any] | dict[str, Any]:
    def typed(value: Any) -> Any:  # against the defaults, where no other key can be what is wrong
        return load_settings(None, {key: value}, Settings.model_fields).flat(SEARCHABLE).get(key)

    if key in base.flat(Settings.model_fields) and (key not in base.flat(SEARCHABLE) or key in NO_PART):
        reason = "has no part in a trial's score" if key in NO_PART else "must be the same in all trials"
        raise UserError(f"{key} cannot be searched: it {reason}.")
    if not isinstance(spec, Mapping):
        values = [*dict.fromkeys(map(typed, spec if isinstance(spec, list | tuple) else [spec]))]
        if not values:
            raise UserError(f"The list for {key} is empty.")
        return values
    if key == SEED:
        raise UserError(f"Seeds are repeats to average over, not values to pick. List them: '{SEED}=[0,1,2]'.")
    try:
        bounds = Range.model_validate(spec)
    except ValidationError as error:
        raise UserError(f"The range for {key} must be like {{low: 1, high: 10, log: true}}, not {spec}.") from error
    low, high = typed(bounds.low), typed(bounds.high)
    if isinstance(low, bool) or not low < high or (bounds.log and low <= 0):
        raise UserError(f"The range for {key} needs numbers with low under high, and with `log`, low over 0.")
    return {"low": low, "high": high, "log": bounds.log}


def _distribution(spec: list[Any] | dict[str, Any]) -> BaseDistribution:
    if isinstance(spec, list):
        return CategoricalDistribution(spec)
    return (IntDistribution if isinstance(spec["low"], int) else FloatDistribution)(**spec)

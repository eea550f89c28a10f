"""The tuning budget of a comparison: a small sweep for each network, all with the same number of trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ldlage.config import LDL_KEYS, Overrides, Settings, flatten
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.models import user_code
from ldlage.tuning.methods import NAMING, OWN_SECTIONS
from ldlage.tuning.search import Search
from ldlage.tuning.space import SEED, Space, Values
from ldlage.tuning.sweep import SweepQueue, trial_task
from ldlage.tuning.tasks import Task, TrialConfig, TrialResult

RATE = "train.learning_rate"
RATE_STEP = 3  # the factor between two rates that are tried, while they span less than RATE_SPAN
RATE_SPAN = 100
USUAL_TRIALS = 8  # of a space with a range


@dataclass(frozen=True)
class Budget:
    trials: int
    space: dict[str, Any]  # a method that has no use for any of it tries learning rates around its own

    @classmethod
    def of(cls, shared: Settings, overrides: Overrides) -> Self | None:
        """Reads `tune.trials` and `tune.space`, less the keys that `overrides` fix. With neither, nothing is tuned."""
        space = {key: spec for key, spec in flatten(shared.tune.space or {}).items() if key not in overrides}
        if not (space or shared.tune.trials):
            return None
        if fixed := [key for key in space if key in (*NAMING, SEED)]:
            raise UserError(f"A comparison cannot search {fixed[0]}: that is what --method and --seeds are for.")
        if shared.holdout.validation == 0:
            raise UserError("Tuning needs validation subjects: holdout.validation cannot be 0.")
        searched = cls(shared.tune.trials or USUAL_TRIALS, space).space_for(shared)
        whole_grid = searched.base.tune.search == "grid" and not shared.tune.trials
        return cls(len(searched.grid) if whole_grid else searched.trials, space)

    def space_for(self, settings: Settings) -> Space:
        step = min(RATE_STEP, RATE_SPAN ** (1 / self.trials))
        powers = range(-(self.trials // 2), (self.trials + 1) // 2)
        rates = [float(f"{settings.train.learning_rate * step**n:.6g}") for n in powers]
        useless = () if settings.loss.name == "ldl" else LDL_KEYS
        space = {key: spec for key, spec in self.space.items() if key not in useless} or {RATE: rates}
        fixed = {key: value for key, value in settings.stated().items() if key not in space}
        fixed = {key: value for key, value in fixed.items() if key.startswith((*OWN_SECTIONS, "tune."))}
        return Space.of(None, {"tune.asha": False} | fixed | {"tune.space": space, "tune.trials": self.trials})


@dataclass
class BudgetQueue:
    """The sweeps of several methods as one queue of trials."""

    searches: dict[str, Search]  # by the name of the method's folder
    show: Callable[[float, str], None]
    _queues: dict[str, SweepQueue] = field(init=False)

    def __post_init__(self) -> None:
        self._queues = {
            name: SweepQueue(search, lambda done, text: None, prefix=f"{name}: ")
            for name, search in self.searches.items()
        }

    def suggest(self) -> TrialConfig | None:
        for method, queue in self._queues.items():
            if config := queue.suggest():
                return config | {"name": f"{method}/{config['name']}"}
        return None

    def on_result(self, name: str, result: TrialResult) -> bool:
        method, _, trial = name.partition("/")
        goes_on = self._queues[method].on_result(trial, result)
        total = sum(search.space.trials for search in self.searches.values())
        ended = total - sum(search.left for search in self.searches.values())
        self.show(ended / total, f"{ended} of {total} ended")
        return goes_on


def budget_task(bases: Mapping[str, Settings], run: str, config: TrialConfig) -> Task:
    method, _, trial = config["name"].partition("/")
    return user_code.carrying(trial_task(bases[method], storage.join(run, "methods", method), config | {"name": trial}))


def chosen_values(search: Search) -> Values:
    """Returns a method's best values, once its whole budget is spent. If every trial diverged, it keeps its own."""
    if failed := [trial.error for trial in search.trials.values() if trial.state == "failed"]:
        raise UserError(f"In {search.run}: {failed[0]}\nThe same command runs what is left.")
    return winner.values if (winner := search.winner()) else {}

"""Which trial comes next, and which to stop. All state is in the trials' records, so a killed sweep resumes.

Optuna's study is rebuilt by telling it those records again. Its successive halving is ASHA.
"""

import math
from collections import deque

import optuna
import pandas as pd
from optuna.trial import TrialState

from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.tuning.space import Space, Values
from ldlage.tuning.tasks import RUNG_PERCENTS, TrialResult, rungs
from ldlage.tuning.trial import Trial, read_trials, scores, trials_table

RANDOM_FIRST = 8  # combinations, before Optuna draws on results


class Search:
    def __init__(self, space: Space, run: str) -> None:
        self.space, self.run = space, run
        self.trials = {trial.name: trial for trial in read_trials(run)}
        self._asked: dict[int, optuna.Trial] = {}
        self._waiting: deque[Trial] = deque()
        self._dropped: set[str] = set()
        self._study = _study(space, len(self.trials)) if space.base.tune.search == "optuna" else None
        for trial in sorted(self.trials.values(), key=lambda trial: trial.number):
            if trial.state in ("running", "failed"):
                trial.state, trial.error = "running", None
                self._waiting.append(trial)
        for number in range(1, self.combinations + 1):
            first = self._first(number)
            if self._study:
                self._study.enqueue_trial(first.values)
                self._asked[number] = self._study.ask(space.dimensions)
                self._judge(first, since=0)
            self._follow(number)

    @property
    def combinations(self) -> int:
        """How many combinations have been drawn so far."""
        return max((trial.number for trial in self.trials.values()), default=0)

    @property
    def left(self) -> int:
        """How many trials, at most, have yet to end."""
        begun = {trial.number for trial in self.trials.values() if trial.state == "running"}
        ended = sum(trial.number in begun and trial.state != "running" for trial in self.trials.values())
        return (max(0, self.space.trials - self.combinations) + len(begun)) * len(self.space.seeds) - ended

    def scores(self) -> dict[int, float]:
        return scores(self.trials.values(), len(self.space.seeds))

    def winner(self) -> Trial | None:
        """The best combination, with the first seed: choosing among seeds would choose luck."""
        return next((self._first(number) for number in self.scores()), None)

    def suggest(self) -> Trial | None:
        if not self._waiting and (number := self.combinations + 1) <= self.space.trials:
            self._add(number, self._draw(number), self.space.seeds[0])
            self._follow(number)
        return self._waiting.popleft() if self._waiting else None

    def on_result(self, name: str, result: TrialResult) -> bool:
        """Takes a trial's result, and returns whether the trial goes on."""
        trial = self.trials[name]
        since, trial.seconds = len(trial.curve), trial.seconds + result.seconds
        trial.curve = max(trial.curve, result.curve, key=len)
        trial.state, trial.error = result.state, result.error
        trial.validation_mae = result.validation_mae if result.state == "finished" else None
        if self._judge(trial, since) and trial.state == "running":
            trial.state = "stopped"
        if trial.state != "running":
            trial.save(self.run)
            self._follow(trial.number)
            self._drop_checkpoints()
        return trial.state == "running"

    def write_table(self) -> pd.DataFrame:
        table = trials_table([*self.trials.values()], len(self.space.seeds))
        storage.write(storage.join(self.run, "trials.csv"), frame_to_csv(table))
        return table

    def _first(self, number: int) -> Trial:
        return self.trials[Trial(number=number, seed=self.space.seeds[0], values={}).name]

    def _add(self, number: int, values: Values, seed: int) -> None:
        trial = Trial(number=number, seed=seed, values=values)
        if trial.name not in self.trials:
            trial.save(self.run)
            self.trials[trial.name] = trial
            self._waiting.append(trial)

    def _draw(self, number: int) -> Values:
        if not self._study:
            return self.space.grid[number - 1]
        for _ in range(100):
            self._asked[number] = asked = self._study.ask(self.space.dimensions)
            if self.space.allows(asked.params):
                return asked.params
            self._study.tell(asked, math.inf)
        raise UserError(f"No combination in tune.space is valid, such as {asked.params}.")

    def _judge(self, trial: Trial, since: int) -> bool:
        """Whether ASHA stops it. Only a combination's first seed is judged, by the share of its epochs."""
        if not self._study or trial.seed != self.space.seeds[0]:
            return False
        asked, epochs = self._asked[trial.number], trial.values.get("train.epochs", self.space.base.train.epochs)
        for epoch in rungs(epochs):
            if since < epoch <= len(trial.curve):
                asked.report(trial.curve[epoch - 1], 100 * epoch // epochs)
                if asked.should_prune():
                    return True
        return False

    def _follow(self, number: int) -> None:
        """Queues a combination's other seeds, once ASHA has let it through, and tells Optuna how it ended."""
        first = self._first(number)
        if not self._study or first.state == "finished":
            for seed in self.space.seeds[1:]:
                self._add(number, first.values, seed)
        states = {trial.state for trial in self.trials.values() if trial.number == number}
        if self._study and "running" not in states:
            if states & {"stopped", "failed"}:
                self._study.tell(
                    self._asked[number], state=TrialState.FAIL if "failed" in states else TrialState.PRUNED
                )
            else:
                self._study.tell(self._asked[number], self.scores().get(number, math.inf))

    def _drop_checkpoints(self) -> None:
        """Removes the checkpoints of every trial that has ended and can never be the winner."""
        unsettled = {trial.number for trial in self.trials.values() if trial.state in ("running", "failed")}
        winner = self.winner()
        for trial in self.trials.values():
            if trial.name not in self._dropped and trial.number not in unsettled and trial is not winner:
                storage.remove(storage.join(trial.folder(self.run), "checkpoints"))
                self._dropped.add(trial.name)


def _study(space: Space, done: int) -> optuna.Study:
    """Makes the study. Its seed counts the trials so far, or a resumed sweep would repeat its first random draws."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_FIRST, constant_liar=True, seed=space.base.tune.seed + done
    )
    asha = optuna.pruners.SuccessiveHalvingPruner(min_resource=RUNG_PERCENTS[0], reduction_factor=2)
    return optuna.create_study(sampler=sampler, pruner=asha if space.base.tune.asha else optuna.pruners.NopPruner())

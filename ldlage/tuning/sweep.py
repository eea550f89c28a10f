"""A sweep as a queue of trials, with its progress."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from ldlage import console
from ldlage.config import Settings
from ldlage.io import storage
from ldlage.training.plan import train_spec
from ldlage.tuning.search import Search
from ldlage.tuning.space import SEED
from ldlage.tuning.tasks import Task, TrainTask, TrialConfig, TrialContext, TrialResult, log_once
from ldlage.tuning.trial import Trial, as_words


def trial_task(base: Settings, run: str, config: TrialConfig) -> Task:
    """Makes the task of a trial whose config holds its name, and the settings in which it differs from `base`."""
    folder = storage.join(run, "trials", config["name"])
    settings = base.changed({key: value for key, value in config.items() if key != "name"})

    def task(context: TrialContext) -> Generator[TrialResult, None, None]:
        return TrainTask(train_spec(context.data, context.folds[0], settings, folder), folder)(context)

    return task


@dataclass
class SweepQueue:
    search: Search
    show: Callable[[float, str], None]
    prefix: str = ""  # of each line that it logs
    running: dict[str, float] = field(default_factory=dict)  # each trial's share done
    logged: set[str] = field(default_factory=set)

    def suggest(self) -> TrialConfig | None:
        trial = self.search.suggest()
        return {"name": trial.name, **trial.values, SEED: trial.seed} if trial else None

    def on_result(self, name: str, result: TrialResult) -> bool:
        self.running[name] = result.progress
        log_once(result.messages, self.logged)
        if not (goes_on := self.search.on_result(name, result)):
            del self.running[name]
            console.info(self._outcome(self.search.trials[name]))
            self.search.write_table()
        ended = sum(trial.state != "running" for trial in self.search.trials.values())
        scores = self.search.scores()
        best = f", best validation MAE {min(scores.values()):.2f}" if scores else ""
        done = (ended + sum(self.running.values())) / (ended + self.search.left)
        self.show(done, f"{ended:,} ended, {len(self.running)} running{best}")
        return goes_on

    def _outcome(self, trial: Trial) -> str:
        if trial.state == "finished":
            result = f"validation MAE {trial.validation_mae:.2f}"
        elif trial.state == "stopped":
            result = f"stopped at {trial.curve[-1]:.2f} after {console.plural(len(trial.curve), 'epoch')}"
        else:
            result = "diverged" if trial.state == "diverged" else f"failed: {trial.error}"
        seed = f", seed {trial.seed}" if len(self.search.space.seeds) > 1 else ""
        return f"  {self.prefix}Trial {trial.number}{seed}: {result}  ({as_words(trial.values)})"

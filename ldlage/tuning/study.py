"""Methods times seeds on the same subjects: which experiments that takes, and where each is kept."""

from collections.abc import Iterator
from dataclasses import dataclass

from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation.comparison import MethodRun
from ldlage.inference.posthoc import Roles
from ldlage.io import storage
from ldlage.models import user_code
from ldlage.splits.folds import Fold
from ldlage.training import run_folder
from ldlage.training.plan import ModelPlan, train_spec
from ldlage.training.run_folder import Run
from ldlage.tuning import experiments
from ldlage.tuning.budget import Budget
from ldlage.tuning.experiments import BaselineExperiment, NetworkExperiment
from ldlage.tuning.methods import OWN_SECTIONS, ComparedMethod
from ldlage.tuning.tasks import Task, TrialConfig


@dataclass(frozen=True)
class Experiment:
    method: ComparedMethod
    seed: int | None  # a classical method has none
    folder: str

    @property
    def name(self) -> str:
        return self.method.name if self.seed is None else f"{self.method.name}, seed {self.seed}"

    def read(self) -> MethodRun:
        outcome, answers = experiments.read(self.folder)
        return MethodRun(self.method.name, self.seed, answers, outcome.model_dump(exclude_defaults=True))


@dataclass(frozen=True)
class Study:
    data: Dataset
    fold: Fold
    shared: Settings
    methods: list[ComparedMethod]
    folder: str
    seeds: int = 1
    budget: Budget | None = None
    answers_only: bool = False  # as for `reproduce`: one seed, whose answers lie in the method's folder, and no model

    @property
    def rows(self) -> Roles:
        return self.fold.rows(self.shared.holdout)

    @property
    def networks(self) -> dict[str, Settings]:
        """The settings of each method that is a network, by its folder."""
        return {self.folder_of(method): method.settings for method in self.methods if method.settings}

    def folder_of(self, method: ComparedMethod) -> str:
        return storage.join(self.folder, "methods", method.slug)

    def experiments(self) -> Iterator[Experiment]:
        """Lists a method's seeds together, so that an actor can keep its compiled step."""
        for method in self.methods:
            if method.settings:
                for seed in range(self.shared.train.seed, self.shared.train.seed + self.seeds):
                    below = [] if self.answers_only else [f"seed-{seed}"]
                    yield Experiment(method, seed, storage.join(self.folder_of(method), *below))
            elif not method.predictions:
                yield Experiment(method, None, self.folder_of(method))

    def task(self, experiment: Experiment, chosen: TrialConfig) -> tuple[Task, TrialConfig]:
        """Makes an experiment's task, with any values `chosen` by tuning, and the settings that a tracker shows."""
        method = experiment.method
        if not method.settings:
            return BaselineExperiment(method.name, self.shared.model.bins, experiment.folder), {"method": method.name}
        settings = method.settings.changed(chosen | {"train.seed": experiment.seed})
        plan = ModelPlan.of(self.data, self.fold, settings, experiment.folder)
        return NetworkExperiment(plan, not self.answers_only), {"method": method.name, **settings.flat(OWN_SECTIONS)}

    def check(self) -> None:
        """Refuses a method that does not suit the data, or whose folder holds another method of the same name."""
        if self.rows["test"].empty or self.rows["train"]["subject"].nunique() < 3:
            raise UserError(f"{self.data.url} needs a test side, and three subjects or more on its training side.")
        specs = [
            train_spec(self.data, self.rows, variant, folder)
            for folder, settings in self.networks.items()
            for variant in (self.budget.space_for(settings).extremes() if self.budget else [settings])
        ]
        if (code := user_code.current()) and not any(spec.code for spec in specs):
            own = f"{code.file.removesuffix('.py')}:FUNCTION"
            raise UserError(f"No method uses anything in {code.file}. Name {own} as a --method, or as model.name.")
        for method in self.methods:
            folder = self.folder_of(method)
            if not method.predictions and (changed := self._changes(method, folder)):
                raise UserError(
                    f"{folder} holds {method.name} with other settings: {', '.join(changed)}. "
                    "Remove that folder to train it anew, or give the new method another name."
                )

    def write_methods(self) -> None:
        """Records what each network is, so that no later seed is of another."""
        for folder, settings in self.networks.items():
            if settings.loss.name == "regression" and not run_folder.read(folder):
                storage.remove(storage.join(folder, "checkpoints"))  # an earlier release's, with another output scale
            self._record(settings).write(folder)

    def left_out(self) -> list[str]:
        """Lists the methods that the folder holds, and that were not asked for this time."""
        stored = {name.partition("/")[0] for name in storage.files(storage.join(self.folder, "methods"))}
        return sorted(stored - {method.slug for method in self.methods})

    def _record(self, settings: Settings) -> Run:
        trials = self.budget.trials if self.budget else None
        return Run.of("compare", settings.changed({"tune.trials": trials}), self.fold.fingerprint)

    def _changes(self, method: ComparedMethod, folder: str) -> list[str]:
        begun = run_folder.read(folder)
        if not method.settings:
            return ["it was a network"] if begun else []
        if not begun:
            return ["it was no network"] if not self.answers_only and experiments.has_ended(folder) else []
        asked = self._record(method.settings)
        changes = run_folder.differences(begun.settings, asked.settings)
        then, now = (each.settings["tune.trials"] or "null" for each in (begun, asked))
        if then != now:
            changes.append(f"tune.trials={then} (now {now})")
        if begun.code and asked.code and begun.code.sha256 != asked.code.sha256:
            changes.append(f"{asked.code.file} has changed (the old one is {storage.join(folder, begun.code.file)})")
        return changes

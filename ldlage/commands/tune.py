"""`ldlage tune`: search on validation subjects, then calibrate the winner and test it once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ldlage import console
from ldlage.config import Overrides
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.inference.store import CARD
from ldlage.io import records, storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.io.recipes import Recipes
from ldlage.reports import sweep_page
from ldlage.runtime import cluster, fitting, trials
from ldlage.runtime.tasks import Fit, News, Task, say_once
from ldlage.splits import folds as protocol
from ldlage.splits.folds import Fold
from ldlage.training import recipe
from ldlage.training import run as runs
from ldlage.training.training import Training, plan_job
from ldlage.tuning.search import Search
from ldlage.tuning.space import Space
from ldlage.tuning.trial import Trial, trials_table


def tune(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Runs or resumes a sweep, and saves its winner as RUN/model. Returns what it writes to metrics.json.

    With a `split`, it chooses inside the first candidate's S1. The other folds of `candidates` show the spread.
    """
    data, folder = Dataset.open(dataset), storage.to_url(run)
    folds = protocol.plan(data, split, candidates, allow_leakage=False, folds=None)
    space = Space.of(recipe.for_data(config, data), overrides)
    rows, fingerprint = folds[0].rows(space.base.holdout), folds[0].fingerprint
    space = replace(space, base=recipe.with_enough_epochs(space.base, len(rows["train"]), folder))
    variants = space.extremes()
    for settings in variants:
        plan_job(data, rows, settings, folder)
    if not variants or not space.trials:
        raise UserError("No combination in tune.space is valid.")
    runs.check(folder, space.base, fingerprint, "tune")

    with cluster.session(address, reads=[data.url], writes=[folder]):
        seating = trials.Seating.of(variants, space.trials * len(space.seeds), data.size_of(rows["train"]))
        with runs.hold(folder, space.base, fingerprint, "tune"):
            search = Search(space, folder)
            if search.left:
                _describe(search, data, rows, seating)
                with console.progress("Tuning") as show:
                    trials.run(_Sweep(search, data, rows, show), seating, data, [rows], folder)
            return _conclude(search, data, rows, folds)


@dataclass
class _Sweep:
    """The search as a queue of tasks, with its progress."""

    search: Search
    data: Dataset
    rows: dict[str, pd.DataFrame]
    show: Callable[[float, str], None]
    running: dict[str, float] = field(default_factory=dict)  # each trial's share done
    said: set[str] = field(default_factory=set)

    def next(self) -> tuple[str, Task] | None:
        if (trial := self.search.next()) is None:
            return None
        settings, folder = self.search.space.settings(trial.values, trial.seed), trial.folder(self.search.run)
        return trial.name, Fit(plan_job(self.data, self.rows, settings, folder), folder)

    def hear(self, name: str, news: News) -> bool:
        self.running[name] = news.done
        say_once(news.messages, self.said)
        if not (goes_on := self.search.hear(name, news)):
            del self.running[name]
            console.info(_outcome(self.search.trials[name], repeats=len(self.search.space.seeds) > 1))
            _write_table(self.search)
        ended = sum(trial.state != "running" for trial in self.search.trials.values())
        best = "".join(f", best validation MAE {mae:.2f}" for mae in [*self.search.scores().values()][:1])
        done = (ended + sum(self.running.values())) / (ended + self.search.left)
        self.show(done, f"{ended:,} ended, {len(self.running)} running{best}")
        return goes_on


def _describe(search: Search, data: Dataset, rows: dict[str, pd.DataFrame], seating: trials.Seating) -> None:
    space, count = search.space, console.plural
    how = "a grid" if space.base.tune.search == "grid" else "Optuna" + " and ASHA" * space.base.tune.asha
    repeats = f", each with {len(space.seeds)} seeds" * (len(space.seeds) > 1)
    images = data.count(rows["train"])
    console.info(f"Searching {', '.join(space.dimensions)} by {how}: {count(space.trials, 'combination')}{repeats}")
    console.info(f"  Training on {images}, and ranking on {count(rows['validation']['subject'].nunique(), 'subject')}")
    console.info(f"  {seating}{f'; resuming, with {search.left:,} to go' * bool(search.trials)}")


def _outcome(trial: Trial, repeats: bool) -> str:
    if trial.state == "finished":
        result = f"validation MAE {trial.validation_mae:.2f}"
    elif trial.state == "stopped":
        result = f"stopped at {trial.curve[-1]:.2f} after {console.plural(len(trial.curve), 'epoch')}"
    else:
        result = "diverged" if trial.state == "diverged" else f"failed: {trial.error}"
    return f"  Trial {trial.number}{f', seed {trial.seed}' * repeats}: {result}  ({sweep_page.words(trial.values)})"


def _write_table(search: Search) -> pd.DataFrame:
    table = trials_table([*search.trials.values()], len(search.space.seeds))
    storage.write(storage.join(search.run, "trials.csv"), frame_to_csv(table))
    return table


def _conclude(search: Search, data: Dataset, rows: dict[str, pd.DataFrame], folds: Sequence[Fold]) -> dict[str, Any]:
    table, winner, folder = _write_table(search), search.winner(), search.run
    if winner is None:
        cause = next(trial.error for trial in search.trials.values() if trial.error)
        raise UserError(f"No combination finished; see {storage.join(folder, 'trials.csv')}. For one: {cause}")
    if failed := sum(trial.state == "failed" for trial in search.trials.values()):
        console.info(f"{console.plural(failed, 'trial')} failed. The same command tries them again.")

    settings = search.space.settings(winner.values, winner.seed)
    model, own = storage.join(folder, "model"), storage.join(folder, "winner")
    training = Training(
        data, rows, plan_job(data, rows, settings, winner.folder(folder)), own, model, folds[0].fingerprint
    )
    if (last := runs.read(own)) and runs.differences(last.settings, settings):  # a larger sweep has a new winner
        for outdated in (storage.join(model, CARD), storage.join(folder, "folds"), own):
            storage.remove(outdated)
    others = [Training.plan(data, fold, settings, folder, "", None) for fold in folds[1:]]
    fitted = training if settings.model.members == 1 else None  # a trial trains one network
    tested, *repeated = (metrics or {} for metrics in fitting.complete([training, *others], folder, fitted))
    spread = [
        {"candidate": fold.candidate, "trains_on": fold.trains_on, "overlaps_choice": True, **metrics}
        for fold, metrics in zip(folds[1:], repeated, strict=True)
    ]

    choice = {"trial": winner.number, "values": winner.values, "validation_mae": search.scores()[winner.number]}
    summary = tested | {"winner": choice, "other_folds": spread}
    subjects = rows["validation"]["subject"].nunique()
    curves = {(trial.number, trial.seed): trial.curve for trial in search.trials.values()}
    sweep = sweep_page.Sweep(table, search.space.dimensions, curves, subjects, data.manifest)
    storage.write(storage.join(folder, "report.html"), sweep_page.render(sweep, summary).encode())
    records.write(storage.join(folder, "metrics.json"), summary)
    return summary

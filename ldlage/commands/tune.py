"""`ldlage tune`: searches on validation subjects, then calibrates the winner and tests it once."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ldlage import console
from ldlage.commands.train import finish, fit
from ldlage.config import LDL_KEYS, Overrides, Settings
from ldlage.console import plural
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.posthoc import Roles
from ldlage.io import records, storage
from ldlage.io.recipes import Recipes
from ldlage.models import user_code
from ldlage.reports import sweep_page
from ldlage.runtime import cluster, resources
from ldlage.runtime.tune import TrialResources, run_trials
from ldlage.splits.folds import Fold, plan_folds
from ldlage.training import run_folder
from ldlage.training.defaults import suited_to_data
from ldlage.training.plan import ModelPlan, recipes_for, require_code_used, train_spec
from ldlage.training.run_folder import SECTIONS, Run, RunOptions
from ldlage.tuning.search import Search
from ldlage.tuning.space import Space
from ldlage.tuning.sweep import SweepQueue, trial_task
from ldlage.tuning.tasks import Task, TrialConfig


@user_code.applied
def tune(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    code: storage.PathLike | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Runs or resumes a sweep, and saves its winner as RUN/model. Returns what it writes to metrics.json.

    With a `split`, it chooses inside the first candidate's S1. The other folds of `candidates` show the spread.
    """
    data, folder = Dataset.open(dataset), storage.to_url(run)
    folds = plan_folds(data, split, candidates, allow_leakage=False, folds=None)
    space = _without_unused(Space.of(recipes_for(config, data), overrides))
    rows = folds[0].rows(space.base.holdout)
    space = replace(
        space, base=suited_to_data(space.base, data.manifest.preprocessing.kind, len(rows["train"]), folder)
    )
    variants = space.extremes()
    if not variants or not space.trials:
        raise UserError("No combination in tune.space is valid.")
    require_code_used([train_spec(data, rows, settings, folder) for settings in variants])
    record = Run.of(
        "tune", space.base, folds[0].fingerprint, RunOptions(split=storage.to_url(split) if split else None)
    )
    record.check(folder)

    with cluster.session(address, reads=[data.url], writes=[folder]) as paths:
        capacity = resources.request(resources.Demand.to_train(space.base.train), paths)
        with record.hold(folder):
            search = Search(space, folder)
            if search.left:
                each = TrialResources.of(
                    capacity, variants, space.trials * len(space.seeds), data.size_of(rows["train"])
                )
                _describe(search, data, rows, each)
                with console.progress("Tuning") as show:
                    make_task = user_code.carrying(functools.partial(_trial_task, space.base, folder))
                    run_trials(SweepQueue(search, show), make_task, each, data, [rows], folder)
            table = search.write_table()
            summary = _finish_winner(search, data, folds, capacity)

            curves = {(trial.number, trial.seed): trial.curve for trial in search.trials.values()}
            sweep = sweep_page.Sweep(
                table, space.dimensions, curves, rows["validation"]["subject"].nunique(), data.manifest
            )
            storage.write(storage.join(folder, "report.html"), sweep_page.render(sweep, summary).encode())
            records.write(storage.join(folder, "metrics.json"), summary)
    return summary


def _trial_task(base: Settings, run: str, config: TrialConfig) -> Task:
    return user_code.carrying(trial_task(base, run, config))


def _without_unused(space: Space) -> Space:
    """Takes the settings of `ldl` out of a sweep in which no trial has that loss."""
    listed = space.base.tune.space or {}
    unused = [key for key in listed if key in LDL_KEYS]
    if not unused or "ldl" in listed.get("loss.name", [space.base.loss.name]):
        return space
    reason = f"only loss.name=ldl has a use for {', '.join(unused)}"
    if not (dimensions := {key: each for key, each in space.dimensions.items() if key not in unused}):
        raise UserError(f"There is nothing to search: {reason}.")
    console.info(f"Searching fewer settings: {reason}.")
    base = space.base.changed({"tune.space": {key: spec for key, spec in listed.items() if key not in unused}})
    return replace(space, base=base, dimensions=dimensions)


def _finish_winner(
    search: Search, data: Dataset, folds: Sequence[Fold], capacity: resources.Capacity
) -> dict[str, Any]:
    """Saves and tests the winner, and trains its settings on any other folds."""
    winner, folder = search.winner(), search.run
    if winner is None:
        cause = next(trial.error for trial in search.trials.values() if trial.error)
        raise UserError(f"No combination finished; see {storage.join(folder, 'trials.csv')}. For one: {cause}")
    if failed := sum(trial.state == "failed" for trial in search.trials.values()):
        console.info(f"{plural(failed, 'trial')} failed. The same command tries them again.")

    settings, rows = search.space.settings(winner.values, winner.seed), folds[0].rows(search.space.base.holdout)
    model, own = storage.join(folder, "model"), storage.join(folder, "winner")
    if (last := run_folder.read(own)) and run_folder.differences(last.settings, settings.flat(SECTIONS)):
        store.set_aside(model)  # a larger sweep has a new winner
        for outdated in (storage.join(folder, "folds"), own):
            storage.remove(outdated)
    first = ModelPlan(data, folds[0], rows, train_spec(data, rows, settings, winner.folder(folder)), own, model)
    others = [ModelPlan.of(data, fold, settings, folder) for fold in folds[1:]]
    Run.of("train", settings, first.fingerprint).write(own)
    fit([first, *others] if settings.model.members > 1 else others, folder, capacity)  # a trial trains one network
    tested, *repeated = (finish(plan, capacity) or {} for plan in (first, *others))

    spread = [
        {"candidate": fold.candidate, "trains_on": fold.trains_on, "overlaps_choice": True, **metrics}
        for fold, metrics in zip(folds[1:], repeated, strict=True)
    ]
    choice = {"trial": winner.number, "values": winner.values, "validation_mae": search.scores()[winner.number]}
    return tested | {"winner": choice, "other_folds": spread}


def _describe(search: Search, data: Dataset, rows: Roles, each: TrialResources) -> None:
    space = search.space
    how = "a grid" if space.base.tune.search == "grid" else "Optuna and ASHA" if space.base.tune.asha else "Optuna"
    repeats = f", each with {len(space.seeds)} seeds" if len(space.seeds) > 1 else ""
    ranking = plural(rows["validation"]["subject"].nunique(), "subject")
    console.info(f"Searching {', '.join(space.dimensions)} by {how}: {plural(space.trials, 'combination')}{repeats}")
    console.info(f"  Training on {data.count(rows['train'])}, and ranking on {ranking}")
    console.info(f"  {each}{f'; resuming, with {search.left:,} to go' if search.trials else ''}")

"""`ldlage train`: trains, calibrates and tests one model, or one for each fold."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ldlage import console
from ldlage.commands.evaluate import evaluate_new_model
from ldlage.config import Overrides
from ldlage.console import plural
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.io import records, storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.models import user_code
from ldlage.reports.pages import fill
from ldlage.runtime import cluster, resources, tracking
from ldlage.runtime import train as ray_train
from ldlage.runtime.tune import TrialResources, run_tasks
from ldlage.splits.folds import combine_metrics, plan_folds
from ldlage.training.defaults import suited_to_data
from ldlage.training.finetune import ParentModel
from ldlage.training.monitor import monitor, to_tensorboard
from ldlage.training.plan import ModelPlan, recipes_for, require_code_used
from ldlage.training.run_folder import SECTIONS, Run, RunOptions
from ldlage.tuning.tasks import Task, TrainTask, TrialResult


@user_code.applied
def train(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    split: storage.PathLike | None = None,
    candidates: int = 1,
    allow_leakage: bool = False,
    folds: int | None = None,
    start_from: storage.PathLike | None = None,
    other_people: bool = False,
    code: storage.PathLike | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any] | None:
    """Trains a model into RUN/model, or resumes doing so. Returns its test metrics, if there are test subjects.

    With a `split`, it trains on S1 and on S2 of its first `candidates`; with `folds`, it cross-validates by subject.
    Either way it returns the mean over the folds. `start_from` names a model to fine-tune, and `code` the file that
    holds a network or a loss such as `mine:tiny`.
    """
    data, folder = Dataset.open(dataset), storage.to_url(run)
    parent = ParentModel.open(start_from, data, other_people) if start_from else None
    first = ["fine-tune"] if parent and not parent.is_from_timm else []
    settings = load_settings([*first, *recipes_for(config, data)], overrides, SECTIONS)
    settings = parent.apply(settings) if parent else settings
    planned = plan_folds(data, split, candidates, allow_leakage, folds)
    settings = suited_to_data(
        settings, data.manifest.preprocessing.kind, len(planned[0].rows(settings.holdout)["train"]), folder
    )
    plans = [ModelPlan.of(data, fold, settings, folder, parent) for fold in planned]
    plans[0] = replace(plans[0], model=storage.join(folder, "model"))
    if not (parent and parent.card.architecture.code):
        require_code_used([plans[0].spec])
    options = RunOptions(
        split=storage.to_url(split) if split else None,
        allow_leakage=allow_leakage,
        folds=folds,
        start_from=parent.url if parent else None,
        other_people=other_people,
    )
    record = Run.of("train", settings, plans[0].fingerprint, options)
    record.check(folder)

    with ExitStack() as stack:
        capacity = None
        if not all(plan.has_model() for plan in plans):
            reads = [data.url, parent.url] if parent else [data.url]
            paths = stack.enter_context(cluster.session(address, reads, writes=[folder]))
            capacity = resources.request(resources.Demand.to_train(settings.train), paths)
        stack.enter_context(record.hold(folder))
        if capacity:
            fit(plans, folder, capacity)
        tested = [finish(plan, capacity) for plan in plans]

        if len(tested) == 1:
            return tested[0]
        metrics = combine_metrics([(fold, each or {}) for fold, each in zip(planned, tested, strict=True)])
        page = fill("protocol.html", {}, m=metrics, layout=data.manifest.layout, by_subsets=split is not None)
        storage.write(storage.join(folder, "report.html"), page.encode())
        records.write(storage.join(folder, "metrics.json"), metrics)
    return metrics


def fit(plans: Sequence[ModelPlan], run: str, capacity: resources.Capacity) -> None:
    """Trains the networks of each plan that has no model yet: one on Ray Train, or several as Ray Tune trials."""
    if not (plans := [plan for plan in plans if not plan.has_model()]):
        return
    for plan in plans:
        if plan.folder != run:
            (record := Run.of("train", plan.settings, plan.fingerprint)).check(plan.folder)
            record.write(plan.folder)
    first, workers = plans[0], plans[0].settings.train.workers
    _describe(first, len(plans))
    members = [(fold, spec) for fold, plan in enumerate(plans) for spec in plan.members()]

    if len(members) == 1:
        device = "a GPU" if capacity.on_gpu else plural(capacity.cpus_each(workers), "CPU")
        console.info(f"  {plural(workers, 'worker')}, with {device}{' each' if workers > 1 else ''}")
        spec, store = members[0][1], first.settings.report.mlflow
        with tracking.callbacks(store, run), monitor(first.folder, first.settings.train.epochs) as show:
            for events in ray_train.fit(spec, first.data, first.rows, first.folder, capacity):
                show(events)
        if store:
            result = TrialResult("finished", curve=spec.final_checkpoint().progress.curve)
            tracking.log_training(store, run, spec.settings.flat(["model", "loss", "train"]), result)
        return

    tasks: dict[str, Task] = {}
    for fold, spec in members:
        folder = spec.checkpoints.folder.removesuffix("/checkpoints")
        tasks[folder.removeprefix(f"{run}/")] = TrainTask(spec, folder, fold)
    each = TrialResources.of(capacity, [first.settings], len(tasks), first.data.size_of(first.rows["train"]))
    console.info(f"  {len(tasks)} networks: {each}")
    if failed := run_tasks("Training", tasks, each, first.data, [plan.rows for plan in plans], run):
        raise UserError("\n".join(f"In {storage.join(run, name)}: {result.error}" for name, result in failed.items()))
    for plan in plans:
        to_tensorboard(plan.folder, plan.members()[0].final_checkpoint().progress.history)


def finish(plan: ModelPlan, capacity: resources.Capacity | None) -> dict[str, Any] | None:
    """Saves a trained plan's model, unless it is there, and tests it, on the kind of device that trained it."""

    def save_and_test() -> dict[str, Any] | None:
        if not plan.has_model():
            plan.save_model([spec.final_checkpoint() for spec in plan.members()])
        report, leakage = plan.settings.report, plan.fold.leakage
        return evaluate_new_model(plan.model, plan.device, plan.data, plan.rows["test"], plan.folder, report, leakage)

    return capacity.run(save_and_test) if capacity and not plan.has_model() else save_and_test()


def _describe(plan: ModelPlan, folds: int) -> None:
    settings, rows = plan.settings, plan.rows
    what = f"Fine-tuning {plan.parent.card.id}" if plan.parent else f"Training {settings.model.name}"
    what += "" if settings.loss.name == "ldl" else f" with {settings.loss.name}"
    length = f"{plural(settings.train.epochs, 'epoch')}, in batches of {plan.spec.batch_plan.batch_size}"
    console.info(f"{what} on {plan.data.count(rows['train'])} for {length}")
    roles = [role for role in ("validation", "calibration") if len(rows[role])]
    held = " and ".join(f"{rows[role]['subject'].nunique():,} for {role}" for role in roles) or "none"
    console.info(f"  Subjects held out: {held}{f'; likewise in each of {folds} folds' if folds > 1 else ''}")

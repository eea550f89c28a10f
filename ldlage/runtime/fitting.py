"""Takes planned trainings to their models: one network on Ray Train, and folds or members side by side as trials."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ldlage import console
from ldlage.console import plural
from ldlage.errors import UserError
from ldlage.runtime import cluster, nodes, trials, workers
from ldlage.runtime.capacity import Capacity
from ldlage.runtime.tasks import Fit, Task
from ldlage.training import run as runs
from ldlage.training.monitor import monitor, to_tensorboard
from ldlage.training.training import Training


@contextmanager
def session_for(trainings: Sequence[Training], address: str | None) -> Iterator[None]:
    """Ray, unless every model is there already."""
    if all(training.has_model() for training in trainings):
        yield
        return
    first = trainings[0]
    reads = [each.url for each in (first.data, first.origin) if each]
    with cluster.session(address, reads, writes=[first.folder]):
        Capacity.of(first.job.settings.train)
        yield


def complete(trainings: Sequence[Training], run: str, fitted: Training | None = None) -> list[dict[str, Any] | None]:
    """Fits and saves those that have no model yet, and tests them all. Within `session_for`, with `run` held.

    One may be `fitted` already, as a sweep's winner is.
    """
    left = [training for training in trainings if not training.has_model()]
    for training in left:
        runs.begin(training.folder, training.job.settings, training.fingerprint)
    if unfit := [training for training in left if training is not fitted]:
        _describe(unfit[0], folds=len(unfit))
        if len(unfit) == 1 and unfit[0].job.settings.model.members == 1:
            _alone(unfit[0])
        else:
            _side_by_side(unfit, run)
    return [training.test() if training.has_model() else _finish(training) for training in trainings]


def _finish(training: Training) -> dict[str, Any] | None:
    """Calibrating and testing a large network wants the hardware that trained it."""
    capacity = Capacity.of(training.job.settings.train.model_copy(update={"workers": 1}))  # nodes may have been lost
    return nodes.run_where(capacity.unit, capacity.cpus_each(1), training.finish)


def _alone(training: Training) -> None:
    (job,) = training.members()
    capacity, number = Capacity.of(job.settings.train).await_workers(), job.plan.workers
    device = "a GPU" if capacity.on_gpu else plural(capacity.cpus_each(number), "CPU")
    console.info(f"  {plural(number, 'worker')}, with {device}{' each' * (number > 1)}")
    with monitor(training.folder, job.settings.train.epochs) as show:
        for events in workers.fit(job, capacity, training.data, training.rows, training.folder):
            show(events)


def _side_by_side(trainings: Sequence[Training], run: str) -> None:
    tasks: dict[str, Task] = {}
    for fold, training in enumerate(trainings):
        for job in training.members():
            folder = job.checkpoints.folder.rpartition("/")[0]
            tasks[folder] = Fit(job, folder, fold)
    first = trainings[0]
    seating = trials.Seating.of([first.job.settings], len(tasks), first.data.size_of(first.rows["train"]))
    console.info(f"  {len(tasks)} networks: {seating}")
    if failed := trials.run_all("Training", tasks, seating, first.data, [each.rows for each in trainings], run):
        raise UserError("\n".join(f"In {folder}: {news.error}" for folder, news in failed.items()))
    for training in trainings:
        to_tensorboard(training.folder, training.members()[0].final_checkpoint().progress.history)


def _describe(training: Training, folds: int) -> None:
    settings, plan, rows, origin = training.job.settings, training.job.plan, training.rows, training.origin
    images = training.data.count(rows["train"])
    what = f"Fine-tuning {origin.card.id}" if origin else f"Training {settings.model.name}"
    console.info(f"{what} on {images} for {plural(settings.train.epochs, 'epoch')}, in batches of {plan.batch_size}")
    roles = [role for role in ("validation", "calibration") if len(rows[role])]
    held = " and ".join(f"{rows[role]['subject'].nunique():,} for {role}" for role in roles)
    console.info(f"  Subjects held out: {held or 'none'}{f'; likewise in each of {folds} folds' * (folds > 1)}")

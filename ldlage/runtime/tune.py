"""Runs a queue of tasks as Ray Tune trials, in actors that are used again."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
from ray import tune
from ray.tune.search import Searcher

from ldlage import console
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError, first_line
from ldlage.inference.posthoc import Roles
from ldlage.models import backbones, user_code
from ldlage.runtime import cluster, streams, tracking
from ldlage.runtime.paths import SharedPaths
from ldlage.runtime.resources import Bundle, Capacity
from ldlage.training.dataloader import max_image_bytes
from ldlage.training.trainer import NO_MEMORY, Diverged
from ldlage.tuning.streams import LaneQueue
from ldlage.tuning.tasks import Task, TaskList, TrialConfig, TrialContext, TrialQueue, TrialResult

MAX_FAILURES = 2  # a trial whose actor was lost starts again from its last checkpoint
COMPACT_PER_GPU = 4  # its step is too short to keep a GPU busy
MIN_PENDING = 8  # trials that wait for an autoscaler; Optuna draws as many at random anyway


@dataclass(frozen=True)
class TrialResources:
    """What each trial gets, and how many may run at once."""

    capacity: Capacity
    bundle: Bundle  # of each of a trial's workers
    workers: int
    nested: bool  # whether each trial trains through Ray Train
    max_parallel: int
    mlflow: str | None = None  # where the trials are logged
    streams: int | None = None  # trials in the one process of each device

    @classmethod
    def of(cls, capacity: Capacity, variants: Sequence[Settings], trials: int, image_bytes: int) -> Self:
        train, search = variants[0].train, variants[0].tune
        nested = train.workers > 1 or image_bytes > max_image_bytes(train, capacity.memory_each(1))
        max_parallel, per_unit = min(trials, search.parallel or trials), 1
        if search.streams:
            _require_streams_suit(variants, nested)
            lanes = min(max_parallel, search.streams * capacity.units)
            return cls(capacity, {capacity.unit: 1}, 1, False, lanes, variants[0].report.mlflow, search.streams)
        if capacity.on_gpu and not nested:
            usual = COMPACT_PER_GPU if all(each.model.name == "compact" for each in variants) else 1
            per_unit = min(search.per_gpu or usual, -(-trials // capacity.units))
        cpus = capacity.cpus_each(min(max_parallel * train.workers, capacity.units)) / per_unit
        bundle = {"CPU": int(cpus) or int(100 * cpus) / 100, "GPU": 100 // per_unit / 100 if capacity.on_gpu else 0}
        bundle = {name: n for name, n in bundle.items() if n}
        return cls(capacity, bundle, train.workers, nested, max_parallel, variants[0].report.mlflow)

    @property
    def threads(self) -> int:
        return max(1, int(self.bundle.get("CPU", 1)))

    def fitting_now(self) -> int:
        return min(self.max_parallel, max(1, self.capacity.room_for(self.bundle) // self.workers) * (self.streams or 1))

    def limit(self) -> int:
        """How many trials may have begun. Those that do not fit yet are the demand that brings up more nodes.

        Each is chosen without the results that come in while it waits, so once the cluster is full only one does.
        """
        fitting = self.fitting_now()
        if self.streams or not self.capacity.autoscales:
            return fitting
        return fitting + (1 if self.capacity.is_saturated() else max(MIN_PENDING, fitting))

    def __str__(self) -> str:
        if self.streams:
            return f"{self.max_parallel} at once, up to {self.streams} in the one process of each {self.capacity.unit}"
        if self.nested:
            each = f"{console.plural(self.workers, 'Ray Train worker')} on {self.capacity.unit}s"
        else:
            each = f"{self.bundle['GPU']:g} of a GPU" if self.capacity.on_gpu else console.plural(self.threads, "CPU")
        more = ", and more as nodes come" if self.capacity.autoscales and self.fitting_now() < self.max_parallel else ""
        return f"{self.fitting_now()} at once{more}, each with {each}"


def _require_streams_suit(variants: Sequence[Settings], nested: bool) -> None:
    """Threads share torch's random numbers, so a network that draws them, as dropout does, would not repeat."""
    names = [name for each in variants for name in (each.model.name, each.loss.name)]
    if nested or any(user_code.is_own(name) or name.startswith(backbones.PREFIX) for name in names):
        raise UserError(
            "tune.streams is for ldlage's own networks and losses, with one worker and images that fit in memory. "
            "Use tune.per_gpu."
        )


def run_trials(
    queue: TrialQueue,
    make_task: Callable[[TrialConfig], Task],
    resources: TrialResources,
    data: Dataset,
    folds: Sequence[Roles],
    folder: str,
) -> None:
    """Runs trials until the queue is empty and all have ended. An actor makes its task from the trial's flat config."""
    capacity, nested = resources.capacity, resources.nested
    capacity.wait_until_free([resources.bundle] * resources.workers)
    context = TrialContext(data, folds, torch.device("cuda" if capacity.on_gpu and not nested else "cpu"))
    if nested:
        from ldlage.runtime import train  # Ray Train takes seconds to import, and most trials do without

        context.fit_distributed = functools.partial(train.fit, capacity=capacity, trials=resources.fitting_now())
    else:
        context.preload()
    with ExitStack() as stack:
        if resources.streams:
            devices = -(-resources.max_parallel // resources.streams)
            make_task = stack.enter_context(streams.in_lanes(make_task, context, capacity, devices))
            queue, context = LaneQueue(queue), TrialContext(data, [], torch.device("cpu"))
        shared = {"context": context, "make_task": make_task, "paths": capacity.paths, "threads": resources.threads}
        # Such a trial's actor only waits, beside the driver. It takes a little memory, since it must take something.
        waits = nested or resources.streams
        bundle = {"memory": 2**20, "node:__internal_head__": 0.001} if waits else resources.bundle
        actor = tune.with_resources(tune.with_parameters(TrialActor, **shared), tune.PlacementGroupFactory([bundle]))
        del context, shared  # the images are in Ray's object store now
        _tune(actor, queue, resources, folder)


def _tune(actor: Any, queue: TrialQueue, resources: TrialResources, folder: str) -> None:
    searcher = _QueueSearcher(queue, resources.limit)
    logging = tracking.callbacks(resources.mlflow, folder)
    with logging as callbacks, cluster.run_storage(folder) as where, cluster.quiet_tune():
        tune.Tuner(
            actor,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                max_concurrent_trials=resources.max_parallel,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                **where,
                verbose=0,
                callbacks=callbacks,
                stop=_QueueStopper(searcher.report),
                failure_config=tune.FailureConfig(max_failures=MAX_FAILURES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def run_tasks(
    title: str,
    tasks: dict[str, Task],
    resources: TrialResources,
    data: Dataset,
    folds: Sequence[Roles],
    folder: str,
    configs: dict[str, TrialConfig] | None = None,
) -> dict[str, TrialResult]:
    """Runs named tasks with a progress line, and returns the last result of each that did not finish."""
    with console.progress(title) as show:
        queue = TaskList([*tasks], show, configs or {})
        run_trials(queue, lambda config: tasks[config["name"]], resources, data, folds, folder)
    return {name: result for name, result in queue.latest.items() if result.state != "finished"}


class TrialActor(tune.Trainable):
    """A class, not a function: Tune then waits for `cleanup`, in which a stopped trial's Ray Train workers end."""

    _crash: Exception | None = None  # once its message has gone to the driver

    def setup(self, config: TrialConfig, **shared: Any) -> None:
        torch.set_num_threads(shared["threads"])
        self._shared, self._results = shared, self._run(config, **shared)

    def reset_config(self, new_config: TrialConfig) -> bool:
        self._results.close()
        self._results, self._crash = self._run(new_config, **self._shared), None
        return True

    @staticmethod
    def _run(config: TrialConfig, context: TrialContext, make_task: Any, paths: SharedPaths, threads: int) -> Any:
        paths.check()
        yield from make_task(config)(context)

    def step(self) -> dict[str, Any]:
        if self._crash:
            raise self._crash
        began = time.monotonic()
        try:
            result = next(self._results)
        except (UserError, torch.OutOfMemoryError) as error:  # it would end the same way again
            cause = str(error) if isinstance(error, UserError) else NO_MEMORY
            result = TrialResult("diverged" if isinstance(error, Diverged) else "failed", error=cause)
        except Exception as error:  # Tune gets it at the next step, and tries again in a new process
            result, self._crash = TrialResult(error=first_line(error)), error
        return dataclasses.asdict(result) | {"seconds": time.monotonic() - began}

    def cleanup(self) -> None:
        self._results.close()


class _NotPickled:
    """Tune pickles its searcher and stopper, to restore an experiment. Ours resume from the trials' own records."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _QueueSearcher(_NotPickled, Searcher):
    def __init__(self, queue: TrialQueue, limit: Callable[[], int]) -> None:
        super().__init__()
        self._queue = queue
        self._limit_at = functools.lru_cache(maxsize=1)(lambda second: limit())  # Tune asks many times a second
        self._running: dict[str, str] = {}  # names, by Tune's IDs
        self._errors: dict[str, str | None] = {}  # of each one's latest result

    def suggest(self, trial_id: str) -> Any:
        if len(self._running) < self._limit_at(int(time.monotonic())) and (config := self._queue.suggest()):
            self._running[trial_id] = config["name"]
            return config
        return None if self._running else Searcher.FINISHED

    def report(self, trial_id: str, result: TrialResult) -> bool:
        self._errors[trial_id] = result.error
        if not (goes_on := self._queue.on_result(self._running[trial_id], result)):
            del self._running[trial_id]
        return goes_on

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if trial_id in self._running:
            cause = f"Its process failed {MAX_FAILURES + 1} times; see Ray's logs. {self._errors.get(trial_id) or ''}"
            self.report(trial_id, TrialResult("failed", error=cause.strip()))

    def save(self, checkpoint_path: str) -> None:
        pass


class _QueueStopper(_NotPickled, tune.Stopper):
    def __init__(self, report: Callable[[str, TrialResult], bool]) -> None:
        self._report = report

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not self._report(trial_id, TrialResult.from_tune(result))

    def stop_all(self) -> bool:
        return False

"""Hands tasks to Ray Tune, in actors that are used again."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from ray import tune
from ray.tune.search import Searcher

from ldlage import console
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.runtime import cluster
from ldlage.runtime.capacity import Capacity
from ldlage.runtime.tasks import Bench, News, Rows, Task, say_once
from ldlage.training.loop import NO_MEMORY, Diverged

RESTARTS = 2  # of a trial whose actor was lost, from its last checkpoint
COMPACT_PER_GPU = 4  # its step is too short to keep a GPU busy


class Queue(Protocol):
    def next(self) -> tuple[str, Task] | None:
        """A task and its name, if one can start now."""

    def hear(self, name: str, news: News) -> bool:
        """Whether the task goes on."""


@dataclass(frozen=True)
class Seating:
    """How many trials run at once, and with what."""

    capacity: Capacity
    at_once: int
    threads: int
    resources: dict[str, float]  # of a trial's own actor
    nested: bool  # whether each trial trains through Ray Train

    @classmethod
    def of(cls, variants: Sequence[Settings], trials: int, image_bytes: int) -> "Seating":
        settings = variants[0]
        capacity, workers = Capacity.of(settings.train).await_workers(), settings.train.workers
        nested = workers > 1 or image_bytes > capacity.image_bytes_each(1)
        small = all(each.model.name == "compact" for each in variants)
        per_unit = settings.tune.per_gpu or (COMPACT_PER_GPU if small else 1) if capacity.on_gpu and not nested else 1
        per_unit = min(per_unit, -(-trials // capacity.units))
        at_once = min(trials, settings.tune.parallel or trials, capacity.units * per_unit // workers)
        cpus = capacity.cpus_each(at_once * workers) / per_unit
        resources = {"CPU": int(100 * cpus) / 100, "GPU": 100 // per_unit / 100 * capacity.on_gpu}
        if resources["CPU"] > 1:  # Ray takes fractions only under 1
            resources["CPU"] = int(cpus)
        # A nested trial's actor only waits. It takes a little memory, since Tune wants it to take something.
        return cls(capacity, at_once, max(1, int(cpus)), {"memory": 2**20} if nested else resources, nested)

    def __str__(self) -> str:
        workers = self.capacity.settings.workers
        if self.nested:
            each = f"{console.plural(workers, 'Ray Train worker')} on {self.capacity.unit}s"
        else:
            each = (
                f"{self.resources['GPU']:g} of a GPU" if self.capacity.on_gpu else console.plural(self.threads, "CPU")
            )
        return f"{self.at_once} at once, each with {each}"


def run(queue: Queue, seating: Seating, data: Dataset, folds: Sequence[Rows], folder: str) -> None:
    """Until the queue is empty and every task has ended."""
    bench = Bench(data, folds, seating.capacity, seating.at_once, seating.nested)
    bench.share_images()
    actor = tune.with_resources(tune.with_parameters(Actor, bench=bench, threads=seating.threads), _request(seating))
    del bench
    relay = _Relay(queue)
    with cluster.scratch(folder) as where, cluster.quiet_tune():
        tune.Tuner(
            actor,
            tune_config=tune.TuneConfig(
                search_alg=relay, num_samples=-1, reuse_actors=True, max_concurrent_trials=seating.at_once
            ),
            run_config=tune.RunConfig(
                **where,
                verbose=0,
                stop=_Stopper(relay.hear),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def run_all(
    title: str, tasks: dict[str, Task], seating: Seating, data: Dataset, folds: Sequence[Rows], folder: str
) -> dict[str, News]:
    """With a progress line. Returns the last news of each task that did not finish."""
    with console.progress(title) as show:
        run(queue := _List(dict(tasks), show), seating, data, folds, folder)
    return {name: news for name, news in queue.last.items() if news.state != "finished"}


@dataclass
class _List:
    waiting: dict[str, Task]
    show: Callable[[float, str], None]
    last: dict[str, News] = field(default_factory=dict)
    said: set[str] = field(default_factory=set)

    def next(self) -> tuple[str, Task] | None:
        for name in self.waiting:
            self.last[name] = News()
            return name, self.waiting.pop(name)
        return None

    def hear(self, name: str, news: News) -> bool:
        say_once(news.messages, self.said)
        self.last[name], total = news, len(self.last) + len(self.waiting)
        running = [each.done for each in self.last.values() if each.state == "running"]
        ended = len(self.last) - len(running)
        self.show((ended + sum(running)) / total, f"{ended} of {total} ended")
        return news.state == "running"


def _request(seating: Seating) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{name: amount for name, amount in seating.resources.items() if amount}])


class Actor(tune.Trainable):
    """A class, not a function: Tune then waits for `cleanup`, in which a stopped trial's Ray Train workers end."""

    def setup(self, config: dict[str, Any], bench: Bench | None = None, threads: int = 1) -> None:
        assert bench
        torch.set_num_threads(threads)
        self._bench, self._news = bench, config["task"](bench)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._news.close()
        self._news = new_config["task"](self._bench)
        return True

    def step(self) -> dict[str, Any]:
        began = time.monotonic()
        try:
            news = next(self._news)
        except (UserError, torch.OutOfMemoryError) as error:  # it would end the same way again
            cause = str(error) if isinstance(error, UserError) else NO_MEMORY
            news = News("diverged" if isinstance(error, Diverged) else "failed", error=cause)
        news.seconds = time.monotonic() - began
        return {"news": news}

    def cleanup(self) -> None:
        self._news.close()


class _InDriverOnly:
    """Tune pickles its searcher and stopper, to restore an experiment. Ours resume from the trials' own records."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Relay(_InDriverOnly, Searcher):
    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue = queue
        self._running: dict[str, str] = {}  # names, by Tune's IDs

    def suggest(self, trial_id: str) -> Any:
        if found := self._queue.next():
            self._running[trial_id], task = found
            return {"task": task}
        return None if self._running else Searcher.FINISHED

    def hear(self, trial_id: str, news: News) -> bool:
        if not (goes_on := self._queue.hear(self._running[trial_id], news)):
            del self._running[trial_id]
        return goes_on

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if trial_id in self._running:
            self.hear(trial_id, News("failed", error=f"Its process failed {RESTARTS + 1} times; see Ray's logs."))

    def save(self, checkpoint_path: str) -> None:
        pass


class _Stopper(_InDriverOnly, tune.Stopper):
    def __init__(self, hear: Callable[[str, News], bool]) -> None:
        self._hear = hear

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not self._hear(trial_id, result["news"])

    def stop_all(self) -> bool:
        return False

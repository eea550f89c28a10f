"""Runs the training loop on Ray Train's workers."""

import dataclasses
import math
import pickle
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import pandas as pd
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import get_device
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.torch.torch_trainer import TorchTrainer

from ldlage import console
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.inference.posthoc import Roles
from ldlage.runtime import cluster, compat, environment
from ldlage.runtime.data import map_on_this_node, settle_on_this_node
from ldlage.runtime.events import EventQueue
from ldlage.runtime.paths import SharedPaths, this_node
from ldlage.runtime.resources import Capacity
from ldlage.training.dataloader import BatchPlan, max_image_bytes, open_shard
from ldlage.training.samples import LOCATION, READ_COLUMNS, read_samples
from ldlage.training.stream import ShardStream
from ldlage.training.trainer import NO_MEMORY, Event, Trainer, TrainSpec

MAX_FAILURES = 3  # after a lost worker, the workers start again from the last checkpoint
REPORT_SECONDS = 5  # between calls of `ray.train.report`, which blocks if Train has not yet taken the last
RESIZE_SECONDS = 20  # between looks for room to grow back into


def fit(
    spec: TrainSpec, data: Dataset, rows: Roles, folder: str, capacity: Capacity, trials: int = 0
) -> Generator[list[Event], None, None]:
    """Trains on rows["train"], and yields what has happened twice a second. Closing the generator stops the workers.

    In a sweep, `trials` such fits share the cluster, and each waits its turn for as long as that takes.
    """
    settings, sharing = spec.settings.train, spec.settings.train.workers * max(1, trials)
    bundle = {"CPU": capacity.cpus_each(sharing), **({"GPU": 1} if capacity.on_gpu else {})}
    elastic = not trials and (capacity.autoscales or len(capacity.nodes) > 1)
    fewest = (
        min(settings.workers, settings.min_workers or math.ceil(settings.workers / 2)) if elastic else settings.workers
    )
    if capacity.autoscales:
        settle_on_this_node()
    if not trials:
        capacity.wait_until_free([{name: n for name, n in bundle.items() if n}] * settings.workers)

    queue = ray.remote(num_cpus=0, label_selector=this_node())(EventQueue).remote()
    max_bytes = max_image_bytes(settings, capacity.memory_each(sharing))
    training, validation = rows["train"].filter(READ_COLUMNS), rows["validation"][LOCATION]
    worker = TrainWorker(spec, data, training, validation, bundle["CPU"], max_bytes, capacity.paths, queue)
    tracking = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "1"} if compat.has_dashboard() else {}  # for its Train page
    # TorchTrainer sets up devices and a process group. Without either, its controller would import torch for nothing.
    kind: Any = TorchTrainer if capacity.on_gpu or settings.workers > 1 else DataParallelTrainer
    with cluster.run_storage(folder) as where, environment.variables(tracking):
        trainer = kind(
            lambda: worker.run(),
            train_loop_config=spec.settings.flat(("model", "loss", "train")),
            scaling_config=ScalingConfig(
                num_workers=(fewest, settings.workers) if fewest < settings.workers else fewest,
                use_gpu=capacity.on_gpu,
                resources_per_worker={"CPU": bundle["CPU"]},
                elastic_resize_monitor_interval_s=RESIZE_SECONDS,
            ),
            run_config=RunConfig(
                **where,
                failure_config=FailureConfig(max_failures=MAX_FAILURES),
                worker_runtime_env={"env_vars": environment.torch_variables()},
            ),
        )
        compat.drop_idle_actors(trainer)
        compat.cancel_last_request(trainer, folder)
        counted = compat.recount_nodes()
        if fewest < settings.workers:
            ray.get(counted)

        def wait_for_nodes() -> None:
            """Waits within a limit after too many nodes are lost. Train itself would wait for ever, in silence."""
            if not trials and capacity.units < fewest:
                what = f"{console.plural(fewest, capacity.unit)} to go on with"
                capacity.wait_for(lambda: capacity.units >= fewest, what)

        yield from _fit_and_relay(trainer, queue, wait_for_nodes)


@dataclass
class TrainWorker:
    """What runs on each rank. It finds its own rows, since Train's sharding drops some and is not repeatable."""

    spec: TrainSpec
    data: Dataset
    training: pd.DataFrame
    validation: pd.DataFrame
    threads: int
    max_image_bytes: float
    paths: SharedPaths
    queue: Any  # an EventQueue actor
    closed: bool = False
    last_put: ray.ObjectRef | None = None

    def run(self) -> None:
        context = ray.train.get_context()
        torch.set_num_threads(max(1, self.threads))
        try:
            if not ray.get(self.queue.is_closed.remote()):
                self.paths.check()
                self._train(context.get_world_rank(), context.get_world_size())
        except (UserError, torch.OutOfMemoryError) as error:
            # A restart would end the same way. But other ranks may be waiting for this one, and only a failure makes
            # Train stop them; those that it then starts find the queue closed.
            refusal = error if isinstance(error, UserError) else UserError(NO_MEMORY)
            ray.get(self.queue.close.remote(pickle.dumps(refusal)))
            if context.get_world_size() > 1:
                raise

    def _train(self, rank: int, world_size: int) -> None:
        wanted, device = self.spec.batch_plan, get_device()
        plan = BatchPlan.of(wanted.images, wanted.batch_size, world_size)
        trainer = Trainer(dataclasses.replace(self.spec, batch_plan=plan), rank, device, self._notify)
        if world_size != wanted.workers:
            trainer.notify(f"Training on {world_size} of {wanted.workers} workers, until the cluster has more")
        own = self.training[plan.first_image(rank) : plan.first_image(rank + 1)]
        shard = open_shard(self.data, own, self.max_image_bytes, map_on_this_node)
        if isinstance(shard, ShardStream):
            trainer.notify(f"Streaming the images: a worker may hold {self.max_image_bytes / 1e9:.2g} GB of them")
        validates = rank == 0 and len(self.validation)
        validation = read_samples(self.data, self.validation, map_on_this_node) if validates else None

        progress, report_at = trainer.state.progress, 0.0
        for _ in trainer.iterate(shard, validation):
            at_epoch_end = progress.step % plan.steps == 0
            due = progress.step == trainer.steps or (at_epoch_end and time.monotonic() > report_at)
            orders = torch.tensor([int(self.closed), int(due)], device=device)
            if world_size > 1:  # all ranks must stop, and report, together
                dist.broadcast(orders, src=0)
            stop, report = orders.tolist()
            if stop:
                return
            if report:
                ray.train.report(progress.history[-1].model_dump(exclude_none=True) | {"step": progress.step})
                report_at = time.monotonic() + REPORT_SECONDS

    def _notify(self, event: Event) -> None:
        """Sends an event without waiting. It fails once the queue is gone, as after Ctrl-C in a notebook."""
        if self.last_put is None or ray.wait([self.last_put], timeout=0)[0]:
            self.closed = self.last_put is not None and ray.get(self.last_put)
            self.last_put = self.queue.put.remote(pickle.dumps(event))
        else:
            self.queue.put.remote(pickle.dumps(event))


def _fit_and_relay(
    trainer: DataParallelTrainer, queue: Any, when_idle: Callable[[], None]
) -> Generator[list[Event], None, None]:
    """Runs `trainer.fit` on a thread, since in the main one it would make Ctrl-C a successful exit."""
    fitting: Future[object] = Future()

    def fit() -> None:
        try:
            fitting.set_result(trainer.fit())
        except BaseException as error:
            fitting.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    refusals, ended = [], False
    try:
        while not ended:
            ended = bool(wait([fitting], timeout=0.5).done)
            events = [pickle.loads(event) for event in ray.get(queue.drain.remote())]
            refusals += [event for event in events if isinstance(event, UserError)]
            if not events and not ended:
                when_idle()
            yield [event for event in events if not isinstance(event, UserError)]
    except GeneratorExit:  # Train gives its placement group back only if it ends by itself
        queue.close.remote()
        wait([fitting])
        raise
    finally:
        ray.kill(queue)
    if refusals:
        raise refusals[0]
    if isinstance(failure := fitting.exception(), ray.train.TrainingFailedError):
        raise UserError(
            f"Training failed {MAX_FAILURES + 1} times; the same command resumes it. {failure}"
        ) from failure
    fitting.result()

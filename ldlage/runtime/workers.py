"""Hands the loop to Ray Train."""

import dataclasses
import math
import pickle
import threading
from collections.abc import Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import pandas as pd
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.experimental import internal_kv
from ray.train.torch import get_device
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.scaling_policy.autoscaling_coordinator_client import (
    TrainAutoscalingCoordinatorClient,
)
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer

from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.runtime import cluster, nodes
from ldlage.runtime.capacity import Capacity
from ldlage.runtime.feed import COLUMNS, feed
from ldlage.runtime.mailbox import Mailbox
from ldlage.training.batches import Plan
from ldlage.training.loop import NO_MEMORY, Event, Job, Loop
from ldlage.training.step import Samples
from ldlage.training.stream import Stream

RESTARTS = 3  # after a lost worker, from the last checkpoint


def fit(
    job: Job, capacity: Capacity, data: Dataset, rows: dict[str, pd.DataFrame], folder: str, at_once: int = 1
) -> Generator[list[Event], None, None]:
    """Trains on rows["train"] of the data set's index, and validates on rows["validation"].

    Yields what has happened, twice a second. Closing the generator stops the workers and frees their resources.
    `at_once` such fits share the cluster.
    """
    settings = job.settings.train
    most, least = settings.workers, min(settings.workers, settings.min_workers or math.ceil(settings.workers / 2))
    cpus, image_bytes = capacity.cpus_each(most * at_once), capacity.image_bytes_each(most * at_once)
    elastic = least < most and len(capacity.nodes) > 1 and at_once == 1
    mailbox = ray.remote(num_cpus=0, label_selector=nodes.this_one())(Mailbox).remote()
    work = Work(job, data, rows["train"][COLUMNS], rows["validation"][COLUMNS], cpus, image_bytes, mailbox)
    with cluster.scratch(folder) as where:
        trainer = _Trainer(
            lambda: work.run(),
            scaling_config=ScalingConfig(
                num_workers=(least, most) if elastic else most,
                use_gpu=capacity.on_gpu,
                resources_per_worker={"CPU": cpus},
            ),
            run_config=RunConfig(**where, failure_config=FailureConfig(max_failures=RESTARTS)),
        )
        _cancel_last_request(folder, trainer.train_run_context.run_id)
        yield from _fit_and_relay(trainer, mailbox)


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Train's cleaner works through the dashboard. Without one it does nothing, and takes 12 s to stop."""
        useless = () if cluster.has_dashboard() else PlacementGroupCleanerCallback
        return [each for each in super()._create_default_callbacks() if not isinstance(each, useless)]


def _cancel_last_request(folder: str, run_id: str) -> None:
    """Train keeps a killed run's resources reserved for three minutes, and an elastic run would wait that out."""
    key = f"ldlage-train/{folder}".encode(errors="replace")
    if last := internal_kv._internal_kv_get(key):
        TrainAutoscalingCoordinatorClient(f"train-{last.decode()}").cancel_resource_request()
    internal_kv._internal_kv_put(key, run_id.encode())


@dataclass
class Work:
    """Of each worker. Train's own splitting drops rows, and deals them differently each time; so each finds its own."""

    job: Job
    data: Dataset
    training: pd.DataFrame
    validation: pd.DataFrame
    threads: int
    image_bytes: float
    mailbox: Any
    closed: bool = False
    last_put: ray.ObjectRef | None = None

    def run(self) -> None:
        context = ray.train.get_context()
        torch.set_num_threads(max(1, self.threads))
        try:
            if not ray.get(self.mailbox.is_closed.remote()):
                self._train(context.get_world_rank(), context.get_world_size())
        except (UserError, torch.OutOfMemoryError) as error:
            # A restart would end the same way. But other workers may be waiting for this one, and only a failure makes
            # Train stop them; those that it then starts find the mailbox closed.
            refusal = error if isinstance(error, UserError) else UserError(NO_MEMORY)
            ray.get(self.mailbox.close.remote(pickle.dumps(refusal)))
            if context.get_world_size() > 1:
                raise

    def _train(self, rank: int, workers: int) -> None:
        plan, device = Plan.of(self.job.plan.images, self.job.plan.batch_size, workers), get_device()
        loop = Loop(dataclasses.replace(self.job, plan=plan), rank, device, self._notify)
        if workers != self.job.plan.workers:
            loop.notify(f"Training on {workers} of {self.job.plan.workers} workers, until the cluster has more")
        shard = feed(self.data, self.training[plan.first_image(rank) : plan.first_image(rank + 1)], self.image_bytes)
        if isinstance(shard, Stream):
            loop.notify(f"Streaming the images: a worker may hold {self.image_bytes / 1e9:.2g} GB of them")
        validation = feed(self.data, self.validation) if rank == 0 and len(self.validation) else None
        assert validation is None or isinstance(validation, Samples)
        for _ in loop.advance(shard, validation):
            stop = torch.tensor(int(self.closed), device=device)
            if workers > 1:
                dist.broadcast(stop, src=0)
            if stop:
                return

    def _notify(self, event: Event) -> None:
        """Fails once the mailbox is gone, as after Ctrl-C in a program that lives on."""
        if self.last_put is None or ray.wait([self.last_put], timeout=0)[0]:
            self.closed = self.last_put is not None and ray.get(self.last_put)
            self.last_put = self.mailbox.put.remote(pickle.dumps(event))
        else:
            self.mailbox.put.remote(pickle.dumps(event))


def _fit_and_relay(trainer: TorchTrainer, mailbox: Any) -> Generator[list[Event], None, None]:
    """`fit` gets a thread: in the main one it would make Ctrl-C a successful exit."""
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
            letters = [pickle.loads(letter) for letter in ray.get(mailbox.take.remote())]
            refusals += [letter for letter in letters if isinstance(letter, UserError)]
            yield [letter for letter in letters if not isinstance(letter, UserError)]
    except GeneratorExit:  # Train gives its placement group back only if it ends by itself
        mailbox.close.remote()
        wait([fitting])
        raise
    finally:
        ray.kill(mailbox)
    if refusals:
        raise refusals[0]
    if isinstance(failure := fitting.exception(), ray.train.TrainingFailedError):
        raise UserError(f"Training failed {RESTARTS + 1} times; the same command resumes it. {failure}") from failure
    fitting.result()

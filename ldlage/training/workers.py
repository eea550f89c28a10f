"""Hands the loop to Ray Train, and its images to Ray Data."""

import math
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import ray
import ray.train
import torch
from ray.train.torch import get_device
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer

from ldlage import cluster, console
from ldlage.data.dataset import Dataset, as_images
from ldlage.errors import UserError
from ldlage.training.batches import Samples
from ldlage.training.loop import Event, Job, Loop
from ldlage.training.mailbox import Mailbox

RESTARTS = 2  # after a lost worker, from the last checkpoint
MOST_CPUS_A_GPU = 4
NO_MEMORY = "The GPU ran out of memory. Use more workers, or a new run with a lower train.batch_size."


def fit(
    job: Job,
    scale: ScalingConfig,
    dataset: Dataset,
    rows: dict[str, pd.DataFrame],
    run: str,
    show: Callable[[list[Event]], None],
) -> None:
    """Trains on rows["train"] of the data set's index, and validates on rows["validation"]."""
    threads = max(1, int(scale.num_cpus_per_worker))
    training = _read(dataset, rows["train"])
    starts = [job.plan.first_image(rank) for rank in range(1, job.plan.workers)]
    # Train's own splitting drops rows, and deals them differently each time. Each worker gets its shard by name.
    shards = {f"train-{n}": part for n, part in enumerate(training.split_at_indices(starts) if starts else [training])}
    if len(rows["validation"]):
        shards["validation"] = _read(dataset, rows["validation"])
    sizes = {name: shard.count() for name, shard in shards.items()}

    mailbox = ray.remote(num_cpus=0)(Mailbox).remote()
    with cluster.scratch(run) as where:
        trainer = TorchTrainer(
            lambda: _work(job, sizes, threads, mailbox),
            scaling_config=scale,
            datasets=dict(shards),
            dataset_config=ray.train.DataConfig(datasets_to_split=[]),
            run_config=RunConfig(**where, failure_config=FailureConfig(max_failures=RESTARTS)),
        )
        _fit_and_relay(trainer, mailbox, show)


def _work(job: Job, sizes: dict[str, int], threads: int, mailbox: Any) -> None:
    rank = ray.train.get_context().get_world_rank()
    torch.set_num_threads(threads)

    def collect(name: str) -> Samples:
        pixels, ages = np.empty((sizes[name], *job.preprocessing.shape), np.uint8), np.empty(sizes[name], np.float32)
        at = 0
        for table in ray.train.get_dataset_shard(name).iter_batches(batch_size=None, batch_format="pyarrow"):
            if len(table):
                pixels[at : at + len(table)] = as_images(table["pixels"], job.preprocessing)
                ages[at : at + len(table)] = table["age"]
                at += len(table)
        return Samples(torch.from_numpy(pixels), torch.from_numpy(ages))

    last: ray.ObjectRef | None = None

    def notify(event: Event) -> None:
        """Stops the run once the driver no longer listens, as after Ctrl-C in a program that lives on."""
        nonlocal last
        if last is not None and ray.wait([last], timeout=0)[0]:
            ray.get(last)
        last = mailbox.put.remote(pickle.dumps(event))

    try:
        if ray.get(mailbox.is_closed.remote()):
            return
        loop = Loop(job, rank, get_device(), notify)
        loop.run(collect(f"train-{rank}"), collect("validation") if rank == 0 and "validation" in sizes else None)
    except (UserError, torch.OutOfMemoryError) as error:
        # A restart would end the same way. But other workers may be waiting for this one, and only a failure makes
        # Train stop them; those that it then starts find the mailbox closed.
        ray.get(mailbox.close.remote(pickle.dumps(error if isinstance(error, UserError) else UserError(NO_MEMORY))))
        if job.plan.workers > 1:
            raise


def _read(dataset: Dataset, rows: pd.DataFrame) -> ray.data.Dataset:
    """Materialised, since workers that hold every CPU would leave a lazy read waiting for ever."""

    def read(wanted: pa.Table) -> pa.Table:
        return dataset.read(wanted["shard"][0].as_py()).select(["pixels", "age"]).take(wanted["place"])

    wanted = [pa.table({"shard": part["shard"], "place": part["place"]}) for _, part in rows.groupby("shard")]
    return cluster.map_tables(read, wanted).materialize()


def scaling(job: Job) -> ScalingConfig:
    """A GPU for each worker, or else an equal share of the CPUs."""
    settings, nodes = job.settings.train, [node["Resources"] for node in ray.nodes() if node["Alive"]]
    needed, memory = job.plan.images * math.prod(job.preprocessing.shape), sum(node.get("memory", 0) for node in nodes)
    if needed > memory:
        raise UserError(
            f"The workers hold their images in memory: these take {needed / 1e9:.1f} GB, and Ray has "
            f"{memory / 1e9:.1f} GB. Add nodes, or prepare the data set with a smaller data.size."
        )
    gpus = [int(node.get("GPU", 0)) for node in nodes]
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    usable = sum(gpus) and torch.backends.cuda.is_built() if len(nodes) == 1 else sum(gpus)
    on_gpu = settings.device == "gpu" or (settings.device == "auto" and bool(usable))
    unit, available = ("GPU", sum(gpus) if usable else 0) if on_gpu else ("CPU", sum(cpus))
    if settings.workers > available:
        raise UserError(
            f"train.workers={settings.workers} needs as many {unit}s, and {available} can be used here. "
            + ("Use fewer workers." if available else "Check that torch sees the GPU, or set train.device=cpu.")
        )
    if on_gpu:
        each = min(MOST_CPUS_A_GPU, *(cpu // gpu for cpu, gpu in zip(cpus, gpus, strict=True) if gpu))
    else:
        each = max(n for n in range(1, max(cpus) + 1) if sum(cpu // n for cpu in cpus) >= settings.workers)
    workers = console.count(settings.workers, "worker")
    console.say(
        f"  {workers}, with {'a GPU' if on_gpu else console.count(each, 'CPU')}{' each' * (settings.workers > 1)}"
    )
    return ScalingConfig(num_workers=settings.workers, use_gpu=on_gpu, resources_per_worker={"CPU": each})


def _fit_and_relay(trainer: TorchTrainer, mailbox: Any, show: Callable[[list[Event]], None]) -> None:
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
            show([letter for letter in letters if not isinstance(letter, UserError)])
    finally:
        ray.kill(mailbox)
    if refusals:
        raise refusals[0]
    if isinstance(failure := fitting.exception(), ray.train.TrainingFailedError):
        raise UserError(f"Training failed {RESTARTS + 1} times; the same command resumes it. {failure}") from failure
    fitting.result()

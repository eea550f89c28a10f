"""How a global batch divides among workers, and each worker's batches from the images that it holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from ldlage.config import TrainConfig
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.training.augment import DRAWS
from ldlage.training.samples import READ_COLUMNS, Map, Samples, read_samples
from ldlage.training.step import Batch
from ldlage.training.stream import ShardStream

MIN_IMAGES_PER_WORKER = 32  # each worker normalises its own part of a batch, and BatchNorm needs that many
MAX_WINDOW_BYTES = 512 << 20


@dataclass(frozen=True)
class BatchPlan:
    """Batch size and steps are the same for any number of workers. An epoch's last partial batch is dropped."""

    images: int
    batch_size: int
    workers: int

    @classmethod
    def of(cls, images: int, batch_size: int, workers: int) -> Self:
        size = min(batch_size, images)
        if workers > 1 and size // workers < MIN_IMAGES_PER_WORKER:
            least = workers * MIN_IMAGES_PER_WORKER
            raise UserError(
                f"A batch of {size} leaves {workers} workers fewer than {MIN_IMAGES_PER_WORKER} images each, too few "
                f"for BatchNorm. Use fewer workers{f', or train.batch_size={least}' if images >= least else ''}."
            )
        return cls(images, size, workers)

    @property
    def steps(self) -> int:
        """The number of steps in an epoch."""
        return self.images // self.batch_size

    def share(self, rank: int) -> int:
        """How many images of each batch a worker takes."""
        return self._before(rank + 1) - self._before(rank)

    def first_image(self, rank: int) -> int:
        """The row at which a worker's shard starts. Shards are in proportion to shares, so each lasts the epoch."""
        return self.images * self._before(rank) // self.batch_size

    def _before(self, rank: int) -> int:
        return self.batch_size * rank // self.workers


def max_image_bytes(settings: TrainConfig, memory: float) -> float:
    """How many bytes of images a worker may hold: `train.memory_gb`, or else half of its memory."""
    return settings.memory_gb * 1e9 if settings.memory_gb else memory / 2


def open_shard(data: Dataset, rows: pd.DataFrame, max_bytes: float, map_shards: Map = map) -> Samples | ShardStream:
    """Reads a worker's rows at once if they fit in `max_bytes`, and otherwise streams them."""
    if data.size_of(rows) <= max_bytes:
        return read_samples(data, rows, map_shards)
    shards = [part for _, part in rows.filter(READ_COLUMNS).groupby("shard")]

    def load(numbers: Sequence[int]) -> Samples:
        return read_samples(data, pd.concat(shards[number] for number in numbers), map_shards)

    window_bytes = min(MAX_WINDOW_BYTES, max_bytes / 3)  # two in the worker, and one in Ray's object store
    return ShardStream([*map(len, shards)], max(1, int(window_bytes / max(map(data.size_of, shards)))), load)


def batches(
    shard: Samples | ShardStream, plan: BatchPlan, rank: int, seed: int, start: int, device: torch.device
) -> Iterator[Batch]:
    """Yields batches for ever. Each depends only on the seed, the rank and its step, so a run resumes exactly."""
    epoch, skip = divmod(start, plan.steps)
    shape = plan.steps, plan.share(rank)
    streamed = shard.picks(shape, [seed, rank], start) if isinstance(shard, ShardStream) else iter(())
    while True:
        rng, picks = np.random.default_rng([seed, rank, epoch]), streamed
        if isinstance(shard, Samples):
            order = torch.from_numpy(rng.permutation(len(shard.ages))[: shape[0] * shape[1]]).to(shard.ages.device)
            picks = map(shard.take, order.view(shape)[skip:])
        draws = torch.from_numpy(2 * rng.random((*shape, DRAWS), np.float32) - 1).to(device)
        for numbers, picked in zip(draws[skip:], picks, strict=False):
            pixels, ages, genders = picked.to(device)
            yield Batch(pixels, ages, numbers, genders)
        epoch, skip = epoch + 1, 0

"""How a global batch divides among workers, and each worker's batches from the images that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from ldlage.errors import UserError
from ldlage.training.augment import DRAWS
from ldlage.training.step import Batch, Samples
from ldlage.training.stream import Stream

MIN_IMAGES_PER_WORKER = 32  # each worker normalises its own part of a batch; with fewer, BatchNorm's result would shift


@dataclass(frozen=True)
class Plan:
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
        """In an epoch."""
        return self.images // self.batch_size

    def share(self, rank: int) -> int:
        """Of each batch."""
        return self._before(rank + 1) - self._before(rank)

    def first_image(self, rank: int) -> int:
        """Where a worker's shard starts. Shards are in proportion to shares, so each lasts the epoch."""
        return self.images * self._before(rank) // self.batch_size

    def _before(self, rank: int) -> int:
        return self.batch_size * rank // self.workers


def batches(
    shard: Samples | Stream, plan: Plan, rank: int, seed: int, start: int, device: torch.device
) -> Iterator[Batch]:
    """Endless, from step `start`. A batch depends only on the seed, the rank and its step, so a run resumes exactly."""
    epoch, skip = divmod(start, plan.steps)
    shape = plan.steps, plan.share(rank)
    streamed = shard.picks(shape, [seed, rank], start) if isinstance(shard, Stream) else iter(())
    while True:
        rng, picks = np.random.default_rng([seed, rank, epoch]), streamed
        if isinstance(shard, Samples):
            order = torch.from_numpy(rng.permutation(len(shard.ages))[: shape[0] * shape[1]]).to(shard.ages.device)
            picks = map(shard.take, order.view(shape)[skip:])
        draws = torch.from_numpy(2 * rng.random((*shape, DRAWS), np.float32) - 1).to(device)
        for numbers, (pixels, ages) in zip(draws[skip:], picks, strict=False):
            yield Batch(pixels.to(device), ages.to(device), numbers)
        epoch, skip = epoch + 1, 0

"""How a global batch divides among workers, and each worker's batches from the images that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ldlage.errors import UserError
from ldlage.training.augment import DRAWS
from ldlage.training.step import Batch

LEAST_IMAGES_A_WORKER = 32  # each worker normalises its own part of a batch; with fewer, BatchNorm's result would shift


class Samples(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,) float32

    def resident(self, device: torch.device) -> "Samples":
        """On the device, if that leaves half of its memory for the network."""
        if device.type == "cuda" and self.pixels.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return self
        return Samples(self.pixels.to(device), self.ages.to(device))


@dataclass(frozen=True)
class Plan:
    """Batch size and steps are the same for any number of workers. An epoch's last partial batch is dropped."""

    images: int
    batch_size: int
    workers: int

    @classmethod
    def of(cls, images: int, batch_size: int, workers: int) -> Self:
        size = min(batch_size, images)
        if workers > 1 and size // workers < LEAST_IMAGES_A_WORKER:
            least = workers * LEAST_IMAGES_A_WORKER
            raise UserError(
                f"A batch of {size} leaves {workers} workers fewer than {LEAST_IMAGES_A_WORKER} images each, too few "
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


def batches(shard: Samples, plan: Plan, rank: int, seed: int, start: int, device: torch.device) -> Iterator[Batch]:
    """Endless, from step `start`. A batch depends only on the seed, the rank and its step, so a run resumes exactly."""
    epoch, skip = divmod(start, plan.steps)
    shape = plan.steps, plan.share(rank)
    while True:
        rng = np.random.default_rng([seed, rank, epoch])
        order = torch.from_numpy(rng.permutation(len(shard.ages))[: shape[0] * shape[1]]).to(shard.ages.device)
        draws = torch.from_numpy(2 * rng.random((*shape, DRAWS), np.float32) - 1).to(device)
        for rows, numbers in zip(order.view(shape)[skip:], draws[skip:], strict=True):
            yield Batch(shard.pixels.index_select(0, rows).to(device), shard.ages[rows].to(device), numbers)
        epoch, skip = epoch + 1, 0

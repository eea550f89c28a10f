"""Streams more images than a worker may hold.

`prepare` shuffles rows into shards, so each shard is a random sample. An epoch takes the shards in a new order, a
window of them at a time, and shuffles within the window. Two windows are in memory: one in use and one on its way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from ldlage.training.samples import Samples


@dataclass(frozen=True)
class ShardStream:
    sizes: Sequence[int]  # images in each shard
    shards_per_window: int
    load: Callable[[Sequence[int]], Samples]

    def picks(self, shape: tuple[int, int], seed: list[int], start: int) -> Iterator[Samples]:
        """Yields each step's images for ever, from step `start`. `shape` is (steps in an epoch, images in a step)."""
        steps, size = shape
        parts: list[Samples] = []
        wanted = size
        for window, order in self._loaded(self._windows(steps * size, seed, start * size)):
            while len(order):
                rows, order = order[:wanted], order[wanted:]
                parts.append(window.take(rows))
                if not (wanted := wanted - len(rows)):
                    yield Samples.joined(parts)
                    parts, wanted = [], size
            del window  # before the next but one is asked for

    def _windows(self, used: int, seed: list[int], first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each window's shards, and the order of their rows that are among an epoch's `used` images."""
        epoch, skip = divmod(first, used)
        count = len(self.sizes)
        while True:
            rng, at = np.random.default_rng([*seed, epoch, 1]), 0
            for shards in np.array_split(rng.permutation(count), math.ceil(count / self.shards_per_window)):
                order = rng.permutation(sum(self.sizes[shard] for shard in shards.tolist()))
                if len(rows := order[max(0, skip - at) : max(0, used - at)]):
                    yield shards, rows
                at += len(order)
            epoch, skip = epoch + 1, 0

    def _loaded(self, windows: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[Samples, torch.Tensor]]:
        def load_next() -> tuple[Samples, torch.Tensor]:
            shards, rows = next(windows)
            return self.load(shards.tolist()), torch.from_numpy(rows)

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(load_next)
            while True:
                come, coming = coming, reader.submit(load_next)
                yield come.result()

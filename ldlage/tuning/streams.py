"""Runs several trials in one process, each on a thread and a CUDA stream of its own.

Processes only take turns on a GPU, where the kernels of one process's streams run side by side.
"""

import asyncio
import copy
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from ldlage.tuning.tasks import Task, TrialConfig, TrialContext, TrialQueue, TrialResult

LANE = "lane"  # in a trial's config


class Lane:
    """Runs one trial at a time, and keeps its compiled step for the next."""

    def __init__(self, context: TrialContext) -> None:
        self._context, self._thread = copy.copy(context), ThreadPoolExecutor(1, initializer=self._take_a_stream)
        self._results: Generator[TrialResult, None, None] | None = None

    def _take_a_stream(self) -> None:
        torch.set_num_threads(1)
        if self._context.device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())

    async def begin(self, task: Task | None) -> None:
        """Ends the trial before, which may have been stopped early."""

        def begin() -> None:
            if self._results:
                self._results.close()
            self._results = task(self._context) if task else None

        await asyncio.wrap_future(self._thread.submit(begin))

    async def advance(self) -> TrialResult:
        assert self._results, "its process has started again"
        return await asyncio.wrap_future(self._thread.submit(self._results.__next__))


class Lanes:
    """The lanes of one device, which share its copy of the images."""

    def __init__(self, context: TrialContext, make_task: Callable[[TrialConfig], Task], check: Callable) -> None:
        self._context, self._make_task, self._check = context, make_task, check
        self._lanes: dict[int, Lane] = {}

    async def begin(self, lane: int, config: TrialConfig) -> None:
        self._check()
        if len(self._context.folds) == 1:
            self._context.samples(0)
        if lane not in self._lanes:
            self._lanes[lane] = Lane(self._context)
        await self._lanes[lane].begin(self._make_task(config))

    async def advance(self, lane: int) -> TrialResult:
        return await self._lanes[lane].advance()

    async def end(self) -> None:
        for lane in self._lanes.values():
            await lane.begin(None)


@dataclass
class LaneQueue:
    """Gives each trial of a queue the lowest lane that is free."""

    queue: TrialQueue
    taken: dict[str, int] = field(default_factory=dict)

    def suggest(self) -> TrialConfig | None:
        if (config := self.queue.suggest()) is None:
            return None
        self.taken[config["name"]] = lane = min({*range(len(self.taken) + 1)} - {*self.taken.values()})
        return config | {LANE: lane}

    def on_result(self, name: str, result: TrialResult) -> bool:
        if not (goes_on := self.queue.on_result(name, result)):
            del self.taken[name]
        return goes_on

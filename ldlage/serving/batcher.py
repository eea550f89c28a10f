"""Dynamic batching without a timer: what arrives while the network runs is its next batch."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ldlage.images.items import Decoded
from ldlage.inference.estimates import Outputs
from ldlage.inference.predictor import Model

MAX_BATCH = 64
RUNNERS = 2  # one for each of a replica's CPUs
FULL_BATCH = 16  # images: only so many are worth the second runner, since fewer gain more by waiting for others


class Batcher:
    def __init__(self, model: Model) -> None:
        self._model, self._threads = model, ThreadPoolExecutor(RUNNERS)
        self._waiting: list[tuple[Sequence[Decoded], asyncio.Future[Outputs]]] = []
        self._runners: set[asyncio.Task | None] = set()

    async def outputs_for(self, decoded: Sequence[Decoded]) -> Outputs:
        """Runs the network on these inputs in the next batch. They are decoded, so none can fail another caller's."""
        self._waiting.append((decoded, answer := asyncio.get_running_loop().create_future()))
        if not self._runners or (len(self._runners) < RUNNERS and len(decoded) >= FULL_BATCH):
            self._runners.add(asyncio.create_task(self._run()))
        return await answer

    def _take(self) -> list[tuple[Sequence[Decoded], asyncio.Future[Outputs]]]:
        """Takes the oldest requests, until they fill a batch: more would only make the first of them wait longer."""
        batch, images = [], 0
        while self._waiting and images < MAX_BATCH:
            if not (request := self._waiting.pop(0))[1].cancelled():
                batch.append(request)
                images += len(request[0])
        return batch

    async def _run(self) -> None:
        while self._waiting:
            batch = self._take()
            everything = [item for decoded, _ in batch for item in decoded]
            running = asyncio.wrap_future(self._threads.submit(self._model.outputs_for, everything))
            await asyncio.wait([running])
            at = 0
            for decoded, answer in batch:
                rows = slice(at, at := at + sum(isinstance(pixels, np.ndarray) for _, pixels, _ in decoded))
                if answer.cancelled():  # its caller has hung up
                    continue
                if error := running.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(running.result()[rows])
        self._runners.remove(asyncio.current_task())

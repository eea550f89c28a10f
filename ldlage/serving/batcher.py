"""Dynamic batching without a timer: what arrives while the network runs is its next batch."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ldlage.models.estimates import Outputs
from ldlage.models.model import Decoded, Model


class Batcher:
    def __init__(self, model: Model) -> None:
        self._model, self._thread = model, ThreadPoolExecutor(1)
        self._waiting: list[tuple[Sequence[Decoded], asyncio.Future[Outputs]]] = []
        self._running: asyncio.Task[None] | None = None

    async def outputs_for(self, decoded: Sequence[Decoded]) -> Outputs:
        """Only decoded pixels come here, all of one shape, so no caller's input can fail another's."""
        self._waiting.append((decoded, answer := asyncio.get_running_loop().create_future()))
        if self._running is None:
            self._running = asyncio.create_task(self._run())
        return await answer

    async def _run(self) -> None:
        while self._waiting:
            batch, self._waiting = [each for each in self._waiting if not each[1].cancelled()], []
            everything = [item for decoded, _ in batch for item in decoded]
            running = asyncio.wrap_future(self._thread.submit(self._model.outputs_for, everything))
            await asyncio.wait([running])
            at = 0
            for decoded, answer in batch:
                rows = slice(at, at := at + sum(isinstance(pixels, np.ndarray) for _, pixels in decoded))
                if answer.cancelled():  # its caller has hung up
                    continue
                if error := running.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(running.result()[rows])
        self._running = None

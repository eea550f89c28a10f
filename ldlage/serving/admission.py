"""Bounds what a replica takes on: bodies that are arriving, their bytes, and requests that wait for an answer.

Ray Serve's own limit lies above these, so that a health check always finds a place.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from ldlage.serving.uploads import MAX_BYTES, Upload, too_many

MAX_ARRIVING, MAX_WAITING = 512, 384
MAX_TOTAL_BYTES = 8 * MAX_BYTES
UPLOAD_SECONDS, SILENT_SECONDS = 120, 20


class Admission:
    def __init__(self) -> None:
        self._bytes = self._waiting = 0
        self._arriving: dict[asyncio.Timeout, None] = {}  # the longest silent first

    @contextlib.asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """Reads a request's body, and holds its place until the block ends."""
        chunks: list[bytes] = []
        try:
            await self._read(request, chunks)
            if self._waiting >= MAX_WAITING:
                raise _busy(503)
            chunks[:] = [b"".join(chunks)]
            self._waiting += 1
            try:
                yield Upload(request.headers.get("content-type", ""), chunks[0])
            finally:
                self._waiting -= 1
        finally:
            self._bytes -= sum(map(len, chunks))

    async def _read(self, request: Request, chunks: list[bytes]) -> None:
        stated, size, now = request.headers.get("content-length", ""), 0, asyncio.get_running_loop().time
        if stated.isdecimal() and int(stated[:20]) > MAX_BYTES:
            raise too_many(MAX_BYTES, "bytes")
        if len(self._arriving) >= MAX_ARRIVING:  # one that has stalled gives way
            del self._arriving[stalled := next(iter(self._arriving))]
            if not stalled.expired():
                stalled.reschedule(now())
        deadline, timeout = now() + UPLOAD_SECONDS, asyncio.timeout(min(UPLOAD_SECONDS, SILENT_SECONDS))
        try:
            async with timeout:
                self._arriving[timeout] = None
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._bytes += len(chunk)
                    if (size := size + len(chunk)) > MAX_BYTES:
                        raise too_many(MAX_BYTES, "bytes")
                    if self._bytes > MAX_TOTAL_BYTES:
                        raise _busy(429)
                    if timeout in self._arriving and not timeout.expired():
                        timeout.reschedule(min(deadline, now() + SILENT_SECONDS))
                        self._arriving[timeout] = self._arriving.pop(timeout)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, f"The upload stalled, or took over {UPLOAD_SECONDS} s.") from error
        finally:
            self._arriving.pop(timeout, None)


def _busy(status: int) -> HTTPException:
    return HTTPException(status, "The server is busy. Try again shortly.", {"Retry-After": "1"})

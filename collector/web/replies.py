"""Sends reports a chunk at a time, and keeps all that are under way within the limit on memory.

A report needs a copy of its processes' sites and stacks until its last byte is sent. So each reply
first reserves an estimate of that memory, and waits if there is no room.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterable

from aiohttp import web

from collector.daemon.tracker import Tracker
from collector.layout import Table
from collector.reading import procfs
from collector.server import Daemon

# The most that making any format takes for each record, measured and rounded up.
_BYTES_PER_SITE, _BYTES_PER_FRAME, _BYTES_PER_LOCATION = 500, 40, 1500
_BYTES_PER_REPLY = 1 << 20
# Replies may take more than their own share while the daemon is below this part of its limit.
_USABLE_PART = 3 / 4
# A client that has kept its reply waiting this long in all is cut off if others need the memory.
SLOW_READER_SECONDS = 10
_LOOK_SECONDS = 0.25


def _estimate(tracker: Tracker, only: str | None) -> int:
    """For the process whose id is `only`, or for all if there is no such process."""
    counts = {
        process.id: (len(process.sites), len(process.frames) // 8, len(process.locations))
        for process in tracker.ended
    }
    for target in tracker.targets:
        count = target.segment.record_count
        counts[target.id] = count(Table.SITES), count(Table.FRAMES), count(Table.LOCATIONS)
    return _BYTES_PER_REPLY + sum(
        sites * _BYTES_PER_SITE + frames * _BYTES_PER_FRAME + locations * _BYTES_PER_LOCATION
        for sites, frames, locations in ([counts[only]] if only in counts else counts.values())
    )


class Replies:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._reserved = 0
        # Large replies wait in this line, so that a stream of others cannot starve one.
        self._line = asyncio.Lock()
        self._released = asyncio.Event()

    def _has_room(self, size: int) -> bool:
        budget = self._daemon.budget
        if not self._reserved or self._reserved + size <= budget.reply_bytes:
            return True
        resident = procfs.resident_bytes(os.getpid()) or budget.memory_bytes
        return resident + self._reserved + size <= _USABLE_PART * budget.memory_bytes

    @contextlib.asynccontextmanager
    async def room_for(self, process_id: str | None) -> AsyncIterator[None]:
        """Reserves the memory for a report of one process, or of all."""
        size = await self._daemon.inspect(lambda tracker: _estimate(tracker, process_id))
        async with self._line:
            while not self._has_room(size):
                self._released.clear()
                await self._released.wait()
            self._reserved += size
        try:
            yield
        finally:
            self._reserved -= size
            self._released.set()

    async def _write(self, response: web.StreamResponse, chunk: bytes, waited: float) -> float:
        """Returns the seconds that the client has kept us waiting, `waited` included."""
        began, writing = time.monotonic() - waited, asyncio.ensure_future(response.write(chunk))
        try:
            while not (await asyncio.wait([writing], timeout=_LOOK_SECONDS))[0]:
                if self._line.locked() and time.monotonic() - began > SLOW_READER_SECONDS:
                    raise ConnectionAbortedError
            writing.result()
        finally:
            writing.cancel()
        return time.monotonic() - began

    async def send(
        self, request: web.Request, chunks: Iterable[bytes], headers: dict[str, str]
    ) -> web.StreamResponse:
        """Makes each chunk on another thread, once the client has taken the previous one."""
        response, remaining, waited = web.StreamResponse(headers=headers), filter(None, chunks), 0.0
        try:
            # The first chunk takes most of the work, so it is made before the reply counts as sent.
            chunk = await asyncio.to_thread(next, remaining, b"")
            await response.prepare(request)
            while chunk and request.method != "HEAD":
                waited = await self._write(response, chunk, waited)
                chunk = await asyncio.to_thread(next, remaining, b"")
        except ConnectionError:
            # Without the reply's end, the client can tell that it has not got all of it.
            if request.transport:
                request.transport.abort()
        return response

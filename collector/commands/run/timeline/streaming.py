"""Keeps a trace's file up to date while the daemon runs."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from collector.analysis.spans import has_unnamed_functions, with_function_names
from collector.base.progress import Progress
from collector.base.text import size
from collector.commands.run.timeline.events import Timeline
from collector.commands.run.timeline.file import INTERRUPTED, TraceFile
from collector.commands.run.timeline.spool import Batch, ProcessKey, Spool
from collector.model import Process
from collector.server import Daemon

_SHORTEST_ROUND_SECONDS = 0.01
# After each snapshot of the heaps, wait 9 times as long as it took: a tenth of the time in all.
_REST_PER_LOOK = 9
# After an exec, two processes have had one PID. The later one's track gets this added, which is
# above any real PID.
_PID_LIMIT = 1 << 22


class _Stream:
    def __init__(self, daemon: Daemon, spool: Spool, file: TraceFile) -> None:
        self._daemon, self._spool, self._file = daemon, spool, file
        self._timelines: dict[ProcessKey, Timeline] = {}
        self._processes: dict[ProcessKey, Process] = {}
        self._ends_ns: dict[ProcessKey, int] = {}
        self._tracks: set[int] = set()

    def _timeline(self, key: ProcessKey) -> Timeline:
        if key not in self._timelines:
            track = key[0]
            while track in self._tracks:
                track += _PID_LIMIT
            self._tracks.add(track)
            self._timelines[key] = Timeline(track, self._file.opened_ns)
        return self._timelines[key]

    async def look(self) -> None:
        """Takes a snapshot of each process, and writes its names, heap sizes and counters."""
        processes, now_ns, now = await self._daemon.outline(), time.monotonic_ns(), time.time()
        lines: list[str] = []
        for process in processes:
            key = process.pid, process.started_at
            if self._processes.get(key) is process:
                continue
            self._processes[key] = process
            self._ends_ns[key] = now_ns - round(1e9 * (now - (process.ended_at or now)))
            lines += self._timeline(key).learn_names(process)
            lines += self._timeline(key).levels(process, self._ends_ns[key])
        await asyncio.to_thread(self._file.write, lines)

    async def _learn_names(self, batch: Batch) -> None:
        timeline = self._timeline(batch.process)
        if not timeline.lacks_names_for(batch.events):
            return
        await self.look()
        if process := self._processes.get(batch.process):
            if has_unnamed_functions(process):
                process = with_function_names(await self._daemon.naming.with_symbols(process))
            await asyncio.to_thread(self._file.write, timeline.learn_names(process))

    def _write(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._file.write(self._timelines[batch.process].lines(batch.events))

    async def convert_some(self) -> bool:
        """Moves the next few batches from the spool to the trace. False if there were none."""
        batches = await asyncio.to_thread(self._spool.read)
        for batch in batches:
            await self._learn_names(batch)
        if not self._file.error:
            await asyncio.to_thread(self._write, batches)
        return bool(batches)

    async def keep_up(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            began = time.monotonic()
            await self.look()
            due = time.monotonic() + max(
                _SHORTEST_ROUND_SECONDS, _REST_PER_LOOK * (time.monotonic() - began)
            )
            while await self.convert_some() and time.monotonic() < due:
                pass
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), max(0, due - time.monotonic()))

    async def finish(self) -> None:
        await self.look()
        spool_error = self._spool.stop()
        with Progress(f"writing {self._file.name}") as progress:
            while not self._file.is_hurried and await self.convert_some():
                progress.activity = f"writing the trace ({size(self._spool.backlog())} to go)"
        for key, end_ns in self._ends_ns.items():
            self._file.write(self._timelines[key].unfinished(end_ns))
        self._file.close()
        self._file.error = (
            self._file.error or spool_error or (INTERRUPTED if self._spool.backlog() else None)
        )


@contextlib.asynccontextmanager
async def streaming(daemon: Daemon, spool: Spool, file: TraceFile) -> AsyncIterator[None]:
    stream, stop = _Stream(daemon, spool, file), asyncio.Event()
    task = asyncio.create_task(stream.keep_up(stop))
    try:
        yield
    finally:
        stop.set()
        await task
    await stream.finish()

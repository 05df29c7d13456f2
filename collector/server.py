"""The daemon's life: start, drain, serve, stop.

pump thread        drains every segment, in C and without the GIL
event loop         finds new segments and answers HTTP; does nothing slow
bookkeeper thread  takes snapshots and retires ended processes
symbols thread     waits for the symbol worker
"""

import asyncio
import contextlib
import resource
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from collector.engine import Pump, SiteDetail
from collector.model import Process, Report
from collector.namespace import Namespace
from collector.series import Programs, Series
from collector.symbols.client import Symbolizer
from collector.tracker import Retention, Tracker

Result = TypeVar("Result")

_EVENTS_PER_TURN = 16_384
_SHORTEST_NAP_NS, _LONGEST_NAP_NS = 200_000, 10_000_000
_DISCOVERY_SECONDS = 0.02
_RETIREMENT_SECONDS = 0.25
_SYMBOL_SECONDS = 0.25
_SCRAPE_SYMBOL_WAIT_SECONDS = 1.0
_GIL_TURN_SECONDS = 0.001


class Daemon:
    def __init__(
        self,
        namespace: Namespace,
        retention: Retention,
        debug_folders: list[str],
        on_ended: Callable[[Process], None] | None = None,
    ) -> None:
        """`on_ended` gets each ended process with its symbols, on the symbols thread."""
        self._pump = Pump(_EVENTS_PER_TURN, _SHORTEST_NAP_NS, _LONGEST_NAP_NS)
        self._pump_thread = threading.Thread(target=self._pump.run, name="pump")
        self._tracker = Tracker(namespace, self._pump, retention)
        self._programs = Programs()
        self._on_ended = on_ended
        self._awaiting_symbols: deque[Process] = deque(maxlen=retention.processes)
        self._bookkeeper = ThreadPoolExecutor(1, "bookkeeper")
        self._symbols_thread = ThreadPoolExecutor(1, "symbols")
        self.symbolizer = Symbolizer(debug_folders)

    async def _with_current_books(self, work: Callable[[], Result]) -> Result:
        """Runs `work` once every process that has started or ended by now is accounted for."""

        def retire_then_work() -> Result:
            for process in self._tracker.retire_ended():
                self._programs.retire(process)
                self._awaiting_symbols.append(process)
            return work()

        self._tracker.attach_new()
        return await asyncio.wrap_future(self._bookkeeper.submit(retire_then_work))

    def _look_up(
        self, processes: list[Process], *, look_again: bool = False
    ) -> asyncio.Future[None]:
        def fetch() -> None:
            for process in processes:
                self.symbolizer.fetch(process, look_again=look_again)

        return asyncio.wrap_future(self._symbols_thread.submit(fetch))

    def _finish_ended(self) -> None:
        while self._awaiting_symbols:
            process = self._awaiting_symbols.popleft()
            self.symbolizer.fetch(process)
            if self._on_ended:
                self._on_ended(self.symbolizer.annotate(process))

    async def _keep_discovering(self) -> None:
        while True:
            self._tracker.attach_new()
            await asyncio.sleep(_DISCOVERY_SECONDS)

    async def _keep_retiring(self) -> None:
        while True:
            await asyncio.sleep(_RETIREMENT_SECONDS)
            await self._with_current_books(lambda: None)

    async def _keep_looking_up(self) -> None:
        """Early, while the files are still the ones that the processes loaded."""
        while True:
            fresh = self._bookkeeper.submit(self._tracker.with_new_locations)
            await self._look_up(await asyncio.wrap_future(fresh))
            await asyncio.wrap_future(self._symbols_thread.submit(self._finish_ended))
            await asyncio.sleep(_SYMBOL_SECONDS)

    @contextlib.asynccontextmanager
    async def running(self, listener: socket.socket | None) -> AsyncIterator[None]:
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        # A new target waits for us only briefly, also while another thread renders a large report.
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        self._pump_thread.start()
        try:
            self._tracker.attach_new()
            self.symbolizer.start()
            async with asyncio.TaskGroup() as group, contextlib.AsyncExitStack() as stack:
                for chore in (self._keep_discovering, self._keep_retiring, self._keep_looking_up):
                    stack.callback(group.create_task(chore()).cancel)
                if listener:
                    # Imported late: aiohttp takes longer to load than most commands take to run.
                    from collector.web import serving

                    await stack.enter_async_context(serving(self, listener))
                yield
        finally:
            self._pump.stop()
            self._pump_thread.join()
            self._bookkeeper.shutdown(cancel_futures=True)
            self.symbolizer.close()
            self._symbols_thread.shutdown(cancel_futures=True)
            self._finish_ended()
            self._tracker.close()

    def is_draining(self) -> bool:
        return self._pump_thread.is_alive()

    async def running_pids(self) -> set[int]:
        return await self._with_current_books(self._tracker.running_pids)

    async def settle(self) -> None:
        """Accounts for every process that has ended, symbols included."""
        await self._with_current_books(lambda: None)
        await asyncio.wrap_future(self._symbols_thread.submit(self._finish_ended))

    async def report(self) -> Report:
        def take() -> Report:
            processes = [*self._tracker.ended, *self._tracker.running(SiteDetail.ALL)]
            processes.sort(key=lambda process: process.started_at)
            return Report(time.time(), tuple(processes), self._tracker.omitted)

        def annotate() -> Report:
            return report._replace(processes=tuple(map(self.symbolizer.annotate, report.processes)))

        report = await self._with_current_books(take)
        await self._look_up(list(report.processes), look_again=True)
        return await asyncio.to_thread(annotate)

    async def series(self) -> Series:
        def measure() -> Series:
            running = map(self.symbolizer.annotate, self._tracker.running(SiteDetail.LIVE))
            return self._programs.series(running, self._tracker.rejected)

        # A scrape waits for new names only briefly: a site that has none yet is left out.
        fresh = await self._with_current_books(self._tracker.with_new_locations)
        await asyncio.wait([self._look_up(fresh)], timeout=_SCRAPE_SYMBOL_WAIT_SECONDS)
        return await self._with_current_books(measure)

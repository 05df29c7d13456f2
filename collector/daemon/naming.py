"""When the daemon looks symbols up, and who waits for them. Draining never does."""

import asyncio
import concurrent.futures
from collections import deque
from weakref import WeakKeyDictionary

from collector.analysis.spans import has_unnamed_functions, with_function_names, with_task_names
from collector.engine import SiteDetail
from collector.layout import Table
from collector.metrics.holdings import Holdings, SiteNames
from collector.model import Process
from collector.reading.target import Target
from collector.storage.post_mortems import ExitArchive
from collector.symbols.client import Symbolizer

_FUNCTION_WAIT_SECONDS = 3.0
_MANY_SITES = 5000


class Naming:
    def __init__(
        self, symbolizer: Symbolizer, exits: ExitArchive | None, most_unfinished: int
    ) -> None:
        self._symbolizer, self._exits = symbolizer, exits
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "symbols")
        self._unfinished: deque[Process] = deque(maxlen=most_unfinished)
        self._function_lookup: concurrent.futures.Future[None] | None = None
        self._site_names: WeakKeyDictionary[Target, SiteNames] = WeakKeyDictionary()

    @property
    def has_unfinished(self) -> bool:
        return bool(self._unfinished)

    def named(self, process: Process) -> Process:
        """With the names that are known by now."""
        return with_function_names(self._symbolizer.annotate(process))

    def of_ended(self, process: Process, *, may_wait: bool) -> Process:
        """Its totals go under its tasks' names for good, so those are worth a short wait."""
        named = self.named(process)
        is_worker_free = not self._function_lookup or self._function_lookup.done()
        if not (may_wait and is_worker_free and has_unnamed_functions(named)):
            return named
        self._function_lookup = self._thread.submit(self._symbolizer.fetch, process)
        concurrent.futures.wait([self._function_lookup], _FUNCTION_WAIT_SECONDS)
        return self.named(process)

    def finish_later(self, ended: Process) -> None:
        if any(location.symbols is None for location in ended.locations):
            self._unfinished.append(ended)

    def _finish_ended(self) -> None:
        for _ in range(len(self._unfinished)):
            process = self._unfinished.popleft()
            self._symbolizer.fetch(process)
            if self._exits:
                self._exits.improve(self.named(process))

    def look_up(
        self, processes: list[Process], *, look_again: bool = False
    ) -> asyncio.Future[None]:
        def fetch() -> None:
            for process in processes:
                self._symbolizer.fetch(process, look_again=look_again)
            self._finish_ended()

        return asyncio.wrap_future(self._thread.submit(fetch))

    async def with_symbols(self, process: Process, patience: float | None = None) -> Process:
        """Those that are found within so many seconds. Its tasks keep their addresses."""
        await asyncio.wait([self.look_up([process])], timeout=patience)
        return await asyncio.to_thread(self._symbolizer.annotate, process)

    def _site_names_of(self, target: Target) -> SiteNames:
        return self._site_names.setdefault(target, SiteNames())

    def recheck_site_names(self, target: Target) -> None:
        """Makes the next scrape compare its cached names, as better debug files may have come."""
        self._site_names_of(target).may_be_outdated = True

    def holdings(self, target: Target) -> tuple[Process, Holdings]:
        """In the bookkeeper, like the next."""
        process, table = target.tabulated(SiteDetail.LIVE)
        if has_unnamed_functions(process):
            annotated = self._symbolizer.annotate(process)
            process, table = with_function_names(annotated), with_task_names(table, annotated)
        names = self._site_names_of(target)
        return process, names.holdings(process, table, self._symbolizer.annotate)

    def prepare_for_scrape(self, target: Target) -> None:
        """After a burst of new sites, the next scrape would have to name them all."""
        sites, names = target.segment.record_count(Table.SITES), self._site_names_of(target)
        if sites > names.sites_seen + _MANY_SITES:
            names.sites_seen = sites
            self.holdings(target)

    def close(self) -> None:
        self._symbolizer.close()
        self._thread.shutdown(cancel_futures=True)
        self._finish_ended()

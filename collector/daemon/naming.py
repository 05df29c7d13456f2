"""Schedules the lookups of symbols on a thread of their own, so that reading events never waits."""

import asyncio
import concurrent.futures
from collections import deque
from weakref import WeakKeyDictionary

from collector.analysis.spans import has_unnamed_functions, with_function_names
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
        # Ended processes whose captures were written before all their symbols were known.
        self._unfinished: deque[Process] = deque(maxlen=most_unfinished)
        # By id, the processes that use a file on which the symbol worker died.
        self._awaiting_retry: dict[str, Process] = {}
        self._most_unfinished = most_unfinished
        self._function_lookup: concurrent.futures.Future[None] | None = None
        self._site_names: WeakKeyDictionary[Target, SiteNames] = WeakKeyDictionary()
        self._renamed_ids: set[str] = set()  # of running processes that a retry gave new symbols

    @property
    def has_unfinished(self) -> bool:
        """Whether `look_up` has work to do even if it is given no process."""
        return bool(self._unfinished) or self._symbolizer.is_retry_due()

    def named(self, process: Process) -> Process:
        """The process with the symbols that are known by now. It does not wait for others."""
        return with_function_names(self._symbolizer.annotate(process))

    def of_ended(self, process: Process, *, may_wait: bool) -> Process:
        """Like `named`, but waits briefly for the names of tasks that are named by a function.

        An ended process's totals are added to the metrics once, under its tasks' names.
        """
        named = self.named(process)
        is_worker_free = not self._function_lookup or self._function_lookup.done()
        if not (may_wait and is_worker_free and has_unnamed_functions(named)):
            return named
        self._function_lookup = self._thread.submit(self._symbolizer.fetch, process)
        concurrent.futures.wait([self._function_lookup], _FUNCTION_WAIT_SECONDS)
        return self.named(process)

    def finish_later(self, ended: Process) -> None:
        """Queues an ended process that lacks symbols. Its capture is rewritten once it has them."""
        lacks_symbols = any(location.symbols is None for location in ended.locations)
        if lacks_symbols or self._symbolizer.awaits_retry(ended):
            self._unfinished.append(ended)

    def _fetch(self, process: Process, *, look_again: bool = False) -> None:
        self._symbolizer.fetch(process, look_again=look_again)
        if self._symbolizer.awaits_retry(process):
            self._awaiting_retry[process.id] = process
            if len(self._awaiting_retry) > self._most_unfinished:
                del self._awaiting_retry[next(iter(self._awaiting_retry))]

    def _retry_failed_files(self) -> None:
        self._symbolizer.begin_retries()
        waiting, self._awaiting_retry = self._awaiting_retry, {}
        for process in waiting.values():
            if process.running:
                self._fetch(process)
                self._renamed_ids.add(process.id)
            else:
                self._unfinished.append(process)

    def _finish_ended(self) -> None:
        for _ in range(len(self._unfinished)):
            process = self._unfinished.popleft()
            self._fetch(process)
            if self._exits:
                self._exits.improve(self.named(process))

    def look_up(
        self, processes: list[Process], *, look_again: bool = False
    ) -> asyncio.Future[None]:
        """Fetches these processes' symbols in the background, and then the queued ones'."""

        def fetch() -> None:
            for process in processes:
                self._fetch(process, look_again=look_again)
            if self._symbolizer.is_retry_due():
                self._retry_failed_files()
            self._finish_ended()

        return asyncio.wrap_future(self._thread.submit(fetch))

    async def with_symbols(self, process: Process, patience: float | None = None) -> Process:
        """The process with the symbols found within `patience` seconds. Tasks are not renamed."""
        await asyncio.wait([self.look_up([process])], timeout=patience)
        return await asyncio.to_thread(self._symbolizer.annotate, process)

    def _site_names_of(self, target: Target) -> SiteNames:
        return self._site_names.setdefault(target, SiteNames())

    def recheck_site_names(self, target: Target) -> None:
        """Makes the next scrape check its cached site names, in case better symbols have come."""
        self._site_names_of(target).may_be_outdated = True

    def holdings(self, target: Target) -> tuple[Process, Holdings]:
        """A snapshot, and its live bytes by site and task. Call it on the snapshot thread."""
        if target.id in self._renamed_ids:
            self._renamed_ids.discard(target.id)
            self.recheck_site_names(target)
        process = target.snapshot(SiteDetail.LIVE)
        if target.generated.has_news:
            target.generated.has_news = False
            self.recheck_site_names(target)
        if has_unnamed_functions(process):
            process = self.named(process)
        return process, self._site_names_of(target).holdings(process, self._symbolizer.annotate)

    def prepare_for_scrape(self, target: Target) -> None:
        """Names a burst of new sites now, so that the next scrape does not have to.

        Call it on the snapshot thread.
        """
        sites, names = target.segment.record_count(Table.SITES), self._site_names_of(target)
        if sites > names.sites_seen + _MANY_SITES:
            names.sites_seen = sites
            self.holdings(target)

    def close(self) -> None:
        self._symbolizer.close()
        self._thread.shutdown(cancel_futures=True)
        self._finish_ended()

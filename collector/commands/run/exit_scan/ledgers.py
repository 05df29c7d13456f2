"""Gives the threads that scan their access to the daemon's ledgers."""

import asyncio
import os
import threading
import time
from typing import TYPE_CHECKING

from collector import layout
from collector.arrays import np
from collector.commands.run.exit_scan.inheritance import Inheritance
from collector.commands.run.exit_scan.results import ExitScan
from collector.engine import EMPTY_HEAP, Ledger, SiteDetail, keep_departures
from collector.reading import completeness
from collector.reading.target import Target
from collector.ring import SegmentError
from collector.server import Daemon
from collector.tracee.errors import TraceError

if TYPE_CHECKING:
    from collector.tracee.registers import Thread

# With these the ledger only lacks some blocks. With any other, it may list blocks that are gone.
_HARMLESS_GAPS = {"paused", "thread_ignored"}
_MOST_BLOCKS_READ_AT_EXIT = 200_000
_LEAST_EMPTIED_BYTES = 1 << 20


def _take_last_reading(target: Target, ledger: Ledger) -> None:
    """Reads the parts of the process's resident memory, if that is quick.

    A heap that the program has just emptied is not read, since it would pass for fragmentation.
    """
    heaps = [heap.figures for heap in ledger.heaps.values()]
    malloc, latest = ledger.heaps.get(layout.MALLOC_HEAP, EMPTY_HEAP).figures, target.meter.latest
    earlier = latest.resident.parts.heap_used if latest else malloc.peak_bytes
    was_emptied = earlier > max(_LEAST_EMPTIED_BYTES, 10 * malloc.live_bytes)
    is_quick = sum(heap.live_blocks for heap in heaps) < _MOST_BLOCKS_READ_AT_EXIT
    if is_quick and target.meter.is_quick and not was_emptied:
        target.read_parts()
        target.measure_resident_bytes()


class Ledgers:
    def __init__(self, daemon: Daemon) -> None:
        """Must be made before the daemon reads its first event."""
        self._daemon, self._loop = daemon, asyncio.get_running_loop()
        self._inheritance = Inheritance(self._running_targets)
        # More scans at once than there are processors would only take more memory.
        self._turns = threading.Semaphore(len(os.sched_getaffinity(0)))
        keep_departures()
        daemon.before_retiring(lambda target, _: self._inheritance.keep(target))

    def _running_targets(self, retire_first: bool = False) -> tuple[Target, ...]:
        look = self._daemon.inspect(lambda t: t.targets) if retire_first else self._daemon.targets()
        return asyncio.run_coroutine_threadsafe(look, self._loop).result()

    def scan(self, id_: str, pid: int, stopped: list["Thread"]) -> ExitScan:
        """For a process that makes no more events. Raises TraceError if it cannot be scanned."""
        target = next((each for each in self._running_targets() if each.id == id_), None)
        if not target:
            raise TraceError("the daemon had no room for it; see --max-memory")
        try:
            segment = target.segment
            while segment.engine.reader.drain():
                pass
            ledger, header = segment.engine.ledger(SiteDetail.NONE), segment.current_header()
            gaps = completeness.incomplete_reasons(header, ledger, bool(target.damage()))
            if serious := sorted(set(gaps) - _HARMLESS_GAPS):
                raise TraceError(f"the record of its blocks is incomplete ({', '.join(serious)})")
            _take_last_reading(target, ledger)
            if not (count := ledger.heaps.get(layout.MALLOC_HEAP, EMPTY_HEAP).figures.live_blocks):
                return ExitScan(time.time(), 0.0)
            # NumPy is slow to load, so it waits until here. `np` loads it with our settings.
            np.empty(0)
            from collector.commands.run.exit_scan import marking

            with self._turns:
                return marking.scan(segment, pid, stopped, count, self._inheritance)
        except (SegmentError, ValueError) as error:  # it was killed, and its ledger is gone
            raise TraceError(f"its segment cannot be read: {error}") from error

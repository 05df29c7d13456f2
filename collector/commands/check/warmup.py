"""Watches each process through its warm-up and after it.

Whether a block is younger than the warm-up is decided by its own stamp, so that does not depend on
when the daemon got to run. But blocks that are freed before the end leave no such trace. For those,
readings of what each stack holds are taken all through the run.
"""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.commands.check.thread_stacks import counted_bytes
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.model import Process, RecordPart
from collector.reading.target import Target
from collector.server import Daemon

_SHORTEST_PAUSE_SECONDS = 0.005
# After a reading, the pause is this many times as long as the reading took.
_PAUSE_PER_WORK = 3
# A process with many stacks keeps fewer readings, so that they have `_MOST_ENTRIES` between them.
_FEWEST_READINGS, _MOST_READINGS, _MOST_ENTRIES = 32, 256, 2_000_000

DomainStack = tuple[str, int]


def bytes_by_stack(process: Process) -> Counter[DomainStack]:
    """What each stack holds, as far as that can count as growth."""
    live: Counter[DomainStack] = Counter()
    sites = process.sites
    columns = sites.values("domain"), sites.values("stack"), counted_bytes(process)
    for domain, stack, size in zip(*columns, strict=True):
        live[sites.domains[domain], stack] += size
    return live


class Reading(NamedTuple):
    """What each stack of a process held at one moment."""

    seconds: float  # since the process's start
    live_bytes: Counter[DomainStack]


@dataclass
class Measurements:
    """What the watcher has learnt about one process."""

    # The blocks that were allocated after the warm-up, and were still live at the end.
    young: list[RecordPart] = field(default_factory=list)
    # The last reading of the warm-up. It is kept apart, because `readings` is thinned out.
    baseline: Reading | None = None
    readings: list[Reading] = field(default_factory=list)
    spacing: float = 0  # the least time between two readings that are kept

    def add(self, reading: Reading, warmup: float) -> None:
        if reading.seconds <= warmup:
            self.baseline = reading
        if self.readings and reading.seconds - self.readings[-1].seconds < self.spacing:
            return
        self.readings.append(reading)
        room = _MOST_ENTRIES // (len(reading.live_bytes) + 1)
        if len(self.readings) > max(_FEWEST_READINGS, min(_MOST_READINGS, room)):
            del self.readings[1::2]
            self.spacing = reading.seconds / len(self.readings)


class Watcher:
    def __init__(self, daemon: Daemon, warmup: float, *, takes_readings: bool) -> None:
        self._warmup, self._takes_readings = warmup, takes_readings
        self.measurements: dict[str, Measurements] = defaultdict(Measurements)  # by process id
        self.unread_processes = 0  # whose segments the daemon rejected, or had no room for
        if warmup:
            daemon.before_retiring(self._note_end)

    def _note_end(self, target: Target, _: Process | None = None) -> None:
        self.measurements[target.id].young = target.live_after(self._warmup)

    def _read(self, targets: Iterable[Target]) -> float:
        """Takes a reading of each process. Returns the seconds of processor time that this took."""
        began = time.thread_time()
        for target in targets if self._takes_readings else ():
            process = target.snapshot(SiteDetail.LIVE)
            if process.mapping_domain and target.meter.is_quick:
                target.read_parts()
                process = target.snapshot(SiteDetail.LIVE)
            live = bytes_by_stack(process)
            seconds = target.segment.seconds_at(target.segment.engine.stamp_now())
            self.measurements[target.id].add(Reading(seconds, live), self._warmup)
        return time.thread_time() - began

    async def _keep_reading(self, daemon: Daemon) -> None:
        """This also runs when no readings are wanted, because each look finds the processes that
        have ended. For one that was killed, that is the only way to learn how long it ran."""
        while self._warmup:
            work = await daemon.inspect(lambda tracker: self._read(tracker.targets))
            await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_WORK * work))

    def _finish(self, tracker: Tracker) -> None:
        self.unread_processes = tracker.counts["rejected"] + tracker.counts["turned_away"]
        for target in tracker.targets if self._warmup else ():
            self._note_end(target)

    @contextlib.asynccontextmanager
    async def watching(self, daemon: Daemon) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            reading = group.create_task(self._keep_reading(daemon))
            yield
            reading.cancel()
        await daemon.inspect(self._finish)

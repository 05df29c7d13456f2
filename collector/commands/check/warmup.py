"""Watches each process through its warm-up and after it.

Which blocks are younger than the warm-up is decided by their own stamps, so it does not depend on
when the daemon got to run. The readings add what the blocks left at the end cannot show.
"""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.model import Process, RecordPart
from collector.reading.target import Target
from collector.server import Daemon

_SHORTEST_PAUSE_SECONDS = 0.005
_PAUSE_PER_WORK = 3
_FEWEST_READINGS, _MOST_READINGS, _MOST_ENTRIES = 32, 256, 2_000_000

DomainStack = tuple[str, int]  # the domain and the stack


class Measurement(NamedTuple):
    seconds: float  # since the process's start
    live_bytes: Counter[DomainStack]


@dataclass
class Measurements:
    """One process's."""

    young: list[RecordPart] = field(default_factory=list)  # at its end
    # The last one of the warm-up is kept apart, since the others are thinned.
    baseline: Measurement | None = None
    readings: list[Measurement] = field(default_factory=list)
    spacing: float = 0

    def add(self, reading: Measurement, warmup: float) -> None:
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
        self.measurements_by_process: dict[str, Measurements] = defaultdict(
            Measurements
        )  # by the process's id
        self.unread_processes = 0
        if warmup:
            daemon.before_retiring(self._note_end)

    def _note_end(self, target: Target, _: Process | None = None) -> None:
        self.measurements_by_process[target.id].young = target.live_after(self._warmup)

    def _read(self, targets: Iterable[Target]) -> float:
        """Returns the seconds of work, without the waits for other threads."""
        began = time.thread_time()
        for target in targets if self._takes_readings else ():
            live: Counter[DomainStack] = Counter()
            sites = target.snapshot(SiteDetail.LIVE).sites
            domains = map(sites.domains.__getitem__, sites.values("domain"))
            for domain, stack, size in zip(
                domains, sites.values("stack"), sites.values("live_bytes"), strict=True
            ):
                live[domain, stack] += size
            seconds = target.segment.seconds_at(target.segment.engine.stamp_now())
            self.measurements_by_process[target.id].add(Measurement(seconds, live), self._warmup)
        return time.thread_time() - began

    async def _keep_reading(self, daemon: Daemon) -> None:
        """Each look also notes who has ended, which is the only date that a killed process gets."""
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

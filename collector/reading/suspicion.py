"""Keeps a running process's leak suspects up to date.

They are judged only when a report or a scrape asks, so a daemon that nobody asks does no such work.
"""

import time

from collector.analysis import suspects
from collector.engine import Engine
from collector.model import Finding, Process
from collector.reading.estimates import never_freed
from collector.reading.history import REST_PER_WORK

_SHORTEST_REST_SECONDS = 2


class Suspicion:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.findings: tuple[Finding, ...] = ()
        self.due_at = 0.0  # when a scrape may next spend time on this process
        self.cost_seconds = 0.0  # the CPU time that the last judgement took
        self._judged_until: float | None = None  # the time of the last point that was judged

    def judge(self, process: Process) -> None:
        """Judges the process anew, unless its history has gained no point since the last time."""
        points = suspects.points_since_gap(process)
        self.due_at = max(self.due_at, time.monotonic() + _SHORTEST_REST_SECONDS)
        if not points or (points[-1].seconds == self._judged_until and process.running):
            return
        began = time.thread_time()
        named = self.trusted(process)
        try:
            is_late = suspects.unseen_points(process, points)
            keepers = never_freed(self._engine.reader.sampled_sites()) if is_late else ()
            self.findings = suspects.find(process, self._engine.ages, named, keepers)
        except ValueError:  # the segment was truncated, which the next read of its tables reports
            self.findings = ()
        self._judged_until = points[-1].seconds
        self.cost_seconds = time.thread_time() - began
        rest = REST_PER_WORK * self.cost_seconds
        self.due_at = time.monotonic() + max(_SHORTEST_REST_SECONDS, rest)

    def trusted(self, process: Process) -> tuple[Finding, ...]:
        """The latest findings, without those from before a gap in the events."""
        points = suspects.points_since_gap(process) if self.findings else []
        if not points:
            return ()
        gap_at = points[0].seconds if points[0].follows_gap else 0
        return tuple(found for found in self.findings if found.until_seconds > gap_at)

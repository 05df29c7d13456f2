"""Keeps a running process's leak suspects up to date.

They are judged when a report or a scrape asks. A process that grows is judged unasked too, since
its blocks may be gone by the time of its post-mortem.
"""

import math
import time
from collections.abc import Sequence

from collector.analysis import suspects
from collector.analysis.suspects.site_history import least_gain
from collector.engine import Engine
from collector.model import Finding, Point, Process
from collector.reading.estimates import never_freed
from collector.reading.history import REST_PER_WORK

_SHORTEST_REST_SECONDS = 2
# A suspect that was withdrawn any earlier was not withdrawn for the shutdown.
_LONGEST_SHUTDOWN_SECONDS = 3


class Suspicion:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.findings: tuple[Finding, ...] = ()
        self.due_at = 0.0  # when a scrape may next spend time on this process
        self.cost_seconds = 0.0  # the CPU time that the last judgement took
        self._judged_until: float | None = None  # the time of the last point that was judged
        self._least_live_bytes = math.inf  # at any point since then
        # By slot, the findings that were lately withdrawn, and when.
        self._withdrawn: dict[int, tuple[Finding, float]] = {}

    def may_be_outdated(self, latest: Point, sample_bytes: int) -> bool:
        """Whether a suspect could have come or gone. Call it for each point of the history."""
        live = sum(latest.live_bytes)
        self._least_live_bytes = min(self._least_live_bytes, live)
        return bool(self.findings) or live - self._least_live_bytes >= least_gain(sample_bytes)

    def _with_those_freed_at_end(
        self, process: Process, named: Sequence[Finding]
    ) -> tuple[Finding, ...]:
        """Call it after each judgement. `named` has the suspects from before that."""
        self._withdrawn |= {found.slot: (found, process.seconds) for found in named}
        standing = {found.slot for found in self.findings}
        self._withdrawn = {
            slot: (found, at)
            for slot, (found, at) in self._withdrawn.items()
            if slot not in standing and at > process.seconds - _LONGEST_SHUTDOWN_SECONDS
        }
        if process.running or not self._withdrawn:
            return self.findings
        earlier = [found for found, _ in self._withdrawn.values()]
        return (*self.findings, *suspects.freed_at_end(process, earlier, self._engine.ages))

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
            self.findings = self._with_those_freed_at_end(process, named)
        except ValueError:  # the segment was truncated, which the next read of its tables reports
            self.findings = ()
        self._judged_until, self._least_live_bytes = points[-1].seconds, sum(points[-1].live_bytes)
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

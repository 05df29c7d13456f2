"""Puts the ends of processes in order without the wall clock, which can be set back.

Process.end_order is (boot number, boot id, nanoseconds). The nanoseconds are CLOCK_MONOTONIC's,
which starts again at each boot. So a daemon that finds a stored exit from another boot takes a
higher boot number than that one's.
"""

import contextlib
import time
from pathlib import Path

from collector.ring import Segment, SegmentError


def _boot_id() -> int:
    """Without /proc, each daemon counts as a boot of its own."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/sys/kernel/random/boot_id").read_text()[:8], 16)
    return time.time_ns()


class EndOrder:
    def __init__(self) -> None:
        # The date makes a good first number: it is likely to be above any that we do not know of.
        self._boot = int(time.time()), _boot_id()
        self._earliest_ns = 0

    def continue_after(self, stored: tuple[int, ...]) -> None:
        """Makes every later result sort after this order, which an earlier daemon gave out."""
        if len(stored) != len(self.earliest()):
            return
        number, boot_id, nanoseconds = stored
        if boot_id == self._boot[1]:
            self._boot, self._earliest_ns = (number, boot_id), max(self._earliest_ns, nanoseconds)
        elif number >= self._boot[0]:
            self._boot = number + 1, self._boot[1]

    def earliest(self) -> tuple[int, ...]:
        """For a process that ended at an unknown time before this daemon started."""
        return *self._boot, self._earliest_ns + 1

    def of(self, segment: Segment, alive_at_ns: int) -> tuple[int, ...]:
        """Only exit() leaves a time in the segment. Any other process is taken to have ended at
        `alive_at_ns`, or at its start if that is later."""
        exit_stamp = 0
        with contextlib.suppress(SegmentError):
            exit_stamp = segment.current_header().exit_stamp
        age = segment.seconds_at(segment.engine.stamp_now())
        seconds_ago = max(0.0, age - segment.seconds_at(exit_stamp))
        ended_ns = max(
            time.monotonic_ns() - int(seconds_ago * 1e9), 0 if exit_stamp else alive_at_ns
        )
        return max((*self._boot, ended_ns), self.earliest())

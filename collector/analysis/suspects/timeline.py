"""The two clocks by which a site's history is judged, and arithmetic on curves over them.

One clock is the time. The other counts the process's allocations, and so stands still while the
process is idle. A leak that follows the traffic is steady by the second clock, even through a quiet
night. A leak that follows a timer is steady by the first.
"""

import bisect
import itertools
import operator
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.model import Point

FEWEST_POINTS = 9
SHORTEST_SECONDS = 8
_START_UP_SHARE = 1 / 16  # of the history, which is not judged
_SHORTENING = 0.8  # each stretch that is tried is this share of the one before
PERIODS_PER_POINT = 3


def held_at(point: Point, slot: int) -> int:
    """The bytes that a site held at a point.

    A point lists only the largest sites. For any other, this gives the most that it can have held.
    """
    slots = memoryview(point.slots).cast("I")
    at = bisect.bisect_left(slots, slot)
    is_kept = at < len(slots) and slots[at] == slot
    return memoryview(point.held_bytes).cast("Q")[at] if is_kept else point.floor


def held_by_slot(point: Point) -> dict[int, int]:
    sizes = memoryview(point.held_bytes).cast("Q")
    return dict(zip(memoryview(point.slots).cast("I"), sizes, strict=True))


class Curve(NamedTuple):
    """Values at rising positions, joined by straight lines."""

    positions: Sequence[float]
    values: Sequence[float]

    def at(self, position: float) -> float:
        """If several values have this position, the first counts."""
        positions, values = self
        after = bisect.bisect_left(positions, position)
        if after in (0, len(positions)):
            return values[-1 if after else 0]
        share = (position - positions[after - 1]) / (positions[after] - positions[after - 1])
        return values[after - 1] + share * (values[after] - values[after - 1])

    def gain(self, start: float, end: float) -> float:
        return self.at(end) - self.at(start)

    def between(self, start: float, end: float) -> Sequence[float]:
        return self.values[
            bisect.bisect_left(self.positions, start) : bisect.bisect_right(self.positions, end)
        ]

    def height(self, start: float, end: float) -> float:
        """The mean height of the curve, by the area under it."""
        inner = slice(
            bisect.bisect_right(self.positions, start), bisect.bisect_left(self.positions, end)
        )
        heights = [self.at(start), *self.values[inner], self.at(end)]
        widths = differences([start, *self.positions[inner], end])
        doubled = map(operator.add, heights, heights[1:])
        return sum(map(operator.mul, widths, doubled)) / (2 * (end - start))

    def mean(self, start: float, end: float) -> float:
        return statistics.fmean([*self.between(start, end), self.at((start + end) / 2)])


def spaced(start: float, end: float, parts: int) -> list[float]:
    """The bounds of so many equal parts."""
    return [start + (end - start) * part / parts for part in range(parts)] + [end]


def differences(values: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in itertools.pairwise(values)]


def _subdivided(values: Sequence[float]) -> list[float]:
    parts = (spaced(*pair, PERIODS_PER_POINT)[1:] for pair in itertools.pairwise(values))
    return [values[0], *itertools.chain.from_iterable(parts)]


class Clock:
    """What one clock read at each point of a history."""

    def __init__(self, readings: Sequence[float], seconds: Sequence[float]) -> None:
        self.readings, self.now = readings, readings[-1]
        # Live blocks are grouped by birth into periods, which are finer than the points.
        self.period_ends = _subdivided(readings)
        self.seconds_at, self.reading_at = Curve(readings, seconds).at, Curve(seconds, readings).at
        self.warm_at = readings[0] + (self.now - readings[0]) * _START_UP_SHARE
        self.stretch_starts = list(self._stretch_starts())

    def seconds_between(self, start: float, end: float) -> float:
        return self.seconds_at(end) - self.seconds_at(start)

    def _stretch_starts(self) -> Iterator[float]:
        """Where each stretch begins, the longest first. The short ones find a late leak."""
        last_point = bisect.bisect_left(self.readings, self.now)
        start = self.warm_at
        while (
            last_point - bisect.bisect_left(self.readings, start) + 1 >= FEWEST_POINTS
            and self.seconds_between(start, self.now) >= SHORTEST_SECONDS
        ):
            yield start
            start = self.now - (self.now - start) * _SHORTENING


class Timeline:
    """A history's points on both clocks."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.seconds = list(itertools.accumulate((point.seconds for point in points), max))
        self.time = self.activity = Clock(self.seconds, self.seconds)
        self.clocks = [self.time]
        # Version 1 of the capture and of the saved state did not count allocations. A process is
        # taken to have allocated evenly until the first point that has a count.
        if counted := next((point for point in points if point.allocations), None):
            pace = (counted.allocations or 0) / max(counted.seconds, 1)
            counts = (pace * p.seconds if p.allocations is None else p.allocations for p in points)
            self.activity = Clock(list(itertools.accumulate(counts, max)), self.seconds)
            self.clocks.insert(0, self.activity)

    def is_overdue(self, earlier: float, last: float, patience: float) -> bool:
        """Whether the next event is late by both clocks, given the times of the last two.

        It is late after `patience` times the gap between those two.
        """
        return all(
            clock.now - clock.reading_at(last)
            > patience * (clock.reading_at(last) - clock.reading_at(earlier))
            for clock in self.clocks
        )

"""Growth since a time, and leak suspects, from a process's history.

A site's growth counts its live and unverified bytes, and never reaches back over a gap, where a
lost free would pass for growth.
"""

import bisect
import heapq
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.site_table import SiteTable
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Point, Process

_START = Point(0.0, None, (), ())

_CANDIDATES = 200
_FEWEST_POINTS = 6
_FEWEST_HIGHS = 4
_SHORTEST_RECENT_SECONDS = 30
_FEW_BLOCKS = 8
_MANY_HIGHS = 16
_FEWEST_DOUBLINGS, _LEAST_DOUBLING = 3, 1.4
_SIGMAS = 2.5

SizesOverTime = list[tuple[float, int]]  # seconds and bytes


class Suspect(NamedTuple):
    row: int
    grown_bytes: int
    seconds: float  # over which it grew
    score: float

    @property
    def bytes_per_hour(self) -> int:
        return round(self.grown_bytes * 3600 / self.seconds)


def held_at(point: Point, slot: int) -> int:
    """At most, for a site that was too small to be kept."""
    slots = memoryview(point.slots).cast("I")
    at = bisect.bisect_left(slots, slot)
    is_kept = at < len(slots) and slots[at] == slot
    return memoryview(point.held_bytes).cast("Q")[at] if is_kept else point.floor


def _value_at(series: SizesOverTime, seconds: float) -> tuple[float, int]:
    return min(series, key=lambda point: abs(point[0] - seconds))


def _rate(series: SizesOverTime, start: float, end: float) -> float:
    (began, first), (ended, last) = _value_at(series, start), _value_at(series, end)
    return (last - first) / (ended - began) if ended > began else 0


def _highs(series: SizesOverTime) -> list[float]:
    """When it passed all that came before."""
    peaks = itertools.accumulate((size for _, size in series), max)
    return [
        seconds for (seconds, size), peak in zip(series[1:], peaks, strict=False) if size > peak
    ]


def _is_sustained(series: SizesOverTime) -> bool:
    """It keeps passing its earlier highs, well beyond its ups and downs, and does not slow."""
    (start, first), (end, last) = series[0], series[-1]
    highs, middle = _highs(series), (start + end) / 2
    if len(highs) < _FEWEST_HIGHS or highs[-1] - highs[0] < (end - start) / 2:
        return False
    peaks = itertools.accumulate((size for _, size in series), max)
    deepest_fall = max(peak - size for (_, size), peak in zip(series, peaks, strict=True))
    longest_rest = max(later - earlier for earlier, later in itertools.pairwise(highs))
    return (
        end - highs[-1] <= 1.5 * longest_rest
        and last - first > 2 * deepest_fall
        and _rate(series, middle, end) >= _rate(series, start, middle) / 2
    )


def _is_beyond_chance(part: SizesOverTime, noise: float) -> bool:
    """`noise` is the standard error of a difference between two of its values."""
    return part[-1][1] - _value_at(part, (part[0][0] + part[-1][0]) / 2)[1] > _SIGMAS * noise


def _keeps_doubling(series: SizesOverTime) -> bool:
    """As a vector does, whose rests double too: the next step is not yet overdue."""
    steps = [
        (at, size / max(1, before))
        for (_, before), (at, size) in itertools.pairwise(series)
        if size != before
    ]
    return (
        len(steps) >= _FEWEST_DOUBLINGS
        and all(factor >= _LEAST_DOUBLING for _, factor in steps[-_FEWEST_DOUBLINGS:])
        and series[-1][0] - steps[-1][0] <= 2.5 * (steps[-1][0] - steps[-2][0])
    )


def _sustained_part(series: SizesOverTime, noise: float) -> SizesOverTime | None:
    """All but its start-up; or else a recent part, for a leak that began late."""
    start, end = series[0][0], series[-1][0]
    length, late_rate = (end - start) * 7 / 8, _rate(series, (start + end) / 2, end)
    is_whole, highest = True, max(size for _, size in series)
    while is_whole or length >= _SHORTEST_RECENT_SECONDS:
        part = [point for point in series if point[0] >= end - length]
        if len(part) >= _FEWEST_POINTS and _is_sustained(part) and _is_beyond_chance(part, noise):
            # Seen closely, a cache that is slowly filling up and a sawtooth both rise steadily.
            earlier = max((size for seconds, size in series if seconds < end - length), default=0)
            rise = max(size for _, size in part) - part[0][1]
            is_new = (
                _rate(part, end - length, end) >= 0.7 * late_rate and highest - earlier > rise / 2
            )
            if is_whole or is_new:
                return part
        is_whole, length = False, length / 2
    return None


class Trends:
    def __init__(self, process: Process, table: SiteTable, since: Since = AFTER_WARM_UP) -> None:
        self._process, self._table, self._since = process, table, since
        self._held = list(map(operator.add, table.live_bytes, table.unverified_bytes))
        points = [point for point in process.history if point.seconds < process.seconds]
        unverified = sum(heap.figures.unverified_bytes for heap in process.heaps)
        gaps = [index for index, point in enumerate(points) if point.follows_gap]
        has_new_gap = unverified > (sum(points[-1].unverified_bytes) if points else 0)
        if has_new_gap or process.collection == "detached" or not process.seconds:
            self._points = []  # a capture from before histories has no `seconds`
        elif gaps:
            self._points = points[gaps[-1] :]
        else:
            # A gap before our first look leaves no unverified block to tell of it.
            began_unseen = {"daemon_restarted", "events_lost"} & set(process.incomplete_reasons)
            self._points = points if began_unseen else [_START, *points]
        wanted = since.age_of(process.started_at, process.seconds)
        self._baseline = min(self._points, key=lambda p: abs(p.seconds - wanted), default=None)

    @property
    def baseline_seconds(self) -> float | None:
        """The process's age at the kept moment that is nearest to the wanted one."""
        return self._baseline.seconds if self._baseline else None

    def heap_growth(self) -> dict[str, int | None]:
        growth: dict[str, int | None] = {}
        for heap in self._process.heaps:
            growth[heap.domain] = None
            if point := self._baseline:
                then = (*point.live_bytes[heap.id :][:1], *point.unverified_bytes[heap.id :][:1])
                growth[heap.domain] = (
                    heap.figures.live_bytes + heap.figures.unverified_bytes - sum(then)
                )
        return growth

    def _growth_from(self, point: Point) -> list[int | None]:
        then = dict(
            zip(
                memoryview(point.slots).cast("I"),
                memoryview(point.held_bytes).cast("Q"),
                strict=True,
            )
        )
        floor, unknown = point.floor, None if point.floor else 0
        return [
            held - then[slot] if slot in then else held - floor if held > floor else unknown
            for slot, held in zip(self._table.slots, self._held, strict=True)
        ]

    def growth(self) -> Sequence[int | None]:
        """By row. Of a site too small to have been kept, it is the least possible, or None."""
        return self._growth_from(self._baseline) if self._baseline else [None] * len(self._held)

    def _candidates(self, points: list[Point]) -> set[int]:
        rows: set[int] = set()
        for point in (points[len(points) // 8], points[len(points) // 2], points[-_FEWEST_POINTS]):
            grown = {
                row: size for row, size in enumerate(self._growth_from(point)) if size and size > 0
            }
            rows.update(heapq.nlargest(_CANDIDATES, grown, key=grown.__getitem__))
        return rows

    def _staying(self, row: int, part: SizesOverTime) -> float:
        """From 0 to 1: a leak's blocks stay, and a busier service's working set is young."""
        birth, blocks = self._table.mean_birth_ms[row], self._table.live_blocks[row]
        # A buffer that grows by reallocation is always young.
        if birth is None or blocks <= _FEW_BLOCKS:
            return 1
        return min(
            1, max(0, self._process.seconds - birth / 1000) / ((part[-1][0] - part[0][0]) / 4)
        )

    def _suspect(self, row: int, points: list[Point]) -> Suspect | None:
        slot, held = self._table.slots[row], self._held[row]
        series = [*((p.seconds, held_at(p, slot)) for p in points), (self._process.seconds, held)]
        # Where sampled blocks are freed and others drawn, even a constant size wanders.
        has_fallen = any(later < earlier for (_, earlier), (_, later) in itertools.pairwise(series))
        part = _sustained_part(
            series, math.sqrt(2 * held * self._process.sample_bytes) * has_fallen
        )
        if not part and self._table.live_blocks[row] <= _FEW_BLOCKS and _keeps_doubling(series):
            part = series
        if not part or not self._table.live_bytes[row]:
            return None
        staying, grown_bytes = self._staying(row, part), part[-1][1] - part[0][1]
        if staying >= 0.5 or (staying >= 0.1 and len(_highs(part)) >= _MANY_HIGHS):
            return Suspect(row, grown_bytes, part[-1][0] - part[0][0], grown_bytes * staying)
        return None

    def suspects(self) -> list[Suspect]:
        """The likeliest first."""
        asked = 0.0 if self._since == AFTER_WARM_UP else self.baseline_seconds or 0.0
        points = [p for p in self._points if p is not _START and p.seconds >= asked]
        if len(points) < _FEWEST_POINTS:
            return []
        suspects = (self._suspect(row, points) for row in self._candidates(points))
        return sorted(filter(None, suspects), key=lambda suspect: -suspect.score)

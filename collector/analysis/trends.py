"""Works out from a process's history how much its sites have grown, and which look like leaks.

The history is a list of points, each with the bytes that the largest sites held at one time. A
site's growth is what it holds now, less what it held at an earlier point, the baseline. Both count
live and unverified bytes. The baseline never lies before a gap (a time when events were lost),
because a free that was lost would look like growth.

A leak suspect is a site whose size keeps rising and whose blocks are old. docs/reports.md lists the
tests, and the healthy pattern that each one rules out.
"""

import bisect
import functools
import itertools
import math
from typing import NamedTuple

from collector.analysis.grouping import largest
from collector.arrays import Array, np
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Point, Process
from collector.sites import Site

# Stands for the process's start, when it held nothing.
_START = Point(0.0, None, (), ())

_CANDIDATES = 200  # how many of the sites that grew most since a point are tested
_FEWEST_POINTS = 6  # with fewer points of history, nothing is a suspect
_FEWEST_HIGHS = 4
_SHORTEST_RECENT_SECONDS = 30  # the shortest stretch that is tried for a leak that began late
_FEW_BLOCKS = 8  # a site with no more blocks than this may be a buffer that is reallocated
_MANY_HIGHS = 16  # a site with this many highs is a suspect even if its blocks are fairly young
# A vector must have made this many steps, each by at least this factor.
_FEWEST_DOUBLINGS, _LEAST_DOUBLING = 3, 1.4
_SIGMAS = 2.5  # by how many standard errors a sampled site must have risen

SizesOverTime = list[tuple[float, int]]  # seconds and bytes


class Suspect(NamedTuple):
    """A site that looks like a leak. Suspects are ranked by `score`, the highest first."""

    row: int
    grown_bytes: int
    seconds: float  # over which it grew
    score: float

    @property
    def bytes_per_hour(self) -> int:
        return round(self.grown_bytes * 3600 / self.seconds)


class Growth(NamedTuple):
    """By how much each of a process's sites has grown."""

    bytes: Array  # signed, and 0 where it is not known
    is_known: Array

    @classmethod
    def unknown(cls, sites: int) -> "Growth":
        return cls(np.zeros(sites, np.int64), np.zeros(sites, bool))

    def at(self, row: int) -> int | None:
        return int(self.bytes[row]) if self.is_known[row] else None


def by_slot(slots: Array, listed_slots: Array, values: Array) -> tuple[Array, Array]:
    """Looks slots up among rising `listed_slots`. Gives their values, and which were listed."""
    if not len(listed_slots):
        return np.zeros(len(slots), np.uint64), np.zeros(len(slots), bool)
    at = np.searchsorted(listed_slots, slots).clip(max=len(listed_slots) - 1)
    is_listed = listed_slots[at] == slots
    return values[at] * is_listed, is_listed


def held_at(point: Point, slot: int) -> int:
    """The bytes that a site held at a point.

    A point lists only the largest sites. For any other, this gives the most that it can have held.
    """
    slots = memoryview(point.slots).cast("I")
    at = bisect.bisect_left(slots, slot)
    is_kept = at < len(slots) and slots[at] == slot
    return memoryview(point.held_bytes).cast("Q")[at] if is_kept else point.floor


def _value_at(series: SizesOverTime, seconds: float) -> tuple[float, int]:
    """The (seconds, bytes) pair that is nearest to a time."""
    return min(series, key=lambda point: abs(point[0] - seconds))


def _rate(series: SizesOverTime, start: float, end: float) -> float:
    """The growth between two times, in bytes a second."""
    (began, first), (ended, last) = _value_at(series, start), _value_at(series, end)
    return (last - first) / (ended - began) if ended > began else 0


def _highs(series: SizesOverTime) -> list[float]:
    """The times at which the size was greater than ever before."""
    peaks = itertools.accumulate((size for _, size in series), max)
    return [
        seconds for (seconds, size), peak in zip(series[1:], peaks, strict=False) if size > peak
    ]


def _is_sustained(series: SizesOverTime) -> bool:
    """Whether a size rises steadily, and is still rising.

    It must have reached new highs over at least half of the time, with the next one not overdue. It
    must have gained more than twice its deepest fall, which rules out a queue that fills and
    empties. And its second half must rise at least half as fast as its first, which rules out a
    cache that is levelling off.
    """
    (start, first), (end, last) = series[0], series[-1]
    highs, middle = _highs(series), (start + end) / 2
    if len(highs) < _FEWEST_HIGHS or highs[-1] - highs[0] < (end - start) / 2:
        return False
    peaks = itertools.accumulate((size for _, size in series), max)
    deepest_fall = max(peak - size for (_, size), peak in zip(series, peaks, strict=True))
    longest_pause = max(later - earlier for earlier, later in itertools.pairwise(highs))
    return (
        end - highs[-1] <= 1.5 * longest_pause
        and last - first > 2 * deepest_fall
        and _rate(series, middle, end) >= _rate(series, start, middle) / 2
    )


def _is_beyond_chance(part: SizesOverTime, noise: float) -> bool:
    """Whether the rise over the second half of `part` is too large to be an accident of sampling.

    `noise` is the standard error of the difference between two of its sizes.
    """
    return part[-1][1] - _value_at(part, (part[0][0] + part[-1][0]) / 2)[1] > _SIGMAS * noise


def _keeps_doubling(series: SizesOverTime) -> bool:
    """Whether a size grows like a vector that is filled at a steady pace.

    A vector doubles in steps that are ever further apart, so it reaches too few highs for
    `_is_sustained`. It counts as growing until its next step is overdue.
    """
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
    """The longest stretch up to now over which the size rises steadily, or None.

    The first try is the whole series without its first eighth, which is taken for start-up. Each
    further try is half as long, to find a leak that began late.
    """
    start, end = series[0][0], series[-1][0]
    length, late_rate = (end - start) * 7 / 8, _rate(series, (start + end) / 2, end)
    is_whole, highest = True, max(size for _, size in series)
    while is_whole or length >= _SHORTEST_RECENT_SECONDS:
        part = [point for point in series if point[0] >= end - length]
        if len(part) >= _FEWEST_POINTS and _is_sustained(part) and _is_beyond_chance(part, noise):
            # Over a short stretch, a cache that is nearly full and one tooth of a sawtooth also
            # rise steadily. So a recent rise must not be slowing, and must pass the earlier highs.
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
    """The growth of one process since the time `since`, and its leak suspects."""

    def __init__(self, process: Process, since: Since = AFTER_WARM_UP) -> None:
        self._process, self._since = process, since
        points = [point for point in process.history if point.seconds < process.seconds]
        unverified = sum(heap.figures.unverified_bytes for heap in process.heaps)
        gaps = [index for index, point in enumerate(points) if point.follows_gap]
        has_new_gap = unverified > (sum(points[-1].unverified_bytes) if points else 0)
        if has_new_gap or process.collection == "detached":
            self._points = []
        elif gaps:
            self._points = points[gaps[-1] :]
        else:
            # A gap before the first point is not marked in the history. If there may have been
            # one, the process's start cannot serve as a baseline.
            began_unseen = {"daemon_restarted", "events_lost"} & set(process.incomplete_reasons)
            self._points = points if began_unseen else [_START, *points]
        wanted = since.age_of(process.started_at, process.seconds)
        self._baseline = min(self._points, key=lambda p: abs(p.seconds - wanted), default=None)

    @property
    def baseline_seconds(self) -> float | None:
        """The process's age at the baseline, which is the usable point nearest to `since`.

        It is None if there is no usable point, and growth is then unknown.
        """
        return self._baseline.seconds if self._baseline else None

    def heap_growth(self) -> dict[str, int | None]:
        """The growth of each domain, in bytes."""
        growth: dict[str, int | None] = {}
        for heap in self._process.heaps:
            growth[heap.domain] = None
            if point := self._baseline:
                then = (*point.live_bytes[heap.id :][:1], *point.unverified_bytes[heap.id :][:1])
                growth[heap.domain] = (
                    heap.figures.live_bytes + heap.figures.unverified_bytes - sum(then)
                )
        return growth

    @functools.cached_property
    def _held(self) -> Array:
        sites = self._process.sites
        return sites.column("live_bytes") + sites.column("unverified_bytes")

    def _growth_from(self, point: Point) -> Growth:
        then, is_kept = by_slot(
            self._process.sites.stored("slot"),
            np.frombuffer(point.slots, np.uint32),
            np.frombuffer(point.held_bytes, np.uint64),
        )
        then[~is_kept] = floor = np.uint64(point.floor)
        is_known = is_kept | (self._held > floor) | (floor == 0)
        return Growth((self._held - then).view(np.int64) * is_known, is_known)

    def growth(self) -> Growth:
        """A site that was too small to be in the history gets its least possible growth, if any."""
        if self._baseline:
            return self._growth_from(self._baseline)
        return Growth.unknown(len(self._process.sites))

    def _candidates(self, points: list[Point]) -> set[int]:
        """The rows worth testing: those that grew most since an early, a middle or a late point."""
        rows: set[int] = set()
        for point in (points[len(points) // 8], points[len(points) // 2], points[-_FEWEST_POINTS]):
            grown = self._growth_from(point).bytes
            rows.update(row for row in largest(grown, _CANDIDATES).tolist() if grown[row] > 0)
        return rows

    def _relative_age(self, site: Site, part: SizesOverTime) -> float:
        """How old a site's blocks are, from 0 (new) to 1 (a quarter of `part`'s length or more).

        Leaked blocks stay, and so grow old. A service that merely gets busier also grows, but its
        blocks are young.
        """
        birth, blocks = site.mean_birth_ms, site.figures.live_blocks
        # A buffer that grows by reallocation is always young, so age says nothing about it.
        if birth is None or blocks <= _FEW_BLOCKS:
            return 1
        return min(
            1, max(0, self._process.seconds - birth / 1000) / ((part[-1][0] - part[0][0]) / 4)
        )

    def _suspect(self, row: int, site: Site, points: list[Point]) -> Suspect | None:
        slot, held = site.slot, int(self._held[row])
        series = [*((p.seconds, held_at(p, slot)) for p in points), (self._process.seconds, held)]
        # If a sampled site frees blocks and allocates others, its estimate wanders even though its
        # true size is constant. An estimate that has never fallen shows no such noise.
        has_fallen = any(later < earlier for (_, earlier), (_, later) in itertools.pairwise(series))
        part = _sustained_part(
            series, math.sqrt(2 * held * self._process.sample_bytes) * has_fallen
        )
        if not part and site.figures.live_blocks <= _FEW_BLOCKS and _keeps_doubling(series):
            part = series
        if not part or not site.figures.live_bytes:
            return None
        relative_age, grown_bytes = self._relative_age(site, part), part[-1][1] - part[0][1]
        if relative_age >= 0.5 or (relative_age >= 0.1 and len(_highs(part)) >= _MANY_HIGHS):
            return Suspect(row, grown_bytes, part[-1][0] - part[0][0], grown_bytes * relative_age)
        return None

    def suspects(self) -> list[Suspect]:
        """The sites that look like leaks, the likeliest first."""
        asked = 0.0 if self._since == AFTER_WARM_UP else self.baseline_seconds or 0.0
        points = [p for p in self._points if p is not _START and p.seconds >= asked]
        if len(points) < _FEWEST_POINTS:
            return []
        rows = sorted(self._candidates(points))
        candidates = zip(rows, self._process.sites.rows(rows), strict=True)
        # Blocks that are freed without the shim pile up exactly as leaked ones do.
        is_bypassed = "shim_bypassed" in self._process.incomplete_reasons
        suspects = (
            self._suspect(row, site, points)
            for row, site in candidates
            if not (is_bypassed and site.domain == "malloc")
        )
        return sorted(filter(None, suspects), key=lambda suspect: -suspect.score)

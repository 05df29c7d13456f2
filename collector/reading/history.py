"""A process's history: a list of points, each with what its heaps and largest sites held.

Old points are thinned out, so that a week of history takes a fixed amount of memory.
"""

import itertools
import operator
import time
import zlib
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence

from collector.engine import SiteRows
from collector.model import Point
from collector.parts import ProgramTotal, Resident

KEPT_SECONDS = 7 * 86400
# Two neighbouring points may lie apart by this share of their age. That gives MOST_POINTS over a
# week.
_SPACING = 1 / 12
MOST_POINTS = 256
# The same share, for ages that are counted in the process's allocations. An idle process makes
# none, so the points of its last busy time stay, and with them its leak suspects.
_SPACING_IN_ALLOCATIONS = 1 / 6
_BYTES_PER_SITE = 12 * MOST_POINTS
FEWEST_SITES, MOST_SITES = 64, 8192
_THINNED_EVERY = 8

_YOUNG_SECONDS, _YOUNG_INTERVAL_SECONDS, _INTERVAL_SECONDS = 120, 0.5, 5
# After a point that took long to make, the next waits this many times as long.
REST_PER_WORK = 50


def sites_per_history(memory_bytes: int, processes: int) -> int:
    """How many sites a point may keep. It is a power of two, so that it rarely changes."""
    share = memory_bytes // processes // _BYTES_PER_SITE
    return min(MOST_SITES, 1 << max(FEWEST_SITES, share).bit_length() - 1)


def thinned(points: Sequence[Point]) -> list[Point]:
    """Drops the points that have expired or lie too close. A later point inherits their gaps."""
    kept = _thinned(points, points[-1].allocations)
    return kept if len(kept) <= MOST_POINTS - _THINNED_EVERY else _thinned(points, None)


def _thinned(points: Sequence[Point], allocations: int | None) -> list[Point]:
    """With the count of `allocations` by now, it also keeps what is far apart by that count."""
    now = points[-1].seconds

    def are_far_apart(earlier: Point, later: Point) -> bool:
        if later.seconds - earlier.seconds > (now - later.seconds) * _SPACING:
            return True
        if not allocations or earlier.allocations is None or later.allocations is None:
            return False
        age = allocations - later.allocations
        return later.allocations - earlier.allocations > age * _SPACING_IN_ALLOCATIONS

    expired = sum(now - point.seconds > KEPT_SECONDS for point in points)
    had_gap, points = any(point.follows_gap for point in points[: expired + 1]), points[expired:]
    kept, has_gap = [points[0]._replace(follows_gap=had_gap)], False
    for point, following in itertools.pairwise(points[1:]):
        has_gap |= point.follows_gap
        if are_far_apart(kept[-1], following):
            kept.append(point._replace(follows_gap=True) if has_gap else point)
            has_gap = False
    return kept + [p._replace(follows_gap=p.follows_gap or has_gap) for p in points[1:][-1:]]


def _with_sites(
    point: Point, slots: Sequence[int], held: Sequence[int], most: int, also: Collection[int] = ()
) -> Point:
    """The point with the `most` largest of these sites, and those whose slots are in `also`."""
    floor = sorted(held)[-most - 1] if len(held) > most else 0
    floor = max(floor, point.floor)
    chosen = [size > floor for size in held]
    if also:
        chosen = [is_large or slot in also for is_large, slot in zip(chosen, slots, strict=True)]
    return point._replace(
        slots=array("I", itertools.compress(slots, chosen)).tobytes(),
        held_bytes=array("Q", itertools.compress(held, chosen)).tobytes(),
        floor=floor,
    )


def narrowed(points: Iterable[Point], most_sites: int, also: Collection[int] = ()) -> list[Point]:
    """The same points, each with only so many sites, and those whose slots are in `also`."""
    return [
        _with_sites(p, array("I", p.slots), array("Q", p.held_bytes), most_sites, also)
        if len(p.slots) > 4 * most_sites
        else p
        for p in points
    ]


def outline(points: Iterable[Point]) -> tuple[Point, ...]:
    """The same points, without their sites."""
    return tuple(point._replace(slots=b"", held_bytes=b"") for point in points)


def _by_heap(heaps: list[int], sizes: list[int]) -> tuple[int, ...]:
    sums = [0] * (max(heaps, default=0) + 1)
    for heap, size in itertools.compress(zip(heaps, sizes, strict=True), sizes):
        sums[heap] += size
    return tuple(total % 2**64 for total in sums)


class History:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self._checksum: int | None = None
        self._most_sites = MOST_SITES
        self._added = 0
        self._due_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def _point(self, seconds: float, resident: int | None, packed_rows: bytes) -> Point:
        """Makes a point. If no site has changed, it shares the arrays of the previous one."""
        checksum, self._checksum = self._checksum, zlib.crc32(packed_rows)
        if checksum == self._checksum:
            return self._like_the_last(seconds, resident)
        rows = SiteRows.of(packed_rows)
        heaps, live, unverified = (
            rows.heaps.tolist(),
            rows.live_bytes.tolist(),
            rows.unverified_bytes.tolist(),
        )
        point = Point(seconds, resident, _by_heap(heaps, live), _by_heap(heaps, unverified))
        held = (
            [size % 2**64 for size in map(operator.add, live, unverified)]
            if any(unverified)
            else live
        )
        return _with_sites(point, rows.slots, held, self._most_sites)

    def add(
        self,
        seconds: float,
        resident: int | None,
        packed_rows: bytes,
        most_sites: int,
        allocations: int | None = None,
        unverified: Mapping[int, int] | None = None,
    ) -> None:
        """`unverified` has each heap's unverified bytes, if those are not just its sites' sum."""
        began = time.thread_time()
        if most_sites < self._most_sites:
            self.points = narrowed(self.points, most_sites)
        self._most_sites = most_sites
        point = self._point(seconds, resident, packed_rows)
        if unverified:
            by_heap = _by_heap(list(unverified), list(unverified.values()))
            point = point._replace(unverified_bytes=by_heap)
        # Only a gap makes blocks unverified, so a rise in those bytes shows that there was one.
        earlier = sum(self.points[-1].unverified_bytes) if self.points else 0
        point = point._replace(follows_gap=sum(point.unverified_bytes) > earlier)
        self._append(point._replace(allocations=allocations), time.thread_time() - began)

    def repeat(self, seconds: float, resident: int | None) -> None:
        """Adds a point at which the sites hold what they held at the previous one."""
        self._append(self._like_the_last(seconds, resident), 0)

    def note_parts(self, resident: Resident) -> None:
        """Adds the parts of its resident memory to the latest point."""
        self.points[-1] = self.points[-1]._replace(resident=resident)

    def note_program(self, total: ProgramTotal) -> None:
        self.points[-1] = self.points[-1]._replace(program=total)

    def _like_the_last(self, seconds: float, resident: int | None) -> Point:
        return self.points[-1]._replace(
            seconds=seconds, resident_bytes=resident, follows_gap=False, resident=None, program=None
        )

    def _append(self, point: Point, work_seconds: float) -> None:
        self.points.append(point)
        self._added += 1
        if self._added % _THINNED_EVERY == 0:
            self.points = thinned(self.points)
        is_young = point.seconds - self.points[0].seconds < _YOUNG_SECONDS
        usual = _YOUNG_INTERVAL_SECONDS if is_young else _INTERVAL_SECONDS
        self._due_at = time.monotonic() + max(usual, REST_PER_WORK * work_seconds)

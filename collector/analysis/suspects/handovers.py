"""Recognises a site that gains only what another one gives up.

A cache is often filled at start-up by one call stack, and refreshed by another. The second site
then grows as steadily as a leak, although the cache does not grow at all.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

from collector.analysis.suspects.timeline import held_at, held_by_slot
from collector.model import Ages, Point

_SAMPLING_ERRORS = 2.5
_FEWEST_SAMPLES_TO_COMPARE, _FEWEST_BLOCKS_TO_COMPARE = 14, 40
_SIZE_RATIO = 1.3  # blocks whose mean sizes differ by more are of different kinds


def _changes_by_half(points: Sequence[Point], slot: int) -> tuple[int, int]:
    """How much a site gained in the first half of these points' time, and in the second."""
    halfway = (points[0].seconds + points[-1].seconds) / 2
    middle = points[bisect.bisect_left(points, halfway, key=lambda point: point.seconds)]
    first, second, last = (held_at(point, slot) for point in (points[0], middle, points[-1]))
    return second - first, last - second


def _only_drains(points: Sequence[Point], slot: int, unit: float) -> bool:
    levels = [held_at(point, slot) for point in points]
    falls = [earlier - later for earlier, later in itertools.pairwise(levels)]
    return min(falls) >= 0 and max(falls) <= max(sum(falls) / 2, 2 * unit)


def givers_to(
    slot: int, points: Sequence[Point], sample_bytes: int, block_bytes: float
) -> list[int]:
    """The slots of the sites that only fell over these points, at the pace of this one's rise."""
    unit = max(sample_bytes, block_bytes)  # by which both change at a time
    gains = _changes_by_half(points, slot)
    if (gain := sum(gains)) <= 0:
        return []

    def is_balanced(rise: int, change: int) -> bool:
        noise = math.sqrt((abs(rise) + abs(change)) * unit)
        return abs(rise + change) <= gain / 6 + _SAMPLING_ERRORS * noise

    def large_at(point: Point) -> Iterator[tuple[int, tuple[int, int]]]:
        large = (other for other, size in held_by_slot(point).items() if 3 * size >= gain)
        return ((other, _changes_by_half(points, other)) for other in large)

    # So few units cannot show whether the paces match. The site is named once it has more.
    if gain < unit * (_FEWEST_SAMPLES_TO_COMPARE if sample_bytes else _FEWEST_BLOCKS_TO_COMPARE):
        return [
            other
            for other, (first, second) in large_at(points[0])
            if -4 * (first + second) >= gain
            and -4 * second >= -first  # it has not finished long ago
            and _only_drains(points, other, unit)
        ]
    givers = {
        other: changes
        for other, changes in large_at(points[0])
        if all(-8 * change >= gain for change in changes)
        and all(map(is_balanced, gains, changes))
        and _only_drains(points, other, unit)
    }

    # A leak beside such a cache may rise as fast by chance, but the cache's site fits far better.
    def better_takers(changes: tuple[int, int]) -> int:
        falls = [-change for change in changes]
        own = math.dist(gains, falls) - 1.5 * math.sqrt(gain * unit)
        return sum(math.dist(other, falls) < own for _, other in large_at(points[-1]))

    return [other for other, changes in givers.items() if better_takers(changes) < len(givers)]


def have_like_blocks(one: Ages, other: Ages | None) -> bool:
    """A site that has drained completely has no blocks to compare, and counts as alike."""
    if other is None:
        return True
    ratio = one.bytes * other.blocks / max(1, other.bytes * one.blocks)
    return one.heap == other.heap and 1 / _SIZE_RATIO <= ratio <= _SIZE_RATIO

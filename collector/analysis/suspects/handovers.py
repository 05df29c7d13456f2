"""Recognises a site that gains only what another one gives up.

A cache is often filled at start-up by one call stack, and refreshed by another. The second site
then grows as steadily as a leak, although the cache does not grow at all.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from collector.analysis.suspects.timeline import Curve, held_at, held_by_slot
from collector.model import Ages, Point

_SAMPLING_ERRORS = 2.5
_SIZE_RATIO = 1.3  # blocks whose mean sizes differ by more are of different kinds


def draining_sites(points: Sequence[Point], slot: int, unit: float) -> Iterator[int]:
    """The slots of the sites that only fell over these points, by about what this one rose.

    Both change by a `unit` at a time, which is a sample or a block.
    """
    gain = held_at(points[-1], slot) - held_at(points[0], slot)
    times = [point.seconds for point in points]
    for other, at_first in held_by_slot(points[0]).items():
        fall = at_first - held_at(points[-1], other) if 3 * at_first >= gain > 0 else 0
        if 3 * fall < max(1, gain):
            continue
        if abs(fall - gain) > gain / 4 + _SAMPLING_ERRORS * math.sqrt((fall + gain) * unit):
            continue
        levels = [held_at(point, other) for point in points]
        falls = [earlier - later for earlier, later in itertools.pairwise(levels)]
        # It must have fallen all along, and not only at the end, as a cache does at exit.
        halfway = Curve(times, levels).at((times[0] + times[-1]) / 2)
        if min(falls) >= 0 and max(falls) <= fall / 2 and at_first - halfway >= fall / 6:
            yield other


def have_like_blocks(one: Ages, other: Ages | None) -> bool:
    """A site that has drained completely has no blocks to compare, and counts as alike."""
    if other is None:
        return True
    ratio = one.bytes * other.blocks / max(1, other.bytes * one.blocks)
    return one.heap == other.heap and 1 / _SIZE_RATIO <= ratio <= _SIZE_RATIO

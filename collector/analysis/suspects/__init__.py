"""Finds a process's leak suspects: the sites whose history looks like a leak.

This module picks the sites that are worth a look, and rule.py judges each. The daemon does this
for its metrics too, so nothing here uses NumPy.
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Sequence

from collector.analysis.suspects.rule import SiteJudge, least_gain
from collector.analysis.suspects.timeline import FEWEST_POINTS, Timeline
from collector.model import Ages, Finding, Point, Process

# How many sites are judged for their growth since each of several points, and for their size.
_CANDIDATES = 24
MOST_FINDINGS = 64

# Given slots and the times at which periods end, it describes each site's live blocks. Ages are
# counted at the last of those times.
AgesReader = Callable[[Sequence[int], Sequence[float]], Sequence[Ages | None]]


def held_at(point: Point, slot: int) -> int:
    """The bytes that a site held at a point.

    A point lists only the largest sites. For any other, this gives the most that it can have held.
    """
    slots = memoryview(point.slots).cast("I")
    at = bisect.bisect_left(slots, slot)
    is_kept = at < len(slots) and slots[at] == slot
    return memoryview(point.held_bytes).cast("Q")[at] if is_kept else point.floor


def _past_points(process: Process) -> list[Point]:
    return [point for point in process.history if point.seconds < process.seconds]


def has_new_gap(process: Process) -> bool:
    """Whether frees may have gone unseen since the last point of the history."""
    earlier = sum(sum(point.unverified_bytes) for point in _past_points(process)[-1:])
    unverified = sum(heap.figures.unverified_bytes for heap in process.heaps)
    return unverified > earlier or process.collection == "detached"


def points_since_gap(process: Process) -> list[Point]:
    """The history since events were last lost. A free that was lost would look like growth."""
    points = [] if has_new_gap(process) else _past_points(process)
    return points[max((at for at, point in enumerate(points) if point.follows_gap), default=0) :]


def stands(finding: Finding, process: Process, domain: str, live_bytes: int) -> bool:
    """Whether a finding may be shown, given its site's domain and what the site holds now."""
    # Blocks that are freed without the shim pile up exactly as leaked ones do.
    is_bypassed = domain == "malloc" and "shim_bypassed" in process.incomplete_reasons
    return not is_bypassed and live_bytes >= finding.grown_bytes / 2


def smallest_visible_leak(process: Process) -> int | None:
    """How much a steady leak must gain to be almost surely named. None while it is too early."""
    points = points_since_gap(process)
    if len(points) < FEWEST_POINTS or not Timeline(points).time.stretch_starts:
        return None
    return 2 * least_gain(process.sample_bytes)


def _held(point: Point) -> dict[int, int]:
    sizes = memoryview(point.held_bytes).cast("Q")
    return dict(zip(memoryview(point.slots).cast("I"), sizes, strict=True))


def _candidates(points: Sequence[Point], large: dict[int, int]) -> set[int]:
    """Those of the `large` sites that grew most since an early, a middle or a late point.

    A busy site can hide a leak in its swings, so the largest ones that changed at all count too.
    """
    slots: set[int] = set()
    changed: set[int] = set()
    for at in {0, len(points) // 8, len(points) // 3, len(points) * 2 // 3, -FEWEST_POINTS}:
        then, floor = _held(points[at]), points[at].floor
        gains = {slot: size - then.get(slot, floor) for slot, size in large.items()}
        grown = (slot for slot, gain in gains.items() if gain > 0)
        slots.update(heapq.nlargest(_CANDIDATES, grown, key=gains.__getitem__))
        changed.update(itertools.compress(gains, gains.values()))
    return slots.union(heapq.nlargest(_CANDIDATES, changed, key=large.__getitem__))


def find(
    process: Process, read_ages: AgesReader, named: Collection[int] = ()
) -> tuple[Finding, ...]:
    """The suspects as of the history's last point, those that gained most first.

    `named` has the slots that were suspects the last time.
    """
    points = points_since_gap(process)
    if len(points) < FEWEST_POINTS:
        return ()
    held, least = _held(points[-1]), least_gain(process.sample_bytes)
    large = {slot: size for slot, size in held.items() if size >= least}
    slots = sorted(_candidates(points, large) | (large.keys() & named)) if large else []
    if not slots:
        return ()
    timeline, sizes, findings = Timeline(points), sorted(held.values()), []
    for slot, ages in zip(slots, read_ages(slots, timeline.time.period_ends), strict=True):
        if not ages:
            continue
        rivals = len(sizes) - bisect.bisect_left(sizes, held[slot] / 3)
        levels = [held_at(point, slot) for point in points]
        # Without all of its events, it is not known how long the site's freed blocks lived.
        known = ages._replace(longest_lifetime=math.inf) if process.has_partial_history else ages
        judge = SiteJudge(
            timeline, levels, known, process.sample_bytes, rivals, was_named=slot in named
        )
        # The site may have freed its blocks since the last point, as many do at exit.
        if (rise := judge.rise()) and ages.bytes >= rise.grown_bytes / 2:
            grown = round(min(rise.grown_bytes, ages.bytes))
            findings.append(Finding(slot, rise.evidence, grown, rise.end - rise.start, rise.end))
    return tuple(heapq.nlargest(MOST_FINDINGS, findings, key=lambda found: found.grown_bytes))

"""Finds a process's leak suspects: the sites whose history looks like a leak.

This module picks the sites that are worth a look, and rule.py judges each. The daemon does this
for its metrics too, so nothing here uses NumPy.
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from collector.analysis.suspects.handovers import givers_to, have_like_blocks
from collector.analysis.suspects.rule import evidence_against
from collector.analysis.suspects.site_history import SiteHistory, least_gain
from collector.analysis.suspects.timeline import (
    FEWEST_POINTS,
    PERIODS_PER_POINT,
    SHORTEST_SECONDS,
    Timeline,
    held_by_slot,
)
from collector.analysis.suspects.timeline import held_at as held_at
from collector.model import Ages, Finding, Point, Process

# How many sites are judged for their growth since each of several points, and for their size.
_CANDIDATES = 24
MOST_FINDINGS = 64
_VISIBLE_SAMPLES = 20  # the size of a leak at which the rule finds 19 in 20
_FEWEST_MAPPINGS = 24
# The time that a process may take to free its memory, with that between two points of its history.
_SHUTDOWN_SECONDS = 10
_UNSEEN_SPACING = 1 / 12  # as a share of their age, like the points of a history

# Given slots and the times at which periods end, it describes each site's live blocks. Ages are
# counted at the last of those times.
AgesReader = Callable[[Sequence[int], Sequence[float]], Sequence[Ages | None]]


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
    return not is_bypassed and (finding.was_freed_at_end or live_bytes >= finding.grown_bytes / 2)


def freed_at_end(
    process: Process, earlier: Sequence[Finding], read_ages: AgesReader
) -> Iterator[Finding]:
    """Those of an ended process's earlier suspects whose blocks it freed only as it shut down."""
    began = process.seconds - _SHUTDOWN_SECONDS
    last = [held_by_slot(point) for point in points_since_gap(process) if point.seconds > began]
    slots = [found.slot for found in earlier]
    for found, ages in zip(earlier, read_ages(slots, [process.seconds]), strict=True):
        held = max((sizes.get(found.slot, 0) for sizes in last), default=0)
        if (ages.bytes if ages else 0) < found.grown_bytes / 2 <= held:
            yield found._replace(was_freed_at_end=True)


def has_suspect(process: Process) -> bool:
    """Whether its latest judgement named a site. It needs only a snapshot without sites."""
    return bool(process.findings) and "shim_bypassed" not in process.incomplete_reasons


def smallest_visible_leak(process: Process) -> int | None:
    """How much a steady leak must gain to be almost surely named. None while it is too early."""
    points = points_since_gap(process)
    if len(points) < FEWEST_POINTS or not Timeline(points).time.stretch_starts:
        return None
    return max(2 * least_gain(0), _VISIBLE_SAMPLES * process.sample_bytes)


def _candidates(points: Sequence[Point], large: dict[int, int]) -> set[int]:
    """Those of the `large` sites that grew most since an early, a middle or a late point.

    A busy site can hide a leak in its swings, so the largest ones that changed at all count too.
    """
    slots: set[int] = set()
    changed: set[int] = set()
    for at in {0, len(points) // 8, len(points) // 3, len(points) * 2 // 3, -FEWEST_POINTS}:
        then, floor = held_by_slot(points[at]), points[at].floor
        gains = {slot: size - then.get(slot, floor) for slot, size in large.items()}
        grown = (slot for slot, gain in gains.items() if gain > 0)
        slots.update(heapq.nlargest(_CANDIDATES, grown, key=gains.__getitem__))
        changed.update(itertools.compress(gains, gains.values()))
    return slots.union(heapq.nlargest(_CANDIDATES, changed, key=large.__getitem__))


def _may_be_a_thread_pool(ages: Ages, grown_bytes: int, was_named: bool) -> bool:
    """Whether a site in `mmap` has gained only a few mappings.

    A thread's stack is one mapping of several MiB, so a few more threads look like a large leak. A
    site with a single mapping can have grown only by mremap.
    """
    gained = ages.blocks * grown_bytes / ages.bytes
    return ages.blocks > 1 and gained < _FEWEST_MAPPINGS / (2 if was_named else 1)


def unseen_points(process: Process, points: Sequence[Point]) -> list[Point]:
    """Empty points for a sampled process's life before its history, as when a daemon was killed.

    Its live samples are in the segment with their births, so they tell of that time too.
    """
    began = (process.attached_at or process.started_at) - process.started_at
    if not process.sample_bytes or not points or points[0].follows_gap:
        return []
    if points[0].seconds - began < SHORTEST_SECONDS:
        return []
    times, now = [points[0].seconds], points[-1].seconds
    while times[-1] > began:
        times.append(max(began, times[-1] - max(1, (now - times[-1]) * _UNSEEN_SPACING)))
    return [Point(seconds, None, (), ()) for seconds in reversed(times[1:])]


class _Trial:
    """Judges the sites of one process."""

    def __init__(self, process: Process, last: Point, named: Collection[Finding]) -> None:
        self._process, self.held = process, held_by_slot(last)
        self._sizes = sorted(self.held.values())
        self._named = {found.slot: found for found in named}
        self._mapping_heaps = [heap.id for heap in process.heaps if heap.has_mappings]

    def finding(
        self, slot: int, timeline: Timeline, levels: Sequence[float], ages: Ages
    ) -> Finding | None:
        earlier = self._named.get(slot)
        rivals = len(self._sizes) - bisect.bisect_left(self._sizes, self.held[slot] / 3)
        site = SiteHistory(timeline, levels, ages, self._process.sample_bytes, rivals, earlier)
        rise = evidence_against(site)
        # The site may have freed its blocks since the last point, as many do at exit.
        if not rise or ages.bytes < rise.grown_bytes / 2:
            return None
        grown = round(min(rise.grown_bytes, ages.bytes))
        if ages.heap in self._mapping_heaps and _may_be_a_thread_pool(ages, grown, bool(earlier)):
            return None
        return Finding(slot, rise.evidence, grown, rise.end - rise.start, rise.end)


def _without_handovers(
    findings: Sequence[tuple[Finding, Ages]],
    points: Sequence[Point],
    sample_bytes: int,
    read_ages: AgesReader,
) -> Iterator[Finding]:
    def givers_of(found: Finding, ages: Ages) -> list[int]:
        start = bisect.bisect(points, found.until_seconds - found.seconds, key=lambda p: p.seconds)
        stretch = points[min(start, len(points) - 1) :]
        return givers_to(found.slot, stretch, sample_bytes, ages.bytes / ages.blocks)

    givers = list(itertools.starmap(givers_of, findings))
    slots = sorted(set(itertools.chain.from_iterable(givers)))
    ages_of = dict(zip(slots, read_ages(slots, [points[-1].seconds]) if slots else (), strict=True))
    for (found, ages), own in zip(findings, givers, strict=True):
        if not any(have_like_blocks(ages, ages_of[slot]) for slot in own):
            yield found


def find(
    process: Process,
    read_ages: AgesReader,
    named: Collection[Finding] = (),
    never_freed: Collection[int] = (),
) -> tuple[Finding, ...]:
    """The suspects as of the history's last point, those that gained most first.

    `named` has the suspects of the last time. `never_freed` has the slots of the sites that still
    hold every sample that they ever had, which can be judged over the `unseen_points` too.
    """
    if not (points := points_since_gap(process)):
        return ()
    trial, least = _Trial(process, points[-1], named), least_gain(process.sample_bytes)
    large = {slot: size for slot, size in trial.held.items() if size >= least}
    again = large.keys() & {found.slot for found in named}
    judged: dict[int, tuple[Finding | None, Ages]] = {}

    def with_ages(slots: Collection[int], timeline: Timeline) -> Iterator[tuple[int, Ages]]:
        pairs = zip(slots, read_ages(list(slots), timeline.time.period_ends), strict=True)
        return ((slot, ages) for slot, ages in pairs if ages)

    keepers = heapq.nlargest(MOST_FINDINGS, large.keys() & never_freed, key=large.__getitem__)
    if keepers and (unseen := unseen_points(process, points)):
        timeline = Timeline([*unseen, *points])
        for slot, ages in with_ages(keepers, timeline):
            levels = list(itertools.accumulate(ages.bytes_by_period))[::PERIODS_PER_POINT]
            known = ages._replace(mean_lifetime=0, longest_lifetime=0)
            judged[slot] = trial.finding(slot, timeline, levels, known), ages
    has_history = large and len(points) >= FEWEST_POINTS
    if slots := has_history and (_candidates(points, large) | again) - judged.keys():
        timeline = Timeline(points)
        for slot, ages in with_ages(sorted(slots), timeline):
            # Without all of its events, it is not known how long the site's freed blocks lived.
            longest = math.inf if process.has_partial_history else ages.longest_lifetime
            levels = [held_at(point, slot) for point in points]
            known = ages._replace(longest_lifetime=longest)
            judged[slot] = trial.finding(slot, timeline, levels, known), ages
    suspects, doubtful = [], []
    for found, ages in judged.values():
        # A suspect that has still freed nothing is not withdrawn for a chance likeness.
        if found and found.slot in again and not ages.longest_lifetime:
            suspects.append(found)
        elif found:
            doubtful.append((found, ages))
    suspects += _without_handovers(doubtful, points, process.sample_bytes, read_ages)
    return tuple(heapq.nlargest(MOST_FINDINGS, suspects, key=lambda found: found.grown_bytes))

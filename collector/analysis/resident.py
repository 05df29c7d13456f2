"""Adds up the resident memory of a program's processes, and finds the part of it that grew."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from collector.base.times import Since
from collector.model import Point, Process
from collector.parts import MappedSite, Memory, Parts, ProgramTotal, Resident

# A figure from samples is believed only if it is so many standard errors above zero.
_STANDARD_ERRORS = 3
_SHORTEST_GROWTH_SECONDS = 0.3
_NEARLY, _FAR_MORE = 0.95, 1.5
# Processes can share these two parts without being related.
_COMMON_PARTS = ("files", "shared")


def _most_shared(residents: Sequence[Resident]) -> Parts:
    """The most that any one process shares: of files, of shared memory, and of anonymous memory.

    A parent and its child can put one anonymous page into different parts. So those parts are all
    taken from one process: of those that share nearly the most, the one that knows them best.
    """
    shared = [each.shared_parts for each in residents]
    common = {part: max(getattr(each, part) for each in shared) for part in _COMMON_PARTS}
    anonymous = [each._replace(files=0, shared=0) for each in shared]
    most = max(map(sum, anonymous))
    leaders = (each for each in anonymous if sum(each) >= _NEARLY * most)
    leader = min(leaders, key=lambda each: (each.other, -each.heap_free))
    return Parts._make(size * most // (sum(leader) or 1) for size in leader)._replace(**common)


def counted_once(residents: Sequence[Resident]) -> Parts:
    """The parts of several processes together, in which a page that they share counts once.

    The kernel does not tell which processes share a page. So two lower bounds are worked out, and
    the higher one is taken: the most that any one process shares, and the sum of the processes'
    proportional sizes.
    """
    if len(residents) == 1:
        return residents[0].parts
    sizes = map(sum, zip(*(each.parts for each in residents), strict=True))
    shared = list(map(sum, zip(*(each.shared_parts for each in residents), strict=True)))
    private, least = list(map(operator.sub, sizes, shared)), _most_shared(residents)
    missing = sum(each.proportional_bytes or 0 for each in residents) - sum(private) - sum(least)
    rooms = [max(0, high - low) for high, low in zip(shared, least, strict=True)]
    share = min(1, max(0, missing) / (sum(rooms) or 1))
    return Parts._make(
        own + low + round(share * room)
        for own, low, room in zip(private, least, rooms, strict=True)
    )


def as_resident(resident: Resident | None, resident_bytes: int | None) -> Resident:
    """Stands in for a reading that has not been taken yet."""
    return resident or Resident(Parts(other=resident_bytes or 0), Parts())


def parts_of(processes: Sequence[Process]) -> Parts | None:
    """The parts of running processes together. None if the size of one is not known."""
    if not processes or not all(process.resident_bytes for process in processes):
        return None
    return counted_once(
        [as_resident(p.memory and p.memory.resident, p.resident_bytes) for p in processes]
    )


def untracked_bytes(processes: Sequence[Process], parts: Parts) -> int:
    """What lies outside the allocators' blocks, given the parts of these processes together."""
    # Each process's own figure includes what it shares, so those cannot be added up.
    tracked = sum((p.resident_bytes or 0) - (p.untracked_bytes or 0) for p in processes)
    return max(0, sum(parts) - tracked)


def total_memory(processes: Sequence[Process]) -> Memory | None:
    """One reading that stands for all of a program's running processes. It names no sites."""
    readings = [process.memory for process in processes if process.memory]
    if not readings or not (parts := parts_of(processes)):
        return None

    def summed(figure: str) -> int:
        return sum(getattr(memory, figure) for memory in readings)

    mapped = sum(site.resident_bytes for memory in readings for site in memory.mapped_sites)
    seen = sum(memory.resident.parts.heap_used - memory.unsplit_bytes for memory in readings)
    empty = [memory.empty_page_bytes for memory in readings]
    shares = [memory.resident.proportional_bytes for memory in readings]
    proportional = None if None in shares else sum(filter(None, shares))
    return Memory(
        Resident(parts, Parts(), proportional),
        allocator=readings[0].allocator,
        arenas=max(memory.arenas for memory in readings),
        heap_error_bytes=round(math.hypot(*(memory.heap_error_bytes for memory in readings))),
        # What a forked worker has not seen is mostly its parent's heap, which the parent has.
        unsplit_bytes=max(0, min(parts.heap_used - seen, summed("unsplit_bytes"))),
        empty_page_bytes=None if None in empty else min(parts.heap_free, sum(filter(None, empty))),
        untouched_bytes=summed("untouched_bytes"),
        mapped_sites=(MappedSite(0, mapped),) if mapped else (),
        unread_bytes=summed("unread_bytes"),
    )


def certainly_free_bytes(memory: Memory) -> int:
    """The free heap, or 0 if the error of sampling could explain it."""
    free = memory.resident.parts.heap_free
    return free if free > _STANDARD_ERRORS * memory.heap_error_bytes else 0


class PartsGrowth(NamedTuple):
    seconds: float  # over which they grew
    by_part: dict[str, int]  # negative for a part that shrank
    more_processes: int = 0

    @property
    def total(self) -> int:
        return sum(self.by_part.values())


def _difference(now: Parts, then: Parts) -> dict[str, int]:
    return dict(zip(Parts._fields, map(operator.sub, now, then), strict=True))


def _baseline(process: Process, since: Since) -> Point | None:
    wanted = since.age_of(process.started_at, process.seconds)
    latest = process.seconds - _SHORTEST_GROWTH_SECONDS
    points = (point for point in process.history if point.resident and point.seconds <= latest)
    return min(points, key=lambda point: abs(point.seconds - wanted), default=None)


def growth_of(process: Process, since: Since) -> PartsGrowth | None:
    """None if the history has no earlier reading."""
    point, memory = _baseline(process, since), process.memory
    if not (point and point.resident and memory):
        return None
    by_part = _difference(memory.resident.parts, point.resident.parts)
    return PartsGrowth(process.seconds - point.seconds, by_part)


def growth_of_all(processes: Sequence[Process], since: Since) -> PartsGrowth | None:
    """The growth of one process, or of the total of a program's running processes.

    A total also grows with more processes, and as they stop sharing pages. So it is compared with
    the total that the oldest process's history has, which includes processes that have since ended.
    """
    if len(processes) == 1:
        return growth_of(processes[0], since)
    oldest, now = max(processes, key=lambda process: process.seconds), parts_of(processes)
    point = _baseline(oldest, since)
    if not (now and point and point.resident):
        return None
    then = point.program or ProgramTotal(point.resident.parts, 1)
    more = len(processes) - then.processes
    return PartsGrowth(oldest.seconds - point.seconds, _difference(now, then.parts), more)


def with_certain_split(by_part: dict[str, int], memory: Memory) -> dict[str, int]:
    """The heap's growth is measured, but its split is estimated, at both ends.

    So growth of the free heap that sampling could explain is added to that of the used heap. If
    the sum is far more than all the blocks hold, it is called "heap" instead.
    """
    used, free = by_part["heap_used"], by_part["heap_free"]
    if abs(free) > _STANDARD_ERRORS * math.sqrt(2) * memory.heap_error_bytes:
        return by_part
    name = "heap" if used + free > _FAR_MORE * memory.resident.parts.heap_used else "heap_used"
    return by_part | {"heap_used": 0, "heap_free": 0} | {name: used + free}

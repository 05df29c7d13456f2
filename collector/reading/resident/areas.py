"""Sorts a process's mappings by what /proc/PID/maps shows of them.

That file does not say who made an anonymous mapping. glibc's arenas and threads' stacks pass
through no hook of the agent's, so they are recognised by their shapes.
"""

import re
from array import array
from typing import NamedTuple

from collector.engine.resident import Place
from collector.reading.resident.allocators import GLIBC, Allocator, allocator_in

_LINE = re.compile(rb"([0-9a-f]+)-([0-9a-f]+) (...). \S+ \S+ \d+ *(.*)")
_SHARED_MEMORY = (b"/dev/zero", b"/dev/shm/", b"/SYSV", b"/memfd:", b"[anon_shmem:")
# The kernel counts none of these in a process's resident memory.
_NOT_COUNTED = (b"[v", b"/anon_hugepage", b"/dev/hugepages/")
# The agent's files: a segment, and those that all of a namespace's processes share.
_AGENTS_FILE = re.compile(rb"/dev/shm/[^/]+\.(\d+-[0-9a-f]{8}\.(seg|new)|unobserved-\d+|daemon)\b")
# Each heap of a glibc arena is a reservation of this size and alignment, usable from its start on.
_ARENA_BYTES = 64 << 20
# Go and the JVM put aligned reservations at fixed addresses below this. The kernel chooses higher.
_LOWEST_ARENA = 1 << 40
_LARGEST_GUARD = 64 << 10
_SMALLEST_STACK = 16 << 10


class Areas(NamedTuple):
    words: "array[int]"  # of each `struct area`: its start, end and place, and if it is anonymous
    allocator: Allocator
    arenas: int  # how many heaps glibc has made for threads
    largest_bytes: int  # the size of the largest mapping that can be accessed


# An area's place, and whether it is anonymous. None leaves it out, so that it counts as `other`.
Use = tuple[Place, bool] | None
_HEAP, _UNCLAIMED, _LIKELY_STACKS = (
    (place, True) for place in (Place.HEAP, Place.UNCLAIMED, Place.LIKELY_STACKS)
)


class _UsesByName(dict[bytes, Use]):
    def __missing__(self, name: bytes) -> Use:
        use: Use = Place.FILES, False
        if name in (b"[heap]", b"[stack]"):
            use = Place.HEAP if name == b"[heap]" else Place.STACKS, True
        elif name.startswith(b"[anon:"):
            use = _UNCLAIMED
        elif name.startswith(_NOT_COUNTED):
            use = None
        elif name.startswith(_SHARED_MEMORY):
            use = Place.AGENT if _AGENTS_FILE.match(name) else Place.SHARED, False
        self[name] = use
        return use


def _starts_as_arena(start: int) -> bool:
    return start % _ARENA_BYTES == 0 and start >= _LOWEST_ARENA


def _heaps_before(words: "array[int]", start: int, end: int) -> int:
    """How many heaps of an arena the last area is, given an inaccessible range. 0 if it is none."""
    if not words or words[-3] != start or words[-2] != Place.UNCLAIMED:
        return 0
    is_arena = _starts_as_arena(words[-4]) and end >= start + -start % _ARENA_BYTES
    return is_arena * ((start - words[-4]) // _ARENA_BYTES + 1)


def sort_mappings(maps: bytes) -> Areas:
    """A mapping that cannot be accessed is left out, since such reservations can be terabytes."""
    words, arenas, largest, by_name = array("Q"), 0, 0, _UsesByName()
    guard_end = last_end = 0
    for line in _LINE.finditer(maps):
        first, last, access, name = line.groups()
        start, end = int(first, 16), int(last, 16)
        use: Use = _UNCLAIMED
        if access == b"---":
            use = None
            if heaps := _heaps_before(words, start, end):
                arenas, words[-2] = arenas + heaps, Place.HEAP
            elif end - start <= _LARGEST_GUARD and not name:
                guard_end = end
        elif name or (len(by_name) == 1 and words[-3:-1].tolist() == [start, Place.FILES]):
            # The second is the executable's zeroed variables.
            use = by_name[name] if name else None
        elif _starts_as_arena(start):
            heaps = (end % _ARENA_BYTES == 0) * (end - start) // _ARENA_BYTES
            use, arenas = _HEAP if heaps else _UNCLAIMED, arenas + heaps
        elif start == guard_end and end - start >= _SMALLEST_STACK:
            use = _LIKELY_STACKS
        # The file is read in pieces while the process goes on, so a range can come twice.
        if use and start >= last_end:
            words.extend((start, end, *use))
            largest = max(largest, end - start)
        last_end = max(last_end, end)
    return Areas(words, allocator_in(by_name) or GLIBC, arenas, largest)

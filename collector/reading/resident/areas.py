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


def _place_of_named(name: bytes) -> tuple[Place, bool] | None:
    """The place of a mapping that has a name, and whether it is anonymous."""
    if name == b"[heap]":
        return Place.HEAP, True
    if name == b"[stack]":
        return Place.STACKS, True
    if name.startswith(b"[anon:"):
        return Place.UNCLAIMED, True
    if name.startswith(_NOT_COUNTED):
        return None
    if name.startswith(_SHARED_MEMORY):
        return Place.AGENT if _AGENTS_FILE.match(name) else Place.SHARED, False
    return Place.FILES, False


def sort_mappings(maps: bytes) -> Areas:
    """A mapping that cannot be accessed is left out, since such reservations can be terabytes."""
    words, arenas, largest = array("Q"), 0, 0
    named: dict[bytes, tuple[Place, bool] | None] = {}
    unclaimed, stacks, heap = (Place.UNCLAIMED, True), (Place.STACKS, True), (Place.HEAP, True)
    guard_end = last_end = 0
    arena_end = None  # of the area before, if that starts as an arena's heap does
    for line in _LINE.finditer(maps):
        first, last, access, name = line.groups()
        start, end = int(first, 16), int(last, 16)
        if access == b"---":
            if start == arena_end and end >= start + -start % _ARENA_BYTES and not name:
                arenas += (words[-3] - words[-4]) // _ARENA_BYTES + 1
                words[-2] = Place.HEAP
            elif end - start <= _LARGEST_GUARD and not name:
                guard_end = end
            continue
        arena_end = None
        if name:
            if name not in named:
                named[name] = _place_of_named(name)
            if not (place := named[name]):
                continue
        elif start == last_end and len(named) == 1:
            continue  # the executable's zeroed variables, which are in no part but `other`
        elif start % _ARENA_BYTES == 0 and start >= _LOWEST_ARENA:
            is_full = end % _ARENA_BYTES == 0
            place, arena_end = (heap, None) if is_full else (unclaimed, end)
            arenas += is_full * (end - start) // _ARENA_BYTES
        else:
            place = stacks if start == guard_end and end - start >= _SMALLEST_STACK else unclaimed
        # The file is read in pieces while the process goes on, so a range can come twice.
        if start >= last_end:
            words.extend((start, end, *place))
            last_end, largest = end, max(largest, end - start)
        else:
            arena_end = None
    return Areas(words, allocator_in(named) or GLIBC, arenas, largest)

"""Finds the arenas of glibc's malloc, and the heaps that belong to them, without any symbols.

An arena is the allocator's record of one pool of memory. The main arena lies in libc's data, and
gets its memory from brk. Each further arena lies at the start of a heap: a mapping that is aligned
to its largest size, and that starts with a header. An arena that outgrows its heap adds another.

The fields at the start of an arena have changed between releases, so they are located from its
field `top`, after which the layout has been the same since glibc 2.23.
"""

import re
from typing import NamedTuple

import numpy as np

from collector.tracee.image import Image
from collector.tracee.maps import PAGE_BYTES, Mapping, extent
from collector.tracee.memory import Memory
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

HEADER_BYTES = 16  # of a chunk, which is also the alignment of chunks
PREVIOUS_IN_USE, IS_MAPPED, CHUNK_FLAGS = 1, 2, 7

# The fields of an arena, in words from `top`.
_LAST_BIN, _NEXT_ARENA, _SYSTEM_BYTES, _ARENA_END = 254, 258, 261, 263
_FAST_BINS = 10  # they come just before `top`, in the releases that have them
_MOST_BYTES_BEFORE_TOP = 96
_NOT_CONTIGUOUS = 2 << 32  # in an arena's first word, whose low half is its lock
# The usual size, and the two that the tunable glibc.malloc.hugetlb can choose.
_HEAP_ALIGNMENTS = (64 << 20, 8 << 20, 4 << 30)
_HEAP_HEADER_SIZES = (32, 48)
_LIBC = re.compile(r"libc(-[0-9.]+)?\.so(\.6)?")


class Heap(NamedTuple):
    """One mapping of an arena other than the main one."""

    start: int
    first_chunk: int
    end: int  # of the part that is in use
    mapped_end: int


class Arena(NamedTuple):
    start: int
    end: int
    top: int  # the last chunk, which is free and is cut to make new ones
    system_bytes: int  # how much memory it has taken from the kernel
    fast_bins: tuple[int, ...]  # the first chunk of each
    is_contiguous: bool
    heaps: tuple[Heap, ...] = ()


class Parameters(NamedTuple):
    """From the allocator's global record `mp_`."""

    address: int  # of the field that holds `heap_start`
    heap_start: int  # of the main arena's first memory
    mapped_bytes: int  # in blocks that are so large that each has a mapping of its own


class Arenas(NamedTuple):
    main: Arena
    others: list[Arena]
    parameters: Parameters | None

    def records(self) -> Ranges:
        """The allocator's own words in libc's data. They point into blocks, and are no roots."""
        words = [self.parameters.address] if self.parameters else []
        return Ranges.of([self.main[:2], *((word, word + WORD_BYTES) for word in words)])


def is_libc(mapping: Mapping) -> bool:
    return bool(_LIBC.fullmatch(mapping.file_name))


def align_chunk(address: int) -> int:
    return address + -address % HEADER_BYTES


def _read_arena(memory: Memory, start: int, top_field: int) -> Arena:
    top = (top_field - start) // WORD_BYTES
    words: list[int] = memory.words(start, top + _ARENA_END).tolist()
    return Arena(
        start,
        top_field + _ARENA_END * WORD_BYTES,
        words[top],
        max(words[top + _SYSTEM_BYTES], 0),
        tuple(words[top - _FAST_BINS : top]) if top > _FAST_BINS else (),
        not words[0] & _NOT_CONTIGUOUS,
    )


def _heaps_of(image: Image, arena: Arena) -> tuple[Heap, ...]:
    """From the heap that holds the top chunk back to the first, as far as the chain is sound."""
    memory, header_bytes = image.memory, arena.start % PAGE_BYTES
    for alignment in _HEAP_ALIGNMENTS:
        heaps: dict[int, Heap] = {}
        start = arena.top & -alignment
        while start > 0 and start % alignment == 0 and start not in heaps:
            owner, previous, size, mapped_size = memory.words(start, 4).tolist()
            if owner != arena.start or not 0 < size <= mapped_size <= alignment:
                break
            first = arena.end if start == arena.start - header_bytes else start + header_bytes
            heaps[start] = Heap(start, align_chunk(first), start + size, start + mapped_size)
            start = previous
        if heaps:
            return tuple(heaps.values())
    return ()


def _follow_ring(image: Image, top_field: int) -> tuple[Arena, list[Arena]] | None:
    """All arenas form a ring. None if the ring does not lead back to this candidate."""
    memory = image.memory
    starts: dict[int, None] = {}
    start = memory.word(top_field + _NEXT_ARENA * WORD_BYTES)
    while not 0 < top_field - start <= _MOST_BYTES_BEFORE_TOP:
        if start in starts or start % PAGE_BYTES not in _HEAP_HEADER_SIZES:
            return None
        if memory.word(start & -PAGE_BYTES) != start:
            return None
        starts[start] = None
        # Where `top` lies in an arena is not known yet, but its last bin gives that away.
        fields = _top_fields(
            start, memory.words(start, _MOST_BYTES_BEFORE_TOP // WORD_BYTES + _ARENA_END)
        )
        if not fields:
            return None
        start = memory.word(fields[-1] + _NEXT_ARENA * WORD_BYTES)
    if start % WORD_BYTES:
        return None
    others = [_read_arena(memory, other, other + top_field - start) for other in starts]
    others = [other._replace(heaps=_heaps_of(image, other)) for other in others]
    return _read_arena(memory, start, top_field), others


def _top_fields(address: int, words: Words) -> list[int]:
    """Where `top` would lie for each empty bin, if that were the last bin, which is never used.

    A bin is the two links of a circular list. In an empty one both point 16 bytes before it.
    """
    own = address - HEADER_BYTES + WORD_BYTES * np.arange(len(words) - 1)
    bins = np.flatnonzero((words[:-1] == own) & (words[1:] == own))
    fields: list[int] = (address + (bins[bins > _LAST_BIN] - _LAST_BIN) * WORD_BYTES).tolist()
    return fields


def _find_parameters(image: Image, data: Mapping, main: Arena) -> Parameters | None:
    """Recognises `mp_` by five words in a row, the last of which points to the first chunk."""
    words = image.memory.words(data.start, (data.end - data.start) // WORD_BYTES)
    limits, flags, mapped, most_mapped, base = (words[i : len(words) - 4 + i] for i in range(5))
    fits = extent(m for m in image.mappings if not m.inode).contains(base)
    fits &= (mapped >= 0) & (most_mapped >= mapped) & ((mapped | most_mapped) % PAGE_BYTES == 0)
    # The first two words are small counts and flags, in an order that depends on the release. They
    # include the limit on the number of mappings, or the note that the program has changed it.
    fits &= (flags >> 33 == 0) & (limits | flags != 0)
    for i in np.flatnonzero(fits).tolist():
        address, start = data.start + (i + 4) * WORD_BYTES, align_chunk(int(base[i]))
        # Some other word may by chance point into a runtime's reservation, which reads as zeros.
        before, size = image.memory.words(start, 2).tolist()
        is_first_chunk = not before and size & CHUNK_FLAGS == PREVIOUS_IN_USE
        if is_first_chunk and not main.start <= address < main.end:
            return Parameters(address, start, int(mapped[i]))
    return None


def find(image: Image) -> Arenas | None:
    """None if the process has no glibc, or has never called its malloc."""
    data = [m for m in image.mappings if m.inode and m.is_writable and not m.is_shared]
    # A statically linked program has the arena in its own data, which comes first.
    for mapping in [each for each in data if is_libc(each)] or data[:1]:
        words = image.memory.words(mapping.start, (mapping.end - mapping.start) // WORD_BYTES)
        for top_field in reversed(_top_fields(mapping.start, words)):
            if ring := _follow_ring(image, top_field):
                return Arenas(*ring, _find_parameters(image, mapping, ring[0]))
    return None

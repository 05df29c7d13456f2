"""Lists the blocks that are in use in a process's glibc heap, with no help from the process.

glibc_arenas.py finds the heaps, and glibc_chunks.py walks them. This module takes out the free
chunks that still look used: those in a thread's cache or in an arena's fast bins.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collector.reachability import _loops, glibc_arenas, glibc_chunks
from collector.reachability.glibc_arenas import HEADER_BYTES, Arenas
from collector.reachability.glibc_chunks import Run
from collector.reachability.marker import Blocks
from collector.tracee.image import Image
from collector.tracee.maps import extent
from collector.tracee.memory import Memory
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

# A thread's cache is itself a block: a count for each size of chunk, then the head of a list for
# each. These are the block's sizes in glibc 2.26, 2.30 and 2.42, each with how many words
# the counts take and how many lists there are.
_CACHE_LAYOUTS = {584: (8, 64), 648: (16, 64), 760: (19, 76)}
_LISTS_OF_ONE_SIZE = 64  # the lists after these hold large chunks of mixed sizes
_LINK_SHIFT = 12


class GlibcHeap(NamedTuple):
    blocks: Blocks  # a size is what the block can hold, which may be more than was asked for
    owned: Ranges  # the heaps that were walked and the allocator's records, which are no roots
    unparsed_bytes: int  # of heaps that could not be walked. They are not in `owned`.
    # Blocks that start with what looks like a link of a free list. While a list cannot be
    # followed, because a heap does not parse or a thread is changing it, they may be free.
    maybe_free: Words
    arena_locks: frozenset[int]  # their addresses


class _Chunks:
    """The chunks that look used, as columns, and which of them have turned out to be cached."""

    def __init__(self, runs: list[Run]) -> None:
        tables = [table for run in sorted(runs, key=lambda run: run.start) for table in run.tables]
        self.starts, self.sizes, self.first_words = (
            np.concatenate([np.empty(0, np.int64), *(table[:, column] for table in tables)])
            for column in range(_loops.CHUNK_ROW_WORDS)
        )
        self.is_cached = np.zeros(len(self.starts), bool)

    def mark_list(self, link: int, link_offset: int) -> None:
        columns = self.starts, self.sizes, self.first_words, self.is_cached
        _loops.mark_free_list(*columns, link, link_offset)

    def sizes_at(self, addresses: Words) -> Words:
        """The size of the block that starts at each address, or 0 if none does."""
        index = np.minimum(np.searchsorted(self.starts, addresses), len(self.starts) - 1)
        return np.where(self.starts[index] == addresses, self.sizes[index], 0)


def _are_caches(chunks: _Chunks, heads: Words) -> NDArray[np.bool_]:
    """Whether, in each row, every list is empty or starts with a chunk of that list's size."""
    rows, lists = np.nonzero(heads[:, :_LISTS_OF_ONE_SIZE])
    expected = _loops.SMALLEST_CHUNK - WORD_BYTES + HEADER_BYTES * lists
    is_cache = np.zeros(len(heads), bool)
    is_cache[rows] = True
    is_cache[rows[chunks.sizes_at(heads[rows, lists]) != expected]] = False
    return is_cache


def _mark_thread_caches(memory: Memory, chunks: _Chunks) -> None:
    """A cache is recognised by its contents, which also finds those that fork left ownerless."""
    for size, (count_words, lists) in _CACHE_LAYOUTS.items():
        # malloc gives a larger chunk when what it would cut off is too small to be one.
        candidates = chunks.starts[(chunks.sizes == size) | (chunks.sizes == size + HEADER_BYTES)]
        for _, rows in memory.rows(candidates, count_words + lists):
            counts, heads = rows[:, :count_words], rows[:, count_words:]
            heads = heads[counts.any(axis=1) & ~(heads % HEADER_BYTES).any(axis=1)]
            heads = heads[_are_caches(chunks, heads)]
            for head in heads[heads != 0].tolist():
                chunks.mark_list(head, 0)


def _unclaimed(image: Image, runs: list[Run]) -> Ranges:
    """The written pages of anonymous mappings that are in none of these runs."""
    anonymous = extent(m for m in image.mappings if not m.inode and m.is_writable)
    return (anonymous & image.memory.pages) - Ranges.of(run[:2] for run in runs)


def _walk_all(image: Image, arenas: Arenas) -> tuple[list[Run], int]:
    """The runs of chunks that are sound, and how many bytes of the heap are in none."""
    runs: list[Run] = []
    unparsed = 0
    for arena in arenas.others:
        walked = 0
        for heap in arena.heaps:
            if run := glibc_chunks.walk_heap(image.memory, arena, heap):
                runs.append(run)
                walked += heap.end - heap.start
        unparsed += max(arena.system_bytes - walked, 0)
    if not (parameters := arenas.parameters):
        return runs, unparsed + arenas.main.system_bytes
    main_runs, missing = glibc_chunks.walk_main_arena(
        image, arenas.main, parameters.heap_start, _unclaimed(image, runs)
    )
    runs += main_runs
    mapped = glibc_chunks.find_mapped_chunks(image, parameters, _unclaimed(image, runs))
    missing += parameters.mapped_bytes if mapped is None else 0
    return runs + (mapped or []), unparsed + missing


def walk(image: Image) -> GlibcHeap | None:
    """None if the process has no glibc, or has never called its malloc."""
    if not (arenas := glibc_arenas.find(image)):
        return None
    found, unparsed = _walk_all(image, arenas)
    runs = glibc_chunks.without_overlaps(found)  # only a damaged heap has any
    owned = Ranges.of(run[:2] for run in runs)
    unparsed += Ranges.of(run[:2] for run in found).total - owned.total
    chunks = _Chunks(runs)
    del found, runs  # their tables are as large as the columns
    for arena in (arenas.main, *arenas.others):
        for head in filter(None, arena.fast_bins):
            chunks.mark_list(head, HEADER_BYTES)
    _mark_thread_caches(image.memory, chunks)

    is_used = ~chunks.is_cached
    chunks.first_words ^= chunks.starts >> _LINK_SHIFT
    index = np.flatnonzero(is_used & (chunks.first_words & HEADER_BYTES - 1 == 0))
    links = chunks.first_words[index]
    maybe_free = chunks.starts[index[(links == 0) | image.memory.pages.contains(links)]]
    return GlibcHeap(
        Blocks(chunks.starts[is_used], chunks.sizes[is_used]),
        owned | arenas.records(),
        unparsed,
        maybe_free,
        frozenset(arena.start for arena in (arenas.main, *arenas.others)),
    )


def own_memory(image: Image) -> Ranges:
    """The arenas' heaps and records, found without walking chunks; so without the mapped chunks."""
    if not (arenas := glibc_arenas.find(image)):
        return Ranges.of()
    heaps = [(heap.start, heap.mapped_end) for arena in arenas.others for heap in arena.heaps]
    if arenas.parameters:
        start = arenas.parameters.heap_start
        if arenas.main.is_contiguous:
            heaps.append((start, start + min(arenas.main.system_bytes, 1 << 48)))
        else:
            runs, _ = glibc_chunks.walk_main_arena(image, arenas.main, start, _unclaimed(image, []))
            heaps += [run[:2] for run in runs]
    return Ranges.of(heaps) | arenas.records()

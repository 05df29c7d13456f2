"""Walks the chunks of glibc's heaps.

A chunk is a 16-byte header and a block. The header's second word is the chunk's size, with flags
in its low bits, so the chunks of a heap can be walked from the first to the last. The header's
first word is the end of the block before it, or that chunk's size if it is free.

A run of chunks ends at its arena's top chunk, or at a fence: two 16-byte chunks that glibc leaves
when it has to continue elsewhere. A run that reaches neither is not believed at all.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from collector.reachability import _loops
from collector.reachability.glibc_arenas import (
    CHUNK_FLAGS,
    HEADER_BYTES,
    IS_MAPPED,
    PREVIOUS_IN_USE,
    Arena,
    Heap,
    Parameters,
)
from collector.tracee.image import Image
from collector.tracee.maps import PAGE_BYTES, extent
from collector.tracee.memory import PIECE_BYTES, Memory
from collector.tracee.ranges import WORD_BYTES, Ranges, Words, as_words

_FENCE_BYTES = 2 * HEADER_BYTES
_END_OF_ADDRESSES = 1 << 56
# Bounds the time that a heap full of words that look like headers can take.
_MOST_FALSE_STARTS, _MOST_DOUBTFUL_CHUNKS = 10_000, 16
# An aligned block's header lies this far into its mapping.
_ALIGNED_HEADER_OFFSETS = [(1 << power) - HEADER_BYTES for power in range(6, 12)]


class Run(NamedTuple):
    """Chunks that follow each other."""

    start: int
    end: int
    # A table for each piece that was read, with a row for each chunk that is not plainly free:
    # its block's address, size and first word.
    tables: list[Words]
    is_sound: bool = True


def _walk(memory: Memory, start: int, last: int) -> tuple[int, Run]:
    """Walks up to the chunk at `last`, or a fence. Returns the outcome too."""
    outcome, position, size = _loops.WALK_NEEDS_MORE, (start, 0, 0), PAGE_BYTES
    tables = []
    while outcome == _loops.WALK_NEEDS_MORE:
        words = memory.words(position[0], size // WORD_BYTES)
        outcome, position, rows = _loops.walk_chunks(words, last, position)
        tables.append(np.frombuffer(rows, np.int64).reshape(-1, _loops.CHUNK_ROW_WORDS))
        size = min(4 * size, PIECE_BYTES)
    if outcome in (_loops.WALK_REACHED_END, _loops.WALK_REACHED_FENCE):
        return outcome, Run(start, position[0], tables)
    return outcome, Run(start, position[0] - position[1], [], is_sound=False)


def walk_heap(memory: Memory, arena: Arena, heap: Heap) -> Run | None:
    """None if the heap does not parse."""
    has_top = heap.start <= arena.top < heap.end
    last = arena.top if has_top else heap.end - HEADER_BYTES
    if last < heap.first_chunk:
        return None
    outcome, run = _walk(memory, heap.first_chunk, last)
    slack = HEADER_BYTES if outcome == _loops.WALK_REACHED_FENCE and not has_top else 0
    if not run.is_sound or run.end + slack != last:
        return None
    if not has_top and not slack:
        # What was left of the top chunk was too small to free, and became part of the fence.
        run = run._replace(tables=[np.concatenate(run.tables)[:-1]])
    return run._replace(start=heap.start, end=heap.mapped_end)


def _walk_main_run(memory: Memory, arena: Arena, start: int) -> Run:
    outcome, run = _walk(memory, start, arena.top if arena.top >= start else _END_OF_ADDRESSES)
    if outcome == _loops.WALK_REACHED_END:
        size = memory.word(run.end + WORD_BYTES) & ~CHUNK_FLAGS
        is_sound = 0 < size <= arena.system_bytes < _END_OF_ADDRESSES
        return run._replace(end=run.end + size * is_sound, is_sound=is_sound)
    if outcome == _loops.WALK_REACHED_FENCE:
        end = run.end + -run.end % PAGE_BYTES
        is_fence = memory.word(end - WORD_BYTES) == HEADER_BYTES | PREVIOUS_IN_USE
        is_sound = is_fence and _FENCE_BYTES <= end - run.end <= _FENCE_BYTES + HEADER_BYTES
        return run._replace(end=end, is_sound=is_sound)
    return run


def _page_starts(pages: Ranges) -> Iterator[Words]:
    for start, end in pages:
        yield np.arange(start + -start % PAGE_BYTES, end, PAGE_BYTES)


def _first_headers(memory: Memory, pages: Ranges, flags: int) -> Iterator[tuple[int, int]]:
    """The address and size of what looks like a first chunk at the start of a page."""
    starts = np.concatenate([np.empty(0, np.int64), *_page_starts(pages)])
    for addresses, rows in memory.rows(starts, 2):
        fits = (rows[:, 0] == 0) & (rows[:, 1] % HEADER_BYTES == flags) & (rows[:, 1] > flags)
        yield from zip(addresses[fits].tolist(), (rows[fits, 1] - flags).tolist(), strict=True)


def _later_starts(image: Image, arena: Arena, first: Run, unclaimed: Ranges) -> list[int]:
    """Where the main arena may have continued after its first run."""
    starts: set[int] = set()
    if not arena.is_contiguous:  # brk failed, and it went on with mappings
        starts.update(at for at, _ in _first_headers(image.memory, unclaimed, PREVIOUS_IN_USE))
    # If the program moved the break itself, a run can start anywhere after the program's part.
    rest = extent(m for m in image.mappings if m.path == "[heap]") - Ranges.of([(0, first.end)])
    for address, words in image.memory.pieces(rest & unclaimed if first.is_sound else Ranges.of()):
        before, sizes = words[:-1:2], words[1::2]
        fits = (before == 0) & (sizes % HEADER_BYTES == PREVIOUS_IN_USE)
        fits &= (sizes > _loops.SMALLEST_CHUNK) & (sizes < arena.system_bytes)
        starts.update((address + np.flatnonzero(fits) * HEADER_BYTES).tolist())
    return sorted(starts)


def _has_fence(memory: Memory, ranges: Ranges) -> bool:
    ends = np.concatenate([np.empty(0, np.int64), *_page_starts(ranges)]) + PAGE_BYTES
    return any(
        np.any((rows[:, 1] | 1 == HEADER_BYTES | 1) & (rows[:, 3] == HEADER_BYTES | 1))
        for _, rows in memory.rows(ends[ranges.contains(ends - 1)] - _FENCE_BYTES, 4)
    )


def walk_main_arena(
    image: Image, arena: Arena, start: int, unclaimed: Ranges
) -> tuple[list[Run], int]:
    """Its sound runs, and how many of its bytes are in none. `unclaimed` is where to look."""
    first = _walk_main_run(image.memory, arena, start)
    runs = [first] if first.is_sound else []
    if runs and first.start <= arena.top < first.end and arena.is_contiguous:
        return runs, 0
    done = false_starts = 0
    for candidate in _later_starts(image, arena, first, unclaimed):
        if candidate < done or first.start <= candidate < max(first.end, first.start + 1):
            continue
        run = _walk_main_run(image.memory, arena, candidate)
        done = run.end
        if run.is_sound and not run.start < first.start < run.end:
            runs.append(run)
        elif (false_starts := false_starts + 1) == _MOST_FALSE_STARTS:
            break
    walked = Ranges.of(run[:2] for run in runs)
    missing = max(arena.system_bytes - walked.total, 0)
    if first.is_sound and walked.contains(np.array([arena.top]))[0]:
        # The arena's size includes what the program took with sbrk between the runs. A run that
        # was not found would have left a fence there.
        gaps = extent(m for m in image.mappings if m.path == "[heap]") - walked
        if missing <= gaps.total + PAGE_BYTES and not _has_fence(image.memory, gaps):
            missing = 0
    return runs, missing


def _mapping_size(size: int) -> int | None:
    """From a mapped chunk's offset plus its size. From glibc 2.43 on, that is 16 bytes short."""
    shortfall = -size % PAGE_BYTES
    return size + shortfall if size > 0 and shortfall in (0, HEADER_BYTES) else None


def _mapped_run(memory: Memory, start: int, size: int) -> Run:
    header = start
    words = memory.words(start, PAGE_BYTES // WORD_BYTES + 1)
    for offset in (*_ALIGNED_HEADER_OFFSETS, PAGE_BYTES - HEADER_BYTES):
        # memalign writes a second header, and only that one is kept up to date by realloc.
        before, inner_size = words[offset // WORD_BYTES :][:2].tolist()
        if before == offset and (whole := _mapping_size(offset + inner_size - IS_MAPPED)):
            header, size = start + offset, whole
    block = header + HEADER_BYTES
    size = min(size, _END_OF_ADDRESSES)
    return Run(start, start + size, [np.array([[block, start + size - block, 0]], np.int64)])


def _size(runs: Iterable[Run]) -> int:
    return sum(run.end - run.start for run in runs)


def without_overlaps(runs: Iterable[Run]) -> list[Run]:
    """Sorts them, and drops each that starts inside an earlier one."""
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: run.start):
        if not kept or run.start >= kept[-1].end:
            kept.append(run)
    return kept


def _anchored(image: Image, candidates: list[Run]) -> list[Run]:
    """Those that lie back to back from the start of a mapping, or up to the end of one."""
    starts, ends = {m.start for m in image.mappings}, {m.end for m in image.mappings}
    for run in candidates:
        if run.start in starts:
            starts.add(run.end)
    for run in reversed(candidates):
        if run.end in ends:
            ends.add(run.start)
    return without_overlaps(run for run in candidates if run.start in starts or run.end in ends)


def _only_choice(doubtful: list[Run], size: int) -> list[Run] | None:
    """The one way to pick runs that have this size together, if there is exactly one."""
    if _size(all_of_them := without_overlaps(doubtful)) == size:
        return all_of_them
    counts = range(len(doubtful) + 1) if len(doubtful) <= _MOST_DOUBTFUL_CHUNKS else range(2)
    choices = (choice for count in counts for choice in itertools.combinations(doubtful, count))
    fitting = [choice for choice in choices if _size(choice) == size]
    return list(fitting[0]) if len(fitting) == 1 else None


def _pointed_at(memory: Memory, runs: list[Run]) -> list[Run]:
    """Those mapped chunks whose block's exact address is stored somewhere. Reads all memory."""
    blocks = as_words(run.tables[0][0, 0] for run in runs)
    lowest, highest = blocks.min(), blocks.max()
    is_stored = np.zeros(len(runs), bool)
    for _, words in memory.pieces(memory.pages):
        is_stored |= np.isin(blocks, words[(words >= lowest) & (words <= highest)])
    return list(itertools.compress(runs, is_stored))


def _likely_sets(image: Image, candidates: list[Run]) -> Iterator[list[Run]]:
    """Guesses at which candidates are surely real, the cheapest guess first."""
    yield (anchored := _anchored(image, candidates))
    if candidates:
        # Data that resembles a header, as a JVM's does, may by chance have a real chunk's size, or
        # touch a mapping's edge. The program keeps a real block's address, unless it is lost.
        pointed_at = _pointed_at(image.memory, candidates)
        yield without_overlaps(anchored + pointed_at)
        yield without_overlaps(pointed_at)


def find_mapped_chunks(image: Image, parameters: Parameters, unclaimed: Ranges) -> list[Run] | None:
    """The large blocks that each have a mapping of their own, to which no arena points.

    They are recognised by their headers, which a program's own data can resemble. So those that
    are chosen must add up to the bytes that glibc has counted. None if they cannot be made to.
    """
    if not parameters.mapped_bytes:
        return []
    anonymous = extent(m for m in image.mappings if not m.inode)
    candidates = []
    for start, size in _first_headers(image.memory, unclaimed, IS_MAPPED):
        if whole := _mapping_size(size):
            run = _mapped_run(image.memory, start, whole)
            limit = anonymous.ends[np.searchsorted(anonymous.ends, start, "right")]
            if run.end <= min(limit, start + parameters.mapped_bytes):
                candidates.append(run)
    starts = as_words(run.start for run in candidates)
    for certain in _likely_sets(image, candidates):
        is_taken = Ranges.of(run[:2] for run in certain).contains(starts)
        doubtful = list(itertools.compress(candidates, ~is_taken))
        chosen = _only_choice(doubtful, parameters.mapped_bytes - _size(certain))
        if chosen is not None:
            return certain + chosen
    return None

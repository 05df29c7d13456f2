"""Finds the stacks of a process's threads, both of those that run and of those that have ended.

glibc makes one mapping for each thread. From the bottom it holds a guard, the stack, the static
thread-local storage (TLS) and the thread's control block. When a thread ends the mapping stays:
until the thread is joined, and after that in a cache for later threads.

The control block's layout is private and changes between releases, so it is recognised by its
contents: it records the start and the size of the mapping in two adjacent words.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from collector.tracee.image import Image
from collector.tracee.maps import PAGE_BYTES
from collector.tracee.ranges import WORD_BYTES, Ranges
from collector.tracee.registers import IS_X86_64, RED_ZONE_BYTES, Thread

# The control block lies within this distance of the mapping's end.
_CONTROL_BLOCK_BYTES = 4096
# The table of a thread's TLS blocks has two words for each module, after a length and a counter.
_TLS_ENTRY_WORDS, _MOST_TLS_MODULES = 2, 4096


class ThreadStack(NamedTuple):
    start: int
    end: int
    control_block: int  # its address; 0 for the main thread, which has it elsewhere
    thread: Thread | None  # None if the thread has ended
    live_from: int  # below this address the stack holds only frames that have returned


def _recorded_bounds(image: Image, control_block: int) -> tuple[int, int] | None:
    """The start and end of the mapping, as the control block at this address records them."""
    # On aarch64 the thread pointer is the control block's end, and the static TLS lies above it.
    first = control_block if IS_X86_64 else control_block - _CONTROL_BLOCK_BYTES
    words = image.memory.words(first & -WORD_BYTES, _CONTROL_BLOCK_BYTES // WORD_BYTES)
    starts, ends = words[:-1], words[:-1] + words[1:]
    slack = _CONTROL_BLOCK_BYTES if IS_X86_64 else 16 * _CONTROL_BLOCK_BYTES
    fits = (starts > 0) & (starts < first) & (ends > control_block) & (ends <= first + 2 * slack)
    fits &= words[1:] < starts  # a size, and not a second address
    found = np.flatnonzero(fits)
    return (int(starts[found[0]]), int(ends[found[0]])) if len(found) else None


def _of_running_thread(image: Image, thread: Thread) -> ThreadStack | None:
    """None if the thread is on another stack, such as a coroutine's, whose bounds are unknown."""
    live_from = thread.stack_pointer - RED_ZONE_BYTES
    bounds = _recorded_bounds(image, thread.thread_pointer)
    if bounds and bounds[0] <= thread.stack_pointer < bounds[1]:
        return ThreadStack(*bounds, thread.thread_pointer, thread, live_from)
    for mapping in image.mappings:
        if mapping.path == "[stack]" and mapping.start <= thread.stack_pointer < mapping.end:
            return ThreadStack(mapping.start, mapping.end, 0, thread, live_from)
    return None


def _start_of_static_tls(image: Image, control_block: int, stack_start: int) -> int:
    table = image.memory.word(control_block + WORD_BYTES) & -WORD_BYTES
    length = image.memory.word(table - _TLS_ENTRY_WORDS * WORD_BYTES)
    count = (min(max(length, 0), _MOST_TLS_MODULES) + 1) * _TLS_ENTRY_WORDS
    blocks = image.memory.words(table, count)[::_TLS_ENTRY_WORDS]
    return int(blocks[blocks >= stack_start].min(initial=control_block))


def _control_blocks(image: Image, skipped: Ranges) -> Iterator[int]:
    """Those at the ends of anonymous mappings. On x86-64, words 0 and 2 point to the block."""
    ends = np.array([m.end for m in image.mappings if m.is_writable and not m.inode], np.int64)
    # Stacks without guards merge into one mapping. Untouched pages then lie between them.
    ends = np.union1d(ends, image.memory.pages.ends)
    ends = ends[image.memory.pages.contains(ends - PAGE_BYTES)]
    anonymous = Ranges.of((m.start, m.end) for m in image.mappings if not m.inode)
    ends = ends[~skipped.contains(ends - PAGE_BYTES)]
    for end in ends[anonymous.contains(ends - PAGE_BYTES)].tolist():
        words = image.memory.words(end - _CONTROL_BLOCK_BYTES, _CONTROL_BLOCK_BYTES // WORD_BYTES)
        own = np.arange(end - _CONTROL_BLOCK_BYTES, end, WORD_BYTES)[:-2]
        yield from own[(words[:-2] == own) & (words[2:] == own)].tolist()


def find(image: Image, skipped: Ranges | None = None) -> list[ThreadStack]:
    """`skipped` is memory that is known to hold no ended thread's stack."""
    stacks = [stack for each in image.threads if (stack := _of_running_thread(image, each))]
    running = {thread.thread_pointer for thread in image.threads}
    pointers = np.array([thread.stack_pointer for thread in image.threads], np.int64)
    for block in _control_blocks(image, skipped or Ranges.of()) if IS_X86_64 else ():
        bounds = None if block in running else _recorded_bounds(image, block)
        if bounds and not Ranges.of([bounds]).contains(pointers).any():
            live_from = _start_of_static_tls(image, block, bounds[0])
            stacks.append(ThreadStack(*bounds, block, None, live_from))
    return stacks

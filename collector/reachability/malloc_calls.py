"""Deals with threads that were stopped in the middle of a call to glibc's malloc or free.

Such a thread may have half changed the heap, and it holds a chunk by the address of its header,
which lies before the block. So the stop gives it a moment to finish. If it is still inside, the
words that it holds also count as pointers to headers.
"""

import numpy as np

from collector.reachability.glibc import GlibcHeap
from collector.reachability.glibc_arenas import HEADER_BYTES
from collector.tracee.image import Image
from collector.tracee.maps import Mapping
from collector.tracee.ranges import WORD_BYTES, Words
from collector.tracee.registers import RED_ZONE_BYTES, Thread

# The allocator is one object file, so all of its code lies this close to `malloc`.
_ALLOCATOR_CODE_BYTES = 24 << 10
_FUTEX = 202
_MEMORY_CALLS = (9, 10, 11, 12, 25, 28)  # mmap, mprotect, munmap, brk, mremap, madvise
# How much of a stack the allocator's own frames take, and how much is searched for signal frames.
_ALLOCATOR_FRAME_BYTES, _SEARCHED_STACK_BYTES = 512, 32 << 10
# In a signal frame, the code segment's selector comes two words after the instruction pointer.
_USER_CODE_SEGMENT, _SELECTOR_MASK = 0x33, 0xFFFF


class MallocCalls:
    """`code` and `malloc` are libc's, and None in a statically linked program."""

    def __init__(self, code: Mapping | None, malloc: int | None) -> None:
        self._code, self._malloc = code, malloc

    def is_changing_heap(self, thread: Thread) -> bool:
        """Whether the thread runs the allocator's code, or a system call that it may have made."""
        if thread.system_call:
            return thread.system_call[0] in _MEMORY_CALLS
        if self._malloc is None:
            return False
        return abs(thread.instruction_pointer - self._malloc) < _ALLOCATOR_CODE_BYTES

    def _may_hold_chunk(self, thread: Thread, heap: GlibcHeap) -> bool:
        """Also true while it waits for an arena's lock, or copies a block for realloc."""
        if call := thread.system_call:
            return call[0] in _MEMORY_CALLS or (call[0] == _FUTEX and call[1] in heap.arena_locks)
        return not self._code or self._code.start <= thread.instruction_pointer < self._code.end

    def _has_interrupted_malloc(self, stack: Words) -> bool:
        """Whether a signal handler is running on top of a call to the allocator."""
        if self._malloc is None:
            return False
        is_inside = np.abs(stack[:-2] - self._malloc) < _ALLOCATOR_CODE_BYTES
        return bool((is_inside & (stack[2:] & _SELECTOR_MASK == _USER_CODE_SEGMENT)).any())

    def held_blocks(self, image: Image, heap: GlibcHeap) -> tuple[Words, bool]:
        """The blocks that calls in progress may hold, and whether one may be changing the heap."""
        held, is_changing = [np.empty(0, np.int64)], False
        for thread in image.threads:
            bottom = (thread.stack_pointer - RED_ZONE_BYTES) & -WORD_BYTES
            stack = image.memory.words(bottom, _SEARCHED_STACK_BYTES // WORD_BYTES)
            if self._has_interrupted_malloc(stack[RED_ZONE_BYTES // WORD_BYTES :]):
                held.append(stack)
                is_changing = True
            elif self._may_hold_chunk(thread, heap):
                held += [thread.registers, stack[: _ALLOCATOR_FRAME_BYTES // WORD_BYTES]]
                is_changing |= self._malloc is None or self.is_changing_heap(thread)
        starts = np.concatenate(held) + HEADER_BYTES
        index = heap.blocks.find(starts)
        starts, index = starts[index >= 0], index[index >= 0]
        return starts[heap.blocks.starts[index] == starts], is_changing

"""Widens recorded blocks to the size that the allocator has really given them.

An allocator rounds each request up, and a program that asks `malloc_usable_size` may keep pointers
in the spare bytes, as systemd and Redis do. In other programs those bytes hold only what an earlier
block left there, and searching them would hide leaks.
"""

import numpy as np

from collector.layout import ScanGuide
from collector.reachability.glibc_arenas import CHUNK_FLAGS, HEADER_BYTES, IS_MAPPED
from collector.reachability.marker import Blocks
from collector.reachability.own_memory import OwnMemory
from collector.tracee.maps import PAGE_BYTES
from collector.tracee.memory import Memory
from collector.tracee.ranges import WORD_BYTES, Words

# jemalloc, tcmalloc and mimalloc round a small size up to a step, and others by a quarter at most.
_STEP_BYTES, _LARGEST_SMALL_SIZE = 16, 128
# mimalloc then rounds a size above two of its slices up to whole slices.
_SLICE_BYTES = 64 << 10


def _usable_in_glibc(memory: Memory, blocks: Blocks) -> Words:
    """The word before a block has the size of its chunk."""
    rows = memory.rows((blocks.starts & -WORD_BYTES) - WORD_BYTES, 1)
    words = np.concatenate([row[:, 0] for _, row in rows])
    usable = (words & ~CHUNK_FLAGS) - np.where(words & IS_MAPPED, HEADER_BYTES, WORD_BYTES)
    # The bound is for an unknown allocator, where that word may be anything.
    bounded: Words = np.clip(usable, blocks.sizes, blocks.sizes + PAGE_BYTES)
    return bounded


def _most_usable_elsewhere(sizes: Words) -> Words:
    sizes = np.maximum(sizes, 1) + sizes // 4 * (sizes > _LARGEST_SMALL_SIZE)
    rounded: Words = sizes + -sizes % np.where(sizes > 2 * _SLICE_BYTES, _SLICE_BYTES, _STEP_BYTES)
    return rounded


def widen(blocks: Blocks, memory: Memory, guide: ScanGuide, own: OwnMemory) -> Blocks:
    """The same blocks, each with the size that must be searched for pointers."""
    if not guide.asks_usable_sizes or not len(blocks.starts):
        return blocks
    if len(own.allocator_data):
        sizes = _most_usable_elsewhere(blocks.sizes)
    else:
        sizes = _usable_in_glibc(memory, blocks)
    sizes[:-1] = np.minimum(sizes[:-1], np.diff(blocks.starts))
    return Blocks(blocks.starts, sizes)

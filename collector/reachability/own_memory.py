"""Finds the memory that the agent and the allocator keep for themselves.

Both hold the addresses of blocks that the program has lost, so neither may be a root. The agent
lists their pages in its `scan_guide`, whose address is in the header of the process's segment.
"""

import ctypes
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from collector.layout import BITMAP_PAGE_BYTES, PageBitmap, ScanGuide
from collector.reachability import glibc
from collector.reachability.glibc_arenas import CHUNK_FLAGS, HEADER_BYTES, IS_MAPPED
from collector.reachability.marker import Blocks
from collector.tracee.image import Image
from collector.tracee.maps import PAGE_BYTES, extent
from collector.tracee.memory import Memory, ProcessMemory
from collector.tracee.ranges import WORD_BYTES, Ranges

# Libraries that are known to hold an allocator and nothing else. Any other library that defines
# malloc may keep the program's own pointers too, so its memory stays a root.
ALLOCATOR_LIBRARY = re.compile(r"lib(?:je|tc|mi)malloc")


class OwnMemory(NamedTuple):
    agent: Ranges
    heaps: Ranges  # where the allocator cuts its blocks from, and most of its records
    allocator_data: Ranges  # the variables of the allocator's library, unless that is glibc
    from_sbrk: Ranges  # the program's own memory, which `heaps` may include


def read_guide(memory: ProcessMemory, address: int) -> ScanGuide:
    words = np.zeros(ctypes.sizeof(ScanGuide) // WORD_BYTES, np.int64)
    memory.read_into(address, words)
    return ScanGuide.from_buffer_copy(words.tobytes())


def _page_runs(memory: Memory, bitmap: int) -> Iterator[tuple[int, int]]:
    """The ranges of addresses in the set of pages whose first bitmap is at this address."""
    seen = set()
    while bitmap and bitmap not in seen:
        seen.add(bitmap)
        words = memory.words(bitmap, ctypes.sizeof(PageBitmap) // WORD_BYTES)
        (bitmap, first_page), bits = words[:2].tolist(), words[2:]
        if len(used := np.flatnonzero(bits)):
            pages = np.unpackbits(bits[used[0] : used[-1] + 1].view(np.uint8), bitorder="little")
            edges = np.flatnonzero(np.diff(pages, prepend=0, append=0))
            edges = (edges + used[0] * 8 * WORD_BYTES + first_page) * BITMAP_PAGE_BYTES
            yield from edges.reshape(-1, 2).tolist()


def find(image: Image, guide: ScanGuide) -> OwnMemory:
    library = (guide.agent_start, guide.agent_end)
    agent = Ranges.of([library, *_page_runs(image.memory, guide.agent_pages)])
    # Even beside another allocator, some library may call glibc's directly.
    heaps = glibc.own_memory(image)
    from_sbrk = Ranges.of(_page_runs(image.memory, guide.sbrk_pages))
    files = (m.file_name for m in image.mappings if m.start == guide.allocator_start)
    if not any(map(ALLOCATOR_LIBRARY.match, files)):
        return OwnMemory(agent, heaps, Ranges.of(), from_sbrk)
    heaps |= Ranges.of(_page_runs(image.memory, guide.allocator_pages))
    from_brk = extent(m for m in image.mappings if m.path == "[heap]")
    return OwnMemory(
        agent,
        heaps | from_brk,
        Ranges.of([(guide.allocator_start, guide.allocator_end)]),
        from_sbrk,
    )


def holds_all(image: Image, heaps: Ranges, blocks: Blocks) -> bool:
    """Whether every block is in a known allocator's heap, or is one that glibc mapped by itself."""
    firsts, lasts = (np.searchsorted(blocks.starts, edge) for edge in (heaps.starts, heaps.ends))
    for first, last in zip([0, *lasts], [*firsts, len(blocks.starts)], strict=True):
        outside = blocks.starts[first:last]
        # A mapped block follows its header at the start of a page, unless it had to be aligned.
        for start in outside[outside % PAGE_BYTES != HEADER_BYTES]:
            padding, size = image.memory.words(int(start) - HEADER_BYTES & -WORD_BYTES, 2).tolist()
            if size & CHUNK_FLAGS != IS_MAPPED or (padding + size - IS_MAPPED) % PAGE_BYTES:
                return False
    return True

"""Finds the parts of a process's resident memory without a daemon, from what a scan has seen."""

import contextlib
import itertools
from typing import NamedTuple

import numpy as np

from collector import layout
from collector.base.threads import live_folder
from collector.commands.scan.allocator_totals import Totals
from collector.engine.resident import BlockSource
from collector.parts import Memory, Parts
from collector.reachability import thread_stacks
from collector.reachability.marker import Blocks
from collector.reading.resident.accounting import Knowledge, read_memory, with_unsplit_heap
from collector.tracee.exports import Exports
from collector.tracee.image import Image
from collector.tracee.maps import PAGE_BYTES, extent
from collector.tracee.ranges import Ranges

_END_OF_ADDRESSES = 1 << 57


class Sighting(NamedTuple):
    """What an image has shown of who uses which memory."""

    range_records: bytes
    blocks: Blocks | None  # None if the heap could not be walked
    # Set if the heap is another allocator's. It then lies among the anonymous mappings.
    has_other_allocator: bool = False
    totals: Totals | None = None


def _own_mappings(image: Image, exports: Exports) -> Ranges:
    """The anonymous mappings, without the modules' variables."""
    modules = ((start, end + -end % PAGE_BYTES) for start, end in exports.extents())
    modules = ((start, end) for start, end in modules if start < end < _END_OF_ADDRESSES)
    return extent(mapping for mapping in image.mappings if not mapping.path) - Ranges.of(modules)


def _records(kind: int, ranges: Ranges) -> bytes:
    records = np.zeros(len(ranges), layout.RangeRecord)
    records["start"], records["end"], records["kind"] = ranges.starts, ranges.ends, kind
    return records.tobytes()


def sight(
    image: Image, exports: Exports, agent: Ranges, heap: Ranges, blocks: Blocks | None
) -> Sighting:
    threads = (stack for stack in thread_stacks.find(image, heap) if stack.control_block)
    # A program can supply a stack from its heap.
    stacks = Ranges.of((stack.start, stack.end) for stack in threads) - heap
    by_kind = {
        layout.RANGE_AGENT: agent,
        layout.RANGE_HEAP: heap,
        layout.RANGE_STACK: stacks,
        layout.RANGE_MAPPING: _own_mappings(image, exports) - (agent | heap | stacks),
    }
    return Sighting(b"".join(itertools.starmap(_records, by_kind.items())), blocks)


def _with_other_heap(memory: Memory, totals: Totals | None) -> Memory:
    """Takes another allocator's heap out of the mappings, as far as its own totals tell."""
    parts = memory.resident.parts
    from_brk = parts.heap_used + parts.heap_free
    heap = from_brk + parts.mappings
    if totals:
        heap = max(from_brk, min(heap, totals.held_bytes))
    used = min(heap, totals.used_bytes) if totals else heap
    parts = parts._replace(
        heap_used=used, heap_free=heap - used, mappings=from_brk + parts.mappings - heap
    )
    return memory._replace(
        resident=memory.resident._replace(parts=parts, shared_parts=Parts()),
        unsplit_bytes=0 if totals else heap,
        empty_page_bytes=None,
    )


def read_parts(pid: int, seen: Sighting) -> Memory | None:
    """Call it once the process's forked copy is gone, which would share all its pages."""
    blocks = BlockSource()
    if seen.blocks:
        starts, sizes = (np.ascontiguousarray(column).data for column in seen.blocks)
        blocks = BlockSource(starts=starts, sizes=sizes)
    with contextlib.suppress(OSError):  # it may have ended since the scan
        memory = read_memory(live_folder(pid), Knowledge(blocks, seen.range_records))
        memory = memory._replace(mapped_sites=())
        if seen.has_other_allocator:
            return _with_other_heap(memory, seen.totals)
        return memory if seen.blocks else with_unsplit_heap(memory, memory.resident.parts.heap_free)
    return None

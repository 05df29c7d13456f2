"""Writes a segment from Python, in place of an agent.

Tests use it for orders of events, and for kinds of damage, that no real program would produce.
"""

import mmap
import os
import struct
from ctypes import sizeof

from collector import layout
from collector.layout import Table

LANES = 8
# The size of layout.h's lane_record, and the offsets of its fields.
LANE_SIZE, LOSS_AT, RINGS_AT, TAIL_AT = 192, 8, 64, 128
SAMPLE_SIZE = 40
RING_CAPACITIES = (4, 8, 16, 64)
_TABLE_BYTES = 1 << 16
_RECORD_SIZES = {
    Table.NAMES: layout.NAME_UNIT,
    Table.HEAPS: sizeof(layout.HeapRecord),
    Table.COUNTERS: sizeof(layout.CounterRecord),
    Table.MODULES: sizeof(layout.ModuleRecord),
    Table.LOCATIONS: sizeof(layout.LocationRecord),
    Table.FRAMES: sizeof(layout.FrameRecord),
    Table.SITES: sizeof(layout.SiteRecord),
    Table.CELLS: sizeof(layout.CellRecord),
    Table.LANES: LANE_SIZE,
    Table.EVENTS: sizeof(layout.EventRecord),
    Table.SAMPLES: SAMPLE_SIZE,
    Table.SPANS: sizeof(layout.SpanRecord),
    Table.RANGES: sizeof(layout.RangeRecord),
}


class SyntheticSegment:
    """A segment in anonymous memory, with lanes 1 to LANES."""

    def __init__(self):
        self.size = 4096 + len(Table) * _TABLE_BYTES
        self.descriptor = os.memfd_create("segment")
        os.ftruncate(self.descriptor, self.size)
        self.memory = mmap.mmap(self.descriptor, self.size)
        self.header = layout.SegmentHeader(
            layout.SEGMENT_MAGIC, layout.SEGMENT_VERSION, layout.STAMP_MONOTONIC_NS
        )
        for table, record_size in _RECORD_SIZES.items():
            capacity = 1024 if table == Table.EVENTS else 64
            offset = 4096 + table * _TABLE_BYTES
            self.header.tables[table] = layout.TableHeader(offset, record_size, capacity, 1)
        self.header.tables[Table.LANES].count = LANES + 1
        self.memory[: sizeof(self.header)] = bytes(self.header)
        self._rings = {lane: [] for lane in range(1, LANES + 1)}
        self._next_event = 1

    def lane_at(self, lane):
        """The offset of a lane's record in the segment."""
        return self.header.tables[Table.LANES].offset + lane * LANE_SIZE

    def _add_ring(self, lane, first):
        rings = self._rings[lane]
        ring = (first, self._next_event, RING_CAPACITIES[len(rings)])
        struct.pack_into("QII", self.memory, self.lane_at(lane) + RINGS_AT + 16 * len(rings), *ring)
        rings.append(ring)
        self._next_event += ring[2]

    def publish(self, lane, **fields):
        """Adds an event to a lane, which grows as the agent's would. False if it is full."""
        (head,) = struct.unpack_from("Q", self.memory, self.lane_at(lane))
        (tail,) = struct.unpack_from("Q", self.memory, self.lane_at(lane) + TAIL_AT)
        rings = self._rings[lane]
        if not rings or head - max(tail, rings[-1][0]) == rings[-1][2]:
            if len(rings) == len(RING_CAPACITIES):
                return False
            self._add_ring(lane, head)
        _, start, capacity = rings[-1]
        event = bytes(layout.EventRecord(**fields))
        at = self.header.tables[Table.EVENTS].offset + (start + head % capacity) * len(event)
        self.memory[at : at + len(event)] = event
        struct.pack_into("Q", self.memory, self.lane_at(lane), head + 1)
        return True

    def lose(self, lane, stamp):
        """Records that the lane dropped an event with this stamp."""
        at = self.lane_at(lane) + LOSS_AT
        events, first, _ = struct.unpack_from("3Q", self.memory, at)
        struct.pack_into("3Q", self.memory, at, events + 1, first or stamp, stamp)

    def close(self):
        self.memory.close()
        os.close(self.descriptor)

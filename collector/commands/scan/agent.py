"""Reads what an agent in the scanned process knows: where its own memory is, and its samples.

Everything is read from the process's own memory, so it needs no access to /dev/shm.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from collector import layout
from collector.layout import SegmentHeader, Table
from collector.reachability.roots import is_segment
from collector.reading.site_columns import slots_of
from collector.tracee.maps import Mapping, read_mappings
from collector.tracee.memory import ProcessMemory
from collector.tracee.ranges import Words

# `struct sample_record`, with the parts of its state that matter here.
_SAMPLE = np.dtype(
    {
        "names": ["phase", "heap", "mover", "address", "size", "site", "count"],
        "formats": ["u1", "u1", "u2", "i8", "i8", "u4", "u4"],
        "offsets": [0, 1, 2, 8, 16, 32, 36],
    }
)
_LIVE = 1  # SAMPLE_LIVE, of `enum sample_phase`


class Recorded(NamedTuple):
    """Blocks whose allocation the agent has recorded, as columns that are sorted by start."""

    starts: Words
    sizes: Words  # as the program asked for them
    slots: Words  # of the sites that allocated them
    weights: Words  # how many blocks each stands for, which is 1 unless it is a sample


class Agent(NamedTuple):
    pid: int  # of a living thread
    namespace: str
    id: str  # the process's, by which its daemon knows it
    inode: int  # of its segment
    header_address: int

    def header(self) -> SegmentHeader:
        size = ctypes.sizeof(SegmentHeader)
        data = ProcessMemory(self.pid).read(self.header_address, size)
        return SegmentHeader.from_buffer_copy(data.ljust(size, b"\0"))

    def sees_every_free(self) -> bool:
        """Otherwise a block that it has recorded may be gone, and would seem lost."""
        header = self.header()
        blind = layout.SEGMENT_SHIM_BYPASSED | layout.SEGMENT_DETACHED
        is_blind = header.flags & (blind | layout.SEGMENT_STOPPED_BY_SECCOMP)
        return bool(header.flags & layout.SEGMENT_SHIM) and not (is_blind or header.detachments[0])

    def samples(self) -> Recorded:
        """malloc's live samples. Call this while the process is stopped."""
        table, data = self.header().tables[Table.SAMPLES], b""
        # The agent maps a table again, larger, each time that it has outgrown its mapping.
        views = (m for m in read_mappings(self.pid) if is_segment(m) and m.inode == self.inode)
        view = max(
            (each for each in views if each.offset == table.offset),
            key=lambda each: each.end - each.start,
            default=None,
        )
        if view and table.record_size == _SAMPLE.itemsize:
            size = min(table.count * table.record_size, view.end - view.start)
            data = ProcessMemory(self.pid).read(view.start, size)
        records = np.frombuffer(data, _SAMPLE, len(data) // _SAMPLE.itemsize)
        is_wanted = (records["phase"] == _LIVE) & (records["mover"] == 0)
        is_wanted &= (records["heap"] == layout.MALLOC_HEAP) & (records["size"] >= 0)
        records = records[is_wanted][np.argsort(records["address"][is_wanted])]
        slots = slots_of(records["site"].astype(np.int64), records["heap"])
        columns = records["address"], records["size"], slots, records["count"]
        return Recorded._make(column.astype(np.int64) for column in columns)


def find_agent(pid: int, mappings: list[Mapping]) -> Agent | None:
    """None also if the process only reads others' segments, as a daemon does."""
    for mapping in mappings:
        if is_segment(mapping) and not mapping.offset and "dc" in mapping.flags:
            namespace, id_, _ = mapping.file_name.rsplit(".", 2)
            agent = Agent(pid, namespace, id_, mapping.inode, mapping.start)
            header = agent.header()
            if (header.magic, header.version) == (layout.SEGMENT_MAGIC, layout.SEGMENT_VERSION):
                return agent
    return None

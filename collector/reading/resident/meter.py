"""Keeps the parts of a running process's resident memory up to date, at a bounded cost.

A reading visits every page and every live block. So one is taken only if the process has changed,
and the longer it takes, the longer the next one waits.
"""

import contextlib
import time
from collections.abc import Callable

from collector import layout
from collector.base.threads import live_folder
from collector.engine.resident import CELL_BYTES, BlockSource
from collector.layout import SegmentHeader, Table
from collector.model import PYTHON_DOMAIN
from collector.parts import Memory
from collector.reading.resident.accounting import Knowledge, read_memory, with_unsplit_heap
from collector.ring import Segment, SegmentError

# The readings of all processes together take about one part in so many of a core.
_REST_PER_WORK = 250
# A reading that is quicker than this is also taken whenever someone asks for a report.
_QUICK_SECONDS = 0.02
# The daemon's processes share the time for readings, up to this cost for each.
_SHARED_COST_SECONDS = 0.002
# A process that has gained both this much and this share since its reading is read without a wait.
# Its page faults have then cost more than a reading does.
_URGENT_GAIN_BYTES, _URGENT_GAIN_SHARE = 4 << 20, 0.1
_YOUNG_BLOCK_SECONDS = 1
# Readings that fall by this share, within this time of the first such, show one fall.
_NOTABLE_FALL_SHARE, _FALL_SECONDS = 0.1, 2
# A zone is large enough to have so many samples if it is full.
_SAMPLES_PER_ZONE = 8

_BEGAN_LATE = layout.SEGMENT_ATTACHED | layout.SEGMENT_FORKED
_MISSES_BLOCKS = (
    layout.SEGMENT_SKIPPED_PAUSE
    | layout.SEGMENT_SKIPPED_THREAD
    | layout.SEGMENT_DETACHED
    | layout.SEGMENT_SHIM_BYPASSED
)


class Meter:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self.latest: Memory | None = None
        self._state: object = None  # of the process at that reading
        # If the latest readings have been falling: the one before them, and the age at the first.
        self._fall: tuple[Memory, float] | None = None
        self._cost_seconds = self._read_at = 0.0
        self._was_read = False  # whether the last try gave a reading
        # The heap that no known block used at the first reading. In a process that was forked or
        # attached to, that is where the older blocks are.
        self._older_heap_bytes: int | None = None

    def resume_from(self, saved: Memory | None) -> None:
        self.latest = saved
        self._older_heap_bytes = saved.unsplit_bytes if saved else None

    def is_due(self, processes: int, resident_bytes: int) -> bool:
        """`processes` is how many the daemon follows, and `resident_bytes` this one's size now."""
        then = self.latest_bytes or resident_bytes
        urgent_gain = max(_URGENT_GAIN_BYTES, _URGENT_GAIN_SHARE * then)
        if self._was_read and resident_bytes - then > urgent_gain:
            return True
        work = max(self._cost_seconds, processes * min(self._cost_seconds, _SHARED_COST_SECONDS))
        return time.monotonic() >= self._read_at + _REST_PER_WORK * work

    @property
    def latest_bytes(self) -> int:
        """All the parts of the latest reading together, or 0 if there is none."""
        return sum(self.latest.resident.parts) if self.latest else 0

    @property
    def was_tried(self) -> bool:
        return bool(self._read_at)

    @property
    def is_quick(self) -> bool:
        return self._cost_seconds < _QUICK_SECONDS

    def _python_heap(self) -> int:
        records = self._segment.records(Table.HEAPS, layout.HeapRecord)
        names = [self._segment.name(record.name) for record in records]
        return names.index(PYTHON_DOMAIN) if PYTHON_DOMAIN in names else layout.MALLOC_HEAP

    def _knowledge(self, header: SegmentHeader) -> Knowledge:
        engine, sample_bytes = self._segment.engine, self._segment.header.sample_bytes
        young_ticks = round(_YOUNG_BLOCK_SECONDS * engine.ticks_per_second)
        engine.reader.drain()
        blocks = BlockSource(
            engine.reader,
            python_heap=self._python_heap(),
            young_stamp=max(0, engine.stamp_now() - young_ticks),
            zone_cells=max(1, _SAMPLES_PER_ZONE * sample_bytes // CELL_BYTES),
        )
        ranges = self._segment.table_bytes(Table.RANGES)
        return Knowledge(
            blocks,
            ranges,
            header.mapping_heap % layout.MAX_HEAPS,
            sample_bytes,
            was_forked=bool(
                header.flags & layout.SEGMENT_FORKED and header.flags & layout.SEGMENT_SHIM
            ),
            was_attached=bool(header.flags & layout.SEGMENT_ATTACHED),
        )

    def _read(self, pid: int, has_every_event: bool) -> Memory:
        header = self._segment.current_header()
        memory = read_memory(live_folder(pid), self._knowledge(header))
        free = memory.resident.parts.heap_free
        if self._older_heap_bytes is None:
            self._older_heap_bytes = free if header.flags & _BEGAN_LATE else 0
        sees_blocks = header.flags & layout.SEGMENT_SHIM and not header.flags & _MISSES_BLOCKS
        is_split = sees_blocks and (has_every_event or header.sample_bytes)
        return with_unsplit_heap(memory, self._older_heap_bytes if is_split else free)

    def _note_fall(self, memory: Memory, age: float) -> None:
        now, then = sum(memory.resident.parts), self.latest_bytes
        if self._fall and now > (1 + _NOTABLE_FALL_SHARE) * then:
            self._fall = None
        elif self.latest and now < (1 - _NOTABLE_FALL_SHARE) * then:
            is_going_on = self._fall and age - self._fall[1] < _FALL_SECONDS
            self._fall = self._fall if is_going_on else (self.latest, age)

    def before_fall(self, since: float) -> Memory | None:
        """The last reading before its memory fell, if that was first seen after the age `since`."""
        return self._fall[0] if self._fall and self._fall[1] > since else None

    def refresh(
        self, pid: int, state: object, has_every_event: Callable[[], bool], age: float
    ) -> None:
        """Takes a reading, unless `state` is as it was. `age` is the process's, in seconds."""
        if state is not None and state == self._state:
            return
        began, self._was_read = time.thread_time(), False
        # The daemon may lack the right to read it, or the process may be ending.
        with contextlib.suppress(OSError, SegmentError, ValueError):
            memory = self._read(pid, has_every_event())
            # Checked last, since its PID may have gone to another process.
            if self._segment.is_alive():
                self._note_fall(memory, age)
                self.latest, self._state, self._was_read = memory, state, True
        self._cost_seconds, self._read_at = time.thread_time() - began, time.monotonic()

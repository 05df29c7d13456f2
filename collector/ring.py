"""Segments: checking them, mapping them and decoding their tables.

Any local user can write a segment and change it while it is read, so everything is copied
first and checked afterwards. Python never touches the mapping, where a truncation would raise
SIGBUS: it uses pread, or the engine's guarded copy for words that the agent keeps changing.
"""

import contextlib
import os
import stat
from ctypes import Structure, sizeof
from typing import TypeVar

import posix_ipc

from collector import layout, namespace
from collector.base.text import decode
from collector.engine import Engine
from collector.layout import SegmentHeader, Table
from collector.model import OTHER

Record = TypeVar("Record", bound=Structure)

LARGEST_SEGMENT = 1 << 30
_LONGEST_NAME = 4096
_MOST_NAME_BYTES = 4 << 20
_MOST_EVENTS = 1 << 21
_COUNT_OFFSET = layout.TableHeader.count.offset

# For each table that Python decodes: its record, and the most records that it may claim.
_DECODED: dict[Table, tuple[type[Structure], int]] = {
    Table.HEAPS: (layout.HeapRecord, 1 << 8),
    Table.COUNTERS: (layout.CounterRecord, 1 << 12),
    Table.MODULES: (layout.ModuleRecord, 1 << 14),
    Table.LOCATIONS: (layout.LocationRecord, 1 << 18),
    Table.FRAMES: (layout.FrameRecord, 1 << 21),
    Table.SITES: (layout.SiteRecord, 1 << 19),
    Table.CELLS: (layout.CellRecord, 1 << 17),
    Table.SPANS: (layout.SpanRecord, layout.MAX_SPAN_RECORDS),
}
# As the first agents wrote them. The fields that they lack read as 0.
_SHORTEST_RECORDS = {
    Table.HEAPS: layout.HeapRecord.held_blocks.offset,
    Table.MODULES: layout.ModuleRecord.loaded_stamp.offset,
    Table.SITES: layout.SiteRecord.flags.offset + layout.SiteRecord.flags.size,
}


class SegmentError(Exception):
    """Says why a segment cannot be read."""


def _check(header: SegmentHeader, size: int) -> None:
    if header.version != layout.SEGMENT_VERSION:
        raise SegmentError(
            f"it has version {header.version}, and this daemon reads {layout.SEGMENT_VERSION}"
        )
    if header.sample_bytes > layout.MAX_SAMPLE_BYTES:
        raise SegmentError("its sample interval is out of range")
    if size > LARGEST_SEGMENT:
        raise SegmentError("it is larger than any agent makes one")
    for table in Table:
        entry = header.tables[table]
        if (table == Table.SAMPLES and not header.sample_bytes) or (
            table == Table.SPANS and not entry.capacity
        ):
            continue
        fits = entry.offset % 8 == 0 and entry.offset + entry.capacity * entry.record_size <= size
        if table in _DECODED:
            record, most = _DECODED[table]
            least = _SHORTEST_RECORDS.get(table, sizeof(record))
            fits &= entry.capacity <= most and least <= entry.record_size <= 256
        if table == Table.EVENTS:
            fits &= entry.capacity <= _MOST_EVENTS
        if not fits or not entry.capacity:
            raise SegmentError(f"its table of {table.name.lower()} is malformed")


def _say_gone(descriptor: int) -> None:
    """Or its process might wait for us. This word has the same place in every version."""
    gone = layout.READER_GONE.to_bytes(8, "little")
    with contextlib.suppress(OSError):
        os.pwrite(descriptor, gone, SegmentHeader.reader.offset)


def _is_plain(status: os.stat_result) -> bool:
    """A second link could be to a file that is not ours to write."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


def turn_away(file_name: str) -> None:
    with contextlib.suppress(OSError), namespace.opened(file_name, os.O_RDWR) as descriptor:
        magic = layout.SEGMENT_MAGIC.to_bytes(8, "little")
        if _is_plain(os.fstat(descriptor)) and os.pread(descriptor, len(magic), 0) == magic:
            _say_gone(descriptor)


class Segment:
    def __init__(self, file_name: str) -> None:
        self.file_name = file_name
        self._names: dict[int, bytes] = {}
        self._name_bytes = 0
        try:
            # Never with a size: posix_ipc would resize the file.
            self._descriptor: int = posix_ipc.SharedMemory(f"/{file_name}").fd
        except posix_ipc.ExistentialError as error:
            raise FileNotFoundError(file_name) from error
        except (posix_ipc.Error, ValueError) as error:
            raise SegmentError(f"it cannot be opened: {error}") from error
        try:
            self._attach()
        except BaseException:
            os.close(self._descriptor)
            raise

    def _attach(self) -> None:
        status = os.fstat(self._descriptor)
        self.inode, self.owner = status.st_ino, status.st_uid
        if not _is_plain(status):
            raise SegmentError("it is not a plain file")
        # The tables' places are taken from this copy for good; only counts are read again.
        self.header = SegmentHeader.from_buffer_copy(self._read(0, sizeof(SegmentHeader)))
        if self.header.magic != layout.SEGMENT_MAGIC:
            raise SegmentError("it is not a segment")
        try:
            _check(self.header, status.st_size)
            self.engine = Engine(self._descriptor, status.st_size, self.header)
        except (SegmentError, ValueError) as error:
            _say_gone(self._descriptor)
            raise SegmentError(str(error)) from error

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise SegmentError("it is cut short")
        return data

    def _read_words(self, offset: int, size: int) -> bytes:
        try:
            return self.engine.reader.read_words(offset, size + -size % 8)[:size]
        except ValueError as error:
            raise SegmentError(str(error)) from error

    def is_alive(self) -> bool:
        """The process's mapping holds the lock until it exits or calls exec."""
        return namespace.is_locked(self._descriptor)

    def seconds_at(self, stamp: int) -> float:
        """Since the process's start."""
        ticks: int = max(0, stamp - self.header.started_stamp)
        return ticks / self.engine.ticks_per_second

    def set_paused(self, paused: bool) -> None:
        """Only the lowest byte changes, so the agent cannot see a torn word."""
        os.pwrite(self._descriptor, bytes([paused]), SegmentHeader.paused.offset)
        if paused:
            mark = self.current_header().was_paused % 255 + 1
            os.pwrite(self._descriptor, bytes([mark]), SegmentHeader.was_paused.offset)
        if not paused or not self.header.sample_bytes:
            return
        # A sampling thread reads nothing but its own cell between two samples.
        cells, held = (
            self.header.tables[Table.CELLS],
            layout.CellRecord.values.offset + 8 * layout.HEAP_HELD,
        )
        for id_, cell in enumerate(self.records(Table.CELLS, layout.CellRecord)):
            if (cell.kind, cell.owner) == (layout.CELL_HEAP, layout.MALLOC_HEAP):
                os.pwrite(self._descriptor, b"\1", cells.offset + id_ * cells.record_size + held)

    def current_header(self) -> SegmentHeader:
        return SegmentHeader.from_buffer_copy(self._read_words(0, sizeof(SegmentHeader)))

    def record_count(self, table: Table) -> int:
        """Cheap enough to poll, and only a hint: it may be torn."""
        at = SegmentHeader.tables.offset + table * sizeof(layout.TableHeader)
        return int.from_bytes(os.pread(self._descriptor, 8, at + _COUNT_OFFSET), "little")

    def table_bytes(self, table: Table) -> bytes:
        """The table's records, cut or padded to our length if the agent is of another age."""
        entry, size = self.header.tables[table], sizeof(_DECODED[table][0])
        count = min(self.current_header().tables[table].count, entry.capacity)
        if not count:
            return b""
        data = self._read_words(entry.offset, count * entry.record_size)
        if entry.record_size == size:
            return data
        kept, starts = min(size, entry.record_size), range(0, len(data), entry.record_size)
        return b"".join(data[at : at + kept].ljust(size, b"\0") for at in starts)

    def records(self, table: Table, record: type[Record]) -> list[Record]:
        return unpack(self.table_bytes(table), record)

    def raw_name(self, reference: int) -> bytes:
        entry = self.header.tables[Table.NAMES]
        if not 0 < reference < entry.capacity:
            return OTHER.encode()
        if reference not in self._names:
            start = entry.offset + reference * layout.NAME_UNIT
            length = int.from_bytes(self._read(start, 4), "little")
            self._name_bytes += length
            # Overlapping names could claim gigabytes.
            if length > _LONGEST_NAME or self._name_bytes > _MOST_NAME_BYTES:
                raise SegmentError("it holds a malformed name")
            self._names[reference] = self._read(start + 4, length)
        return self._names[reference]

    def name(self, reference: int) -> str:
        return decode(self.raw_name(reference))

    def close(self) -> None:
        self.engine.reader.close()
        os.close(self._descriptor)


def unpack(data: bytes, record: type[Record]) -> list[Record]:
    return list((record * (len(data) // sizeof(record))).from_buffer_copy(data))

"""The daemon's side of a segment, the file in /dev/shm to which one process's agent writes.

This opens a segment, checks it, and copies out its tables. The engine reads its events.

Any local user can write a segment, and change it while it is being read. So everything is copied
first and checked afterwards. Python never touches the mapping, because a truncated file would
raise SIGBUS there. It uses pread, or for words that the agent keeps changing, a copy by the engine,
which reads each word whole and survives that signal.
"""

import contextlib
import os
import stat
from ctypes import Structure, sizeof
from typing import NamedTuple, TypeVar

import posix_ipc

from collector import layout, namespace
from collector.base.text import decode
from collector.engine import Engine
from collector.layout import SegmentHeader, Table
from collector.model import OTHER

Record = TypeVar("Record", bound=Structure)

LARGEST_SEGMENT = 1 << 30
_LONGEST_RECORD = 256
_COUNT_OFFSET = layout.TableHeader.count.offset


class _DecodedTable(NamedTuple):
    record: type[Structure]
    most_records: int
    # The length of a record in release 0.1.0, the oldest whose agents must be read. Fields that
    # were added since then read as 0 in such a record.
    shortest_record: int


# The tables that Python decodes. The engine reads the others.
_DECODED = {
    Table.HEAPS: _DecodedTable(layout.HeapRecord, layout.MAX_HEAPS, 88),
    Table.COUNTERS: _DecodedTable(layout.CounterRecord, layout.MAX_COUNTERS, 40),
    Table.MODULES: _DecodedTable(layout.ModuleRecord, layout.MAX_MODULES, 136),
    Table.LOCATIONS: _DecodedTable(layout.LocationRecord, layout.MAX_LOCATIONS, 16),
    Table.FRAMES: _DecodedTable(layout.FrameRecord, layout.MAX_FRAMES, 8),
    Table.SITES: _DecodedTable(layout.SiteRecord, layout.MAX_SITES, 32),
    Table.CELLS: _DecodedTable(layout.CellRecord, layout.MAX_CELLS, 64),
    Table.SPANS: _DecodedTable(layout.SpanRecord, layout.MAX_SPAN_RECORDS, 256),
    Table.RANGES: _DecodedTable(layout.RangeRecord, layout.MAX_RANGES, 40),
}


class SegmentError(Exception):
    """Says why a segment cannot be read."""


def _check(header: SegmentHeader, size: int) -> None:
    """Raises SegmentError unless every table lies within the file, and within the limits."""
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
        if table == Table.SAMPLES and not header.sample_bytes:
            continue
        if table > Table.SPANS and not entry.capacity:
            continue  # the agents of release 0.1.0 lack it
        fits = entry.offset % 8 == 0 and entry.offset + entry.capacity * entry.record_size <= size
        if table in _DECODED:
            fits &= entry.capacity <= _DECODED[table].most_records
            fits &= _DECODED[table].shortest_record <= entry.record_size <= _LONGEST_RECORD
        if table == Table.EVENTS:
            fits &= entry.capacity <= layout.MAX_EVENTS
        if not fits or not entry.capacity:
            raise SegmentError(f"its table of {table.name.lower()} is malformed")


def _mark_reader_gone(descriptor: int) -> None:
    """Tells the agent that no daemon will read this segment, so that it does not wait for one.

    The word has the same place in every version, so this also works for an unknown one.
    """
    gone = layout.READER_GONE.to_bytes(8, "little")
    with contextlib.suppress(OSError):
        os.pwrite(descriptor, gone, SegmentHeader.reader.offset)


def _is_plain(status: os.stat_result) -> bool:
    """We write to segments, so a hard link to some other file must not be taken for one."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


def turn_away(file_name: str) -> None:
    """Tells a process not to wait for the daemon, which has no room to read its segment."""
    with contextlib.suppress(OSError), namespace.opened(file_name, os.O_RDWR) as descriptor:
        magic = layout.SEGMENT_MAGIC.to_bytes(8, "little")
        if _is_plain(os.fstat(descriptor)) and os.pread(descriptor, len(magic), 0) == magic:
            _mark_reader_gone(descriptor)


def _open(file_name: str) -> int:
    # `attach --for` may work in a container's /dev/shm, which shm_open cannot reach.
    if namespace.SHM_FOLDER != namespace.OWN_SHM_FOLDER:
        with namespace.opened(file_name, os.O_RDWR) as descriptor:
            return os.dup(descriptor)
    # Never with a size: posix_ipc would resize the file.
    return int(posix_ipc.SharedMemory(f"/{file_name}").fd)


class Segment:
    """An open segment. Opening raises FileNotFoundError if it has gone, or else SegmentError."""

    def __init__(self, file_name: str) -> None:
        self.file_name = file_name
        self._names: dict[int, bytes] = {}
        self._name_bytes = 0
        try:
            self._descriptor = _open(file_name)
        except posix_ipc.ExistentialError as error:
            raise FileNotFoundError(file_name) from error
        except (posix_ipc.Error, ValueError) as error:
            raise SegmentError(f"it cannot be opened: {error}") from error
        try:
            self._check_and_map()
        except BaseException:
            os.close(self._descriptor)
            raise

    def _check_and_map(self) -> None:
        status = os.fstat(self._descriptor)
        self.inode, self.owner = status.st_ino, status.st_uid
        if not _is_plain(status):
            raise SegmentError("it is not a plain file")
        # Tables are always found through this checked copy, whatever is later written to the file.
        self.header = SegmentHeader.from_buffer_copy(self._read(0, sizeof(SegmentHeader)))
        if self.header.magic != layout.SEGMENT_MAGIC:
            raise SegmentError("it is not a segment")
        try:
            _check(self.header, status.st_size)
            self.engine = Engine(self._descriptor, status.st_size, self.header)
        except (SegmentError, ValueError) as error:
            _mark_reader_gone(self._descriptor)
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
        """Whether the process runs. Its mapping holds the file's lock until it exits or execs."""
        return namespace.is_locked(self._descriptor)

    def seconds_at(self, stamp: int) -> float:
        """Turns an event's stamp into seconds since the process's start."""
        ticks: int = max(0, stamp - self.header.started_stamp)
        return ticks / self.engine.ticks_per_second

    def set_paused(self, paused: bool) -> None:
        """Pauses or resumes the process.

        Each write changes only the lowest byte of a word, so the agent never sees half of one.
        """
        os.pwrite(self._descriptor, bytes([paused]), SegmentHeader.paused.offset)
        if paused:
            mark = self.current_header().was_paused % 255 + 1
            os.pwrite(self._descriptor, bytes([mark]), SegmentHeader.was_paused.offset)
        if not paused or not self.header.sample_bytes:
            return
        # Between two samples, a thread reads nothing but its own cell. So each must be told there
        # to look at `paused`.
        cells, held = (
            self.header.tables[Table.CELLS],
            layout.CellRecord.values.offset + 8 * layout.HEAP_HELD,
        )
        for id_, cell in enumerate(self.records(Table.CELLS, layout.CellRecord)):
            if cell.kind == layout.CELL_HEAP:
                os.pwrite(self._descriptor, b"\1", cells.offset + id_ * cells.record_size + held)

    def current_header(self) -> SegmentHeader:
        return SegmentHeader.from_buffer_copy(self._read_words(0, sizeof(SegmentHeader)))

    def record_count(self, table: Table) -> int:
        """A table's length. It is cheap to poll, but may be wrong while the agent changes it."""
        at = SegmentHeader.tables.offset + table * sizeof(layout.TableHeader)
        return int.from_bytes(os.pread(self._descriptor, 8, at + _COUNT_OFFSET), "little")

    def table_bytes(self, table: Table) -> bytes:
        """A table's records, each cut or padded to our length if the agent is newer or older."""
        entry, size = self.header.tables[table], sizeof(_DECODED[table].record)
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
            # The total is limited too, since forged names that overlap could add up to gigabytes.
            if length > layout.MAX_PATH or self._name_bytes > layout.MAX_NAME_BYTES:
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

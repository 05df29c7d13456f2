"""Segments: finding them, checking them, mapping them and decoding their tables.

Any local user can write a segment and change it while it is read, so everything is copied
first and checked afterwards. Python never touches the mapping, where a truncation would raise
SIGBUS: it uses pread, or the engine's guarded copy for words that the agent keeps changing.
"""

import contextlib
import os
import stat
import time
from ctypes import Structure, sizeof
from typing import TypeVar

import posix_ipc

from collector import layout, namespace
from collector.engine import Engine
from collector.layout import SegmentHeader, Table
from collector.model import OTHER
from collector.text import decode

Record = TypeVar("Record", bound=Structure)

LARGEST_SEGMENT = 1 << 30
_LONGEST_NAME = 4096
_MOST_EVENTS = 1 << 21
_UNFINISHED_SEGMENT_SECONDS = 10
# A folder's modification time moves in steps of up to a scheduler tick.
_MTIME_STEP_NS = 50_000_000

# For each table that Python decodes: its record, and the most records that it may claim.
_DECODED: dict[Table, tuple[type[Structure], int]] = {
    Table.HEAPS: (layout.HeapRecord, 1 << 8),
    Table.COUNTERS: (layout.CounterRecord, 1 << 12),
    Table.MODULES: (layout.ModuleRecord, 1 << 14),
    Table.LOCATIONS: (layout.LocationRecord, 1 << 18),
    Table.FRAMES: (layout.FrameRecord, 1 << 21),
    Table.SITES: (layout.SiteRecord, 1 << 19),
    Table.CELLS: (layout.CellRecord, 1 << 17),
}


class SegmentError(Exception):
    """Says why a segment cannot be read."""


class Discovery:
    """Reports each segment of a namespace once."""

    def __init__(self, space: namespace.Namespace) -> None:
        self._namespace = space
        self._known: set[str] = set()
        self._settled_mtime: int | None = None

    def new_segments(self) -> dict[str, str]:
        """File names, each with its process's id."""
        mtime = namespace.SHM_FOLDER.stat().st_mtime_ns
        if mtime == self._settled_mtime:
            return {}
        settled = time.time_ns() - mtime > _MTIME_STEP_NS
        files = self._namespace.segment_files()
        self._settled_mtime = mtime if settled else None
        new = {
            name: id_
            for name, id_ in files.items()
            if name not in self._known and name.endswith(".seg")
        }
        self._known = set(files)
        return new

    def report_again(self, file_name: str) -> None:
        self._known.discard(file_name)
        self._settled_mtime = None

    def remove_unfinished(self) -> None:
        """Removes what a process left when it was killed during set-up."""
        for name in [name for name in tuple(self._known) if name.endswith(".new")]:
            namespace.remove_if_abandoned(name, _UNFINISHED_SEGMENT_SECONDS)


def _check(header: SegmentHeader, size: int) -> None:
    if header.version != layout.SEGMENT_VERSION:
        raise SegmentError(
            f"it has version {header.version}, and this daemon reads {layout.SEGMENT_VERSION}"
        )
    if header.sample_bytes:
        raise SegmentError("it is sampled, and this daemon reads exact segments only")
    if size > LARGEST_SEGMENT:
        raise SegmentError("it is larger than any agent makes one")
    for table in Table:
        entry = header.tables[table]
        fits = entry.offset % 8 == 0 and entry.offset + entry.capacity * entry.record_size <= size
        if table in _DECODED:
            record, most = _DECODED[table]
            fits &= entry.capacity <= most and sizeof(record) <= entry.record_size <= 256
        if table == Table.EVENTS:
            fits &= entry.capacity <= _MOST_EVENTS
        if not fits or not entry.capacity:
            raise SegmentError(f"its table of {table.name.lower()} is malformed")


class Segment:
    def __init__(self, file_name: str) -> None:
        self.file_name = file_name
        self._names: dict[int, bytes] = {}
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
        self.inode = status.st_ino
        # A second link could be to a file that is not ours to write.
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise SegmentError("it is not a plain file")
        # The tables' places are taken from this copy for good; only counts are read again.
        self.header = SegmentHeader.from_buffer_copy(self._read(0, sizeof(SegmentHeader)))
        if self.header.magic != layout.SEGMENT_MAGIC:
            raise SegmentError("it is not a segment")
        try:
            _check(self.header, status.st_size)
            self.engine = Engine(self._descriptor, status.st_size, self.header)
        except (SegmentError, ValueError) as error:
            # Or its process might wait for us. This word has the same place in every version.
            gone = layout.READER_GONE.to_bytes(8, "little")
            with contextlib.suppress(OSError):
                os.pwrite(self._descriptor, gone, SegmentHeader.reader.offset)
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

    def current_header(self) -> SegmentHeader:
        return SegmentHeader.from_buffer_copy(self._read_words(0, sizeof(SegmentHeader)))

    def table_bytes(self, table: Table) -> bytes:
        """The table's records, without any trailing fields that a newer agent has added."""
        entry, size = self.header.tables[table], sizeof(_DECODED[table][0])
        count = min(self.current_header().tables[table].count, entry.capacity)
        data = self._read_words(entry.offset, count * entry.record_size)
        if entry.record_size == size:
            return data
        return b"".join(data[at : at + size] for at in range(0, len(data), entry.record_size))

    def records(self, table: Table, record: type[Record]) -> list[Record]:
        return unpack(self.table_bytes(table), record)

    def raw_name(self, reference: int) -> bytes:
        entry = self.header.tables[Table.NAMES]
        if not 0 < reference < entry.capacity:
            return OTHER.encode()
        if reference not in self._names:
            start = entry.offset + reference * layout.NAME_UNIT
            length = int.from_bytes(self._read(start, 4), "little")
            if length > _LONGEST_NAME:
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

"""Capture files: a report, saved with its symbols.

A capture starts with the msgpack array [FORMAT, version]. In version 2 a zstd frame with a checksum
follows, and then a frame that zstd skips, with any padding (see unpacking.py) and an end mark. The
first frame holds pieces, each after its length in 4 bytes:

    the report without its processes, and how many there are     msgpack
    for each process:
        the process without its call tree and its columns        msgpack
        its call tree, its sites' slots, and each column         the bytes as they are in memory
"""

import dataclasses
import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import zstandard
from msgspec import msgpack

from collector.base.errors import UserError, reason
from collector.base.text import size
from collector.model import LATEST_DATE, SPAN_BOUNDS, Process, Report
from collector.sites import ANOMALY_KINDS, Count
from collector.storage import version_1
from collector.storage.unpacking import Tally, TooLargeError

FORMAT = "itt-collector capture"
VERSION = 2
LARGEST = 1 << 30
MALFORMED = (ValueError, OverflowError, msgspec.DecodeError)
_LENGTH_BYTES = 4
_SKIPPABLE_FRAME, _END_MARK = 0x184D2A50, b"end of capture"
_COMPRESSED_AT_ONCE = 1 << 20
_LONGEST_SECONDS = 2**64 / 1e6  # any stamp, on the slowest clock

_OPENING = msgpack.encode([FORMAT, 0])[:-1]


def check_values(report: Report) -> None:
    """Raises ValueError unless the report keeps the rules that views rely on, beyond its types."""
    dates = [report.taken_at]
    for process in report.processes:
        process.sites.check()
        dates += [process.started_at, process.ended_at or 0, process.attached_at or 0]
        for heap in process.heaps:
            if min(len(heap.anomaly_stacks), len(heap.figures.anomalies)) < len(ANOMALY_KINDS):
                raise ValueError("a heap's anomalies are incomplete")
        modules = range(len(process.modules))
        if not all(at.module is None or at.module in modules for at in process.locations):
            raise ValueError("an address is in a module that is not listed")
        if any(len(span.durations) != len(SPAN_BOUNDS) + 1 for span in process.spans):
            raise ValueError("a span's durations are incomplete")
        if any(
            span.location is not None and span.location >= len(process.locations)
            for span in process.spans
        ):
            raise ValueError("a task is at an address that is not listed")
        times = [notice.seconds for notice in process.notices]
        if any(len(p.slots) % 4 or 2 * len(p.slots) != len(p.held_bytes) for p in process.history):
            raise ValueError("a point in the history is malformed")
        times += [process.seconds, *(point.seconds for point in process.history)]
        dates.append(process.scan.taken_at if process.scan else 0)
        times.append(process.scan.paused_seconds if process.scan else 0)
        times += [t for f in process.findings or () for t in (f.seconds, f.until_seconds)]
        times += [record.seconds for record in process.records]
        times += [record.baseline_seconds for record in process.records]
        times += [m.loaded_seconds or 0 for m in process.modules]
        times += [m.unloaded_seconds or 0 for m in process.modules]
        if not all(0 <= seconds <= _LONGEST_SECONDS for seconds in times):
            raise ValueError("an event has no time")
    if not all(0 <= date <= LATEST_DATE for date in dates):
        raise ValueError("a date is out of range")


def _pieces(report: Report, tally: Tally) -> Iterator[bytes]:
    def packed(value: object) -> bytes:
        tally.add_records_in(piece := msgpack.encode(value))
        return piece

    yield packed((report._replace(processes=()), len(report.processes)))
    for process in report.processes:
        sites = process.sites
        columns = {name: column for name, column in sites.columns.items() if column}
        outline = dataclasses.replace(sites, slots=b"", columns=dict.fromkeys(columns, b""))
        yield packed(process._replace(frames=b"", sites=outline))
        yield from (process.frames, sites.slots, *columns.values())


def chunks(report: Report) -> Iterator[bytes]:
    """The capture a little at a time, so that it never needs to be in memory whole."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    tally, written = Tally(), 0
    yield msgpack.encode([FORMAT, VERSION])
    for piece in _pieces(report, tally):
        tally.add_bytes(_LENGTH_BYTES + len(piece))
        starts = range(0, len(piece), _COMPRESSED_AT_ONCE)
        parts = (memoryview(piece)[start : start + _COMPRESSED_AT_ONCE] for start in starts)
        for part in (memoryview(len(piece).to_bytes(_LENGTH_BYTES, "little")), *parts):
            if chunk := compressor.compress(part):
                written += len(chunk)
                yield chunk
    yield compressor.flush()
    trailer = bytes(max(0, tally.least_file_size() - written)) + _END_MARK
    yield struct.pack("<II", _SKIPPABLE_FRAME, len(trailer)) + trailer


def encode(report: Report) -> bytes:
    return b"".join(chunks(report))


class _PieceReader:
    def __init__(self, contents: memoryview, tally: Tally) -> None:
        self._stream = zstandard.ZstdDecompressor().stream_reader(contents)
        self._tally = tally

    def _read(self, count: int) -> bytes:
        self._tally.add_bytes(count)
        if len(data := self._stream.read(count)) < count:
            raise EOFError
        return data

    def _piece(self) -> bytes:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES), "little"))

    def _packed_piece(self) -> bytes:
        self._tally.add_records_in(piece := self._piece())
        return piece

    def _process(self) -> Process:
        process = msgpack.decode(self._packed_piece(), type=Process)
        frames, slots = self._piece(), self._piece()
        columns = {name: self._piece() for name in process.sites.columns}
        sites = dataclasses.replace(process.sites, slots=slots, columns=columns)
        return process._replace(frames=frames, sites=sites)

    def report(self) -> Report:
        report, count = msgpack.decode(self._packed_piece(), type=tuple[Report, Count])
        processes = tuple(self._process() for _ in range(count))
        # zstd compares the checksum only when it reaches the end of the frame.
        if self._stream.read(1):
            raise ValueError("it goes on after its last process")
        return report._replace(processes=processes)


def _check_opening(data: bytes, source: str) -> None:
    if not data:
        raise UserError(f"{source} is empty, not a capture")
    if not data.startswith(_OPENING) and not _OPENING.startswith(data):
        raise UserError(f"{source} is not a capture; `itt-collector run -o FILE` writes one")


def _check_size(count: int, source: str) -> None:
    if count > LARGEST:
        raise UserError(f"{source} is refused: a capture can have at most {size(LARGEST)}")


def _unpacked(data: bytes, source: str) -> Report:
    if len(data) <= len(_OPENING):
        raise EOFError
    version, contents = data[len(_OPENING)], memoryview(data)[len(_OPENING) + 1 :]
    if version == VERSION:
        if not data.endswith(_END_MARK):
            raise EOFError
        return _PieceReader(contents, Tally(len(data))).report()
    if version == 1:
        return version_1.migrated_report(contents, Tally(len(data)))
    raise UserError(
        f"{source} is a capture of version {version}, and this release reads up to {VERSION}; "
        "upgrade itt-collector"
    )


def decode(data: bytes, source: str) -> Report:
    _check_opening(data, source)
    _check_size(len(data), source)
    try:
        report = _unpacked(data, source)
        check_values(report)
    except TooLargeError as error:
        raise UserError(f"{source} is refused: {error}") from error
    except MemoryError as error:
        raise UserError(f"there is not enough memory to read {source}") from error
    except EOFError as error:
        raise UserError(f"{source} is damaged: it is cut short") from error
    except (zlib.error, zstandard.ZstdError) as error:
        raise UserError(f"{source} is damaged: its checksum does not match") from error
    except MALFORMED as error:
        raise UserError(f"{source} is damaged: {str(error) or 'it is malformed'}") from error
    return report


def read_bounded(read: Callable[[int], bytes], start: bytes = b"") -> bytes:
    """Reads a capture to its end, or until it is clearly larger than the limit."""
    data = io.BytesIO()
    data.write(start)
    while data.tell() <= LARGEST and (piece := read(_COMPRESSED_AT_ONCE)):
        data.write(piece)
    return data.getvalue()


def load(path: str) -> Report:
    try:
        with Path(path).open("rb") as file:
            opening = file.read(len(_OPENING))
            _check_opening(opening, path)
            _check_size(os.fstat(file.fileno()).st_size, path)
            return decode(read_bounded(file.read, opening), path)
    except MemoryError as error:
        raise UserError(f"there is not enough memory to read {path}") from error
    except OSError as error:
        raise UserError(f"cannot read {path}: {reason(error)}") from error

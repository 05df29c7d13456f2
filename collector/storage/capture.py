"""Capture files: a report, saved with its symbols.

A capture is two msgpack values: the array [FORMAT, version], then a binary string. That holds,
compressed with zlib (which also checksums it), the model's Report as nested arrays.
"""

import zlib
from pathlib import Path

import msgpack

from collector.base.errors import UserError, reason
from collector.model import ANOMALY_KINDS, LATEST_DATE, SPAN_BOUNDS, Report
from collector.storage.schema import MALFORMED, unpack_as

FORMAT = "itt-collector capture"
VERSION = 1
LARGEST = 1 << 30
_LONGEST_SECONDS = 2**64 / 1e6  # any stamp, on the slowest clock

_OPENING: bytes = msgpack.packb([FORMAT, 0])[:-1]


def check_values(report: Report) -> None:
    """What the views rely on, and the types do not say."""
    dates = [report.taken_at]
    for process in report.processes:
        dates += [process.started_at, process.ended_at or 0]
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
        times += [record.seconds for record in process.records]
        times += [record.baseline_seconds for record in process.records]
        times += [m.loaded_seconds or 0 for m in process.modules]
        times += [m.unloaded_seconds or 0 for m in process.modules]
        if not all(0 <= seconds <= _LONGEST_SECONDS for seconds in times):
            raise ValueError("an event has no time")
    if not all(0 <= date <= LATEST_DATE for date in dates):
        raise ValueError("a date is out of range")


def encode(report: Report) -> bytes:
    body = zlib.compress(msgpack.packb(report), level=1)
    return bytes(msgpack.packb([FORMAT, VERSION]) + msgpack.packb(body))


def _check_opening(data: bytes, source: str) -> None:
    if not data:
        raise UserError(f"{source} is empty, not a capture")
    if not data.startswith(_OPENING) and not _OPENING.startswith(data):
        raise UserError(f"{source} is not a capture; `itt-collector run -o FILE` writes one")


def decode(data: bytes, source: str) -> Report:
    _check_opening(data, source)
    try:
        values = msgpack.Unpacker(max_buffer_size=LARGEST)
        values.feed(data)
        _, version = values.unpack()
        if version != VERSION:
            raise UserError(
                f"{source} is a capture of version {version}, and this release reads {VERSION}; "
                "upgrade itt-collector"
            )
        inflater = zlib.decompressobj()
        body = inflater.decompress(values.unpack(), LARGEST)
        if not inflater.eof:
            raise ValueError("its contents are cut short or too large")
        report = unpack_as(Report, body)
        check_values(report)
    except msgpack.OutOfData as error:
        raise UserError(f"{source} is damaged: it is cut short") from error
    except zlib.error as error:
        raise UserError(f"{source} is damaged: its checksum does not match") from error
    except MALFORMED as error:
        raise UserError(f"{source} is damaged: {str(error) or 'it is malformed'}") from error
    return report


def load(path: str) -> Report:
    try:
        with Path(path).open("rb") as file:
            opening = file.read(len(_OPENING))
            _check_opening(opening, path)
            return decode(opening + file.read(LARGEST), path)
    except OSError as error:
        raise UserError(f"cannot read {path}: {reason(error)}") from error

"""Reads the file to which the engine appends a timeline's events (engine/spool.h)."""

import contextlib
import ctypes
import os
import struct
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from collector.base.errors import UserError, reason
from collector.engine import set_spool

_HEADING = struct.Struct("3Q")
_EVENT = struct.Struct("8xQQIHBB")
_READ_BYTES = 1 << 20
_PUNCH_HOLE_KEEPING_SIZE = 3

# Address, value, site, lane, heap and kind.
Event = tuple[int, int, int, int, int, int]
ProcessKey = tuple[int, float]  # its PID and when it started


class Batch(NamedTuple):
    process: ProcessKey
    events: list[Event]


def _nameless_file(beside: str) -> IO[bytes]:
    """A temporary file beside the trace if possible, since /tmp may be in memory."""
    if Path(beside).is_file() and not beside.startswith(("/dev/", "/proc/")):
        with contextlib.suppress(OSError):
            return tempfile.TemporaryFile(dir=Path(beside).parent)
    try:
        return tempfile.TemporaryFile()
    except OSError as error:
        raise UserError(f"cannot make a temporary file for {beside}: {reason(error)}") from error


class Spool:
    def __init__(self, beside: str) -> None:
        self._file = _nameless_file(beside)
        self._position = 0
        self._fallocate = ctypes.CDLL(None).fallocate
        self._fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long
        set_spool(self._file.fileno())

    def backlog(self) -> int:
        """How many bytes have not been read yet."""
        return os.fstat(self._file.fileno()).st_size - self._position

    def read(self) -> list[Batch]:
        """Returns the next few whole batches, and frees their space in the file."""
        data, batches, at = os.pread(self._file.fileno(), _READ_BYTES, self._position), [], 0
        while at + _HEADING.size <= len(data):
            pid, started_ns, count = _HEADING.unpack_from(data, at)
            if (end := at + _HEADING.size + count * _EVENT.size) > len(data):
                break
            events = list(_EVENT.iter_unpack(data[at + _HEADING.size : end]))
            batches.append(Batch((pid, started_ns / 1e9), events))
            at = end
        start, self._position = self._position & ~0xFFFF, self._position + at
        if at:
            self._fallocate(
                self._file.fileno(), _PUNCH_HOLE_KEEPING_SIZE, start, self._position - start
            )
        return batches

    def stop(self) -> OSError | None:
        """Stops the engine from appending. Returns the error, if a failed write had stopped it."""
        number = set_spool(-1)
        return OSError(number, os.strerror(number)) if number else None

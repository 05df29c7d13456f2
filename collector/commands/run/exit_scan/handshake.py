"""Learns which processes are waiting at their exit, and lets them go on.

agent/exit/hold.h is the other side. Nothing here needs the daemon, which `run` may still be loading
when the first process ends.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import stat
import sys
import time
from collections.abc import Iterator

from collector import layout, namespace
from collector.layout import SegmentHeader
from collector.reading.discovery import Discovery

_FUTEX_CALL = {"x86_64": 202, "aarch64": 98}.get(os.uname().machine)
# Only these processors' registers can be read, too.
IS_SUPPORTED = _FUTEX_CALL is not None
_FUTEX_WAIT, _FUTEX_WAKE, _EVERY_WAITER = 0, 1, 2**31 - 1
_STATE_BYTES = SegmentHeader.exit_hold.size
_ANSWER_SECONDS, _POLL_SECONDS = 5, 0.001

_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = [ctypes.c_long] * 5


@contextlib.contextmanager
def _futex_at(descriptor: int, offset: int) -> Iterator[int]:
    """The address of a word in a file. Only the kernel touches it, so SIGBUS is not possible."""
    with mmap.mmap(descriptor, offset + _STATE_BYTES) as mapping:
        yield ctypes.addressof(ctypes.c_char.from_buffer(mapping, offset))


class Doorbell:
    """The first word of the namespace's lock file, on which an exiting process wakes us."""

    def __init__(self, space: namespace.Namespace) -> None:
        self._resources = contextlib.ExitStack()
        with namespace.opened(f"{space.name}.daemon", os.O_RDWR) as descriptor:
            self._value = int.from_bytes(os.pread(descriptor, _STATE_BYTES, 0), sys.byteorder)
            self._address = self._resources.enter_context(_futex_at(descriptor, 0))

    def wait(self, seconds: float) -> None:
        """`seconds` must be below 1."""
        timeout = (ctypes.c_long * 2)(0, int(seconds * 1e9))
        _syscall(_FUTEX_CALL, self._address, _FUTEX_WAIT, self._value, ctypes.addressof(timeout))

    def ring(self) -> None:
        _syscall(_FUTEX_CALL, self._address, _FUTEX_WAKE, _EVERY_WAITER, 0)

    def close(self) -> None:
        self._resources.close()


class Hold:
    """Our side of one process's wait, through a descriptor of its segment."""

    def __init__(self, file_name: str, id_: str) -> None:
        self.file_name, self.id = file_name, id_
        with namespace.opened(file_name, os.O_RDWR) as descriptor:
            status = os.fstat(descriptor)
            # Any user can put a pipe, or a second link to some other file, under a segment's name.
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                raise OSError(errno.EINVAL, "not a plain file")
            self.inode = status.st_ino
            self._descriptor = os.dup(descriptor)

    def header(self) -> SegmentHeader:
        size = ctypes.sizeof(SegmentHeader)
        return SegmentHeader.from_buffer_copy(
            os.pread(self._descriptor, size, 0).ljust(size, b"\0")
        )

    def state(self) -> int:
        word = os.pread(self._descriptor, _STATE_BYTES, SegmentHeader.exit_hold.offset)
        return int.from_bytes(word, sys.byteorder)

    def is_alive(self) -> bool:
        return namespace.is_locked(self._descriptor)

    def is_waiting(self) -> bool:
        return self.state() == layout.HOLD_WAITING and self.is_alive()

    def _tell(self, state: int) -> None:
        offset = SegmentHeader.exit_hold.offset
        os.pwrite(self._descriptor, state.to_bytes(_STATE_BYTES, sys.byteorder), offset)
        with _futex_at(self._descriptor, offset) as address:
            _syscall(_FUTEX_CALL, address, _FUTEX_WAKE, _EVERY_WAITER, 0)

    def show_progress(self) -> None:
        """A process stops waiting if this word of its segment stays the same for long."""
        now = time.monotonic_ns().to_bytes(SegmentHeader.progress.size, sys.byteorder)
        os.pwrite(self._descriptor, now, SegmentHeader.progress.offset)

    def ask_to_allow_tracing(self) -> None:
        """Has the process name us as its tracer, which Yama requires unless we are its ancestor."""
        self._tell(layout.HOLD_ASKED_TO_ALLOW_TRACING)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self.state() == layout.HOLD_ASKED_TO_ALLOW_TRACING and self.is_alive():
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_SECONDS)

    def release(self) -> None:
        self._tell(layout.HOLD_RELEASED)

    def close(self) -> None:
        os.close(self._descriptor)


class Arrivals:
    """Watches the segments of a namespace for processes that have begun to wait."""

    def __init__(self, space: namespace.Namespace) -> None:
        self._discovery = Discovery(space)
        self._running: list[Hold] = []

    def take_waiting(self) -> list[Hold]:
        """Gives each process once. The caller must release and close each."""
        for file_name, id_ in self._discovery.new_segments().items():
            with contextlib.suppress(OSError):  # it has ended already, or is another user's
                self._running.append(Hold(file_name, id_))
        waiting, running = [], []
        for hold in self._running:
            if not hold.is_alive():
                hold.close()
            elif hold.state() == layout.HOLD_WAITING:
                waiting.append(hold)
            else:
                running.append(hold)
        self._running = running
        return waiting

    def close(self) -> None:
        while self._running:
            self._running.pop().close()

"""Writes the trace's file.

The file is opened before the command starts, so this module must import nothing that is slow.
"""

import contextlib
import errno
import os
import select
import time
from collections.abc import Iterable

from collector.base.errors import UserError, reason

INTERRUPTED = OSError(errno.EINTR, "a signal interrupted its writing")
_POLL_SECONDS = 0.1


class TraceFile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.error: OSError | None = None
        self.opened_ns = time.monotonic_ns()  # the timeline's 0
        self._separator = ""
        self.is_hurried = False  # set when a signal tells us to stop waiting for the reader
        try:
            self._descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        except OSError as error:
            raise UserError(f"cannot write {name}: {reason(error)}") from error
        os.set_blocking(self._descriptor, False)  # a pipe's reader may stall
        self._put('{"displayTimeUnit":"ns","traceEvents":[\n')

    def _put(self, text: str) -> None:
        """A failure is only noted, so that the command still finishes and gets its summary."""
        unsent = memoryview(text.encode())
        while unsent and not self.error:
            try:
                unsent = unsent[os.write(self._descriptor, unsent) :]
            except BlockingIOError:
                if (
                    not select.select([], [self._descriptor], [], _POLL_SECONDS)[1]
                    and self.is_hurried
                ):
                    self.error = INTERRUPTED
            except OSError as error:
                self.error = error

    def write(self, lines: Iterable[str]) -> None:
        if text := ",\n".join(filter(None, lines)):
            self._put(self._separator + text)
            self._separator = ",\n"

    def close(self) -> None:
        self._put("\n]}\n")
        with contextlib.suppress(OSError):
            os.close(self._descriptor)

    def check(self) -> None:
        if self.error:
            raise UserError(f"the trace in {self.name} is cut short: {reason(self.error)}")

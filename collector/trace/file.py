"""The trace's file. It is opened before the command starts, and needs nothing slow to load."""

import contextlib
import time
from collections.abc import Iterable

from collector.errors import UserError, reason


class TraceFile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.error: OSError | None = None
        self.opened_ns = time.monotonic_ns()  # the timeline's 0
        self._separator = ""
        try:
            self._file = open(name, "w", encoding="ascii")  # noqa: SIM115
        except OSError as error:
            raise UserError(f"cannot write {name}: {reason(error)}") from error
        self._put('{"displayTimeUnit":"ns","traceEvents":[\n')

    def _put(self, text: str) -> None:
        """A failure must not end the command's run, or cost its summary."""
        if not self.error:
            try:
                self._file.write(text)
                self._file.flush()
            except OSError as error:
                self.error = error

    def write(self, lines: Iterable[str]) -> None:
        if text := ",\n".join(filter(None, lines)):
            self._put(self._separator + text)
            self._separator = ",\n"

    def close(self) -> None:
        self._put("\n]}\n")
        with contextlib.suppress(OSError):
            self._file.close()

    def check(self) -> None:
        if self.error:
            raise UserError(f"the trace in {self.name} is cut short: {reason(self.error)}")

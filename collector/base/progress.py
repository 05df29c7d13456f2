"""Shows on stderr what a command is busy with. Work that ends quickly prints nothing."""

import contextlib
import sys
import threading
import time

from collector.base.errors import say
from collector.base.text import fit

_TERMINAL_DELAY_SECONDS, _TERMINAL_INTERVAL_SECONDS = 0.7, 0.2
_LOG_DELAY_SECONDS, _LOG_INTERVAL_SECONDS = 2, 10
_ACTIVITY_COLUMNS = 68  # with the elapsed time, the line then fits in 80
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """A context manager around slow work. Set `activity` when the work moves on to a new step.

    On a terminal it redraws one line, and erases it at the end. Elsewhere it logs a line at times.
    """

    def __init__(self, activity: str) -> None:
        self.activity = activity
        self._done = threading.Event()
        show = self._redraw if sys.stderr and sys.stderr.isatty() else self._log
        self._thread = threading.Thread(target=show, name="progress", daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _log(self) -> None:
        pause = _LOG_DELAY_SECONDS
        while not self._done.wait(pause):
            say(f"{self.activity}...")
            pause = _LOG_INTERVAL_SECONDS

    def _redraw(self) -> None:
        started = time.monotonic()
        if self._done.wait(_TERMINAL_DELAY_SECONDS):
            return
        with contextlib.suppress(OSError):
            while not self._done.is_set():
                line = (
                    f"{fit(self.activity, _ACTIVITY_COLUMNS)}... {time.monotonic() - started:.0f} s"
                )
                print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
                self._done.wait(_TERMINAL_INTERVAL_SECONDS)
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

"""Says on stderr what is taking long. Work that ends quickly prints nothing."""

import contextlib
import sys
import threading
import time

from collector.base.errors import say
from collector.base.text import fit

_TERMINAL_DELAY_SECONDS, _TERMINAL_INTERVAL_SECONDS = 0.7, 0.2
_LOG_DELAY_SECONDS, _LOG_INTERVAL_SECONDS = 2, 10
_CLEAR_LINE = "\r\x1b[K"


class Progress:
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
                line = f"{fit(self.activity, 68)}... {time.monotonic() - started:.0f} s"
                print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
                self._done.wait(_TERMINAL_INTERVAL_SECONDS)
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

"""The errors that a user can cause, and how they are told."""

import contextlib
import sys

from collector.text import printable


class UserError(Exception):
    """Shown as one line, without a traceback."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def say(message: str) -> None:
    # A closed or broken stderr must not stop a daemon or change `run`'s exit status.
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"itt-collector: {printable(message)}", file=sys.stderr, flush=True)

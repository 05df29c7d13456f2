"""Errors that a user can cause, and the function that prints every message and log line."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterable

from collector.base.text import printable

USAGE_ERROR = 2  # the exit status for a wrong flag or setting


class UserError(Exception):
    """An error that the user can mend. It is shown as one line, without a traceback."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Level(enum.IntEnum):
    """How severe a message is, with syslog's numbers."""

    ERROR = 3
    WARNING = 4
    INFO = 6


_is_for_journal = False


def reason(error: OSError) -> str:
    """The error in words, such as "Permission denied", without its number or file name."""
    return error.strerror or str(error)


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that is most like a mistyped word, if any is alike enough."""
    import difflib  # imported here so that only a mistake costs its loading time

    return next(iter(difflib.get_close_matches(word, list(choices), 1, likeness)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns "; did you mean X?" to end a message with, or "" if no choice is like `word`."""
    return f"; did you mean {meant}?" if (meant := nearest(word, choices)) else ""


def suit_the_journal() -> None:
    """Makes `say` use the format of systemd's journal, if that is where stderr goes.

    The journal adds the program's name itself, and reads a level from the start of each line.
    """
    global _is_for_journal
    stream = os.fstat(2)
    _is_for_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def say(message: str, level: Level = Level.ERROR) -> None:
    """Prints one line on stderr, with any control characters spelt out."""
    start = f"<{level}>" if _is_for_journal else "itt-collector: "
    # A closed or broken stderr must not stop a daemon or change `run`'s exit status.
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(start + printable(message), file=sys.stderr, flush=True)


class RecurringFailure:
    """Logs a failure that may repeat only once, until the operation has worked again."""

    def __init__(self) -> None:
        self._is_told = False

    def happened(self, message: str) -> None:
        if not self._is_told:
            say(message)
        self._is_told = True

    def is_over(self) -> None:
        self._is_told = False

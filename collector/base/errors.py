"""The errors that a user can cause, and how they are told."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterable

from collector.base.text import printable

USAGE_ERROR = 2  # the exit status for a wrong flag or setting


class UserError(Exception):
    """Shown as one line, without a traceback."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Level(enum.IntEnum):
    """As syslog numbers them."""

    ERROR = 3
    WARNING = 4
    INFO = 6


_is_for_journal = False


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    import difflib  # only a mistake pays for it

    return next(iter(difflib.get_close_matches(word, list(choices), 1, likeness)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a wrong word; empty if no right one is like it."""
    return f"; did you mean {meant}?" if (meant := nearest(word, choices)) else ""


def suit_the_journal() -> None:
    """If stderr is the journal, which adds our name itself, lines start with their level."""
    global _is_for_journal
    stream = os.fstat(2)
    _is_for_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def say(message: str, level: Level = Level.ERROR) -> None:
    start = f"<{level}>" if _is_for_journal else "itt-collector: "
    # A closed or broken stderr must not stop a daemon or change `run`'s exit status.
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(start + printable(message), file=sys.stderr, flush=True)


class RecurringFailure:
    """Is told once, and again only after things have worked in between."""

    def __init__(self) -> None:
        self._is_told = False

    def happened(self, message: str) -> None:
        if not self._is_told:
            say(message)
        self._is_told = True

    def is_over(self) -> None:
        self._is_told = False

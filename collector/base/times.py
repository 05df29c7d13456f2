"""Parses the lengths of time and the dates that users type."""

import re
from datetime import datetime
from typing import NamedTuple

# Without --since, this first part of a process's life counts as its warm-up, and not as growth.
_WARM_UP = 1 / 4
_CLOCK_SKEW_SECONDS = 60  # a date may lie this far in the future, since clocks differ


def parse_duration(text: str) -> float | None:
    """The seconds in a text such as 90, 500ms, 15m or 2d. None if it is malformed."""
    time = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+) ?(ms|[smhd]?)", text.strip().lower())
    units = {"ms": 0.001, "m": 60, "h": 3600, "d": 86400}
    return float(time[1]) * units.get(time[2], 1) if time else None


class Since(NamedTuple):
    """The moment from which growth is measured. With neither field, it is the warm-up's end."""

    seconds: float | None = None  # before the report, or before the end of an ended process
    date: float | None = None  # as a Unix time

    @classmethod
    def parse(cls, text: str) -> "Since":
        """Takes a length of time, or an ISO 8601 date. A date without a zone is in local time."""
        if (seconds := parse_duration(text)) is not None:
            return cls(seconds)
        try:
            date = datetime.fromisoformat(text.strip().upper()).timestamp()
        except (ValueError, OverflowError, OSError):
            raise ValueError(
                f"{text!r} is not a time, such as 15m, 3h or 2026-01-02T03:04"
            ) from None
        if date > datetime.now().timestamp() + _CLOCK_SKEW_SECONDS:
            raise ValueError(f"{text!r} is in the future; a date without a zone is local")
        return cls(date=date)

    def age_of(self, started_at: float, age: float) -> float:
        """How old a process was at this moment, given when it started and how old it is now."""
        if self.seconds is not None:
            return age - self.seconds
        return age * _WARM_UP if self.date is None else self.date - started_at


AFTER_WARM_UP = Since()

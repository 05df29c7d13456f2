"""Times as users type them."""

import re
from datetime import datetime
from typing import NamedTuple

# Unless a time is given, growth leaves out this share of a process's life.
_WARM_UP = 1 / 4
_CLOCK_SKEW_SECONDS = 60


def parse_duration(text: str) -> float | None:
    time = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+) ?(ms|[smhd]?)", text.strip().lower())
    units = {"ms": 0.001, "m": 60, "h": 3600, "d": 86400}
    return float(time[1]) * units.get(time[2], 1) if time else None


class Since(NamedTuple):
    """So many seconds before a process's end or the report, or else a date."""

    seconds: float | None = None
    date: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Since":
        """A date without a zone is local."""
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
        """How old a process was then."""
        if self.seconds is not None:
            return age - self.seconds
        return age * _WARM_UP if self.date is None else self.date - started_at


AFTER_WARM_UP = Since()

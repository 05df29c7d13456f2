"""The pieces that text reports are made of, in 80 columns."""

import posixpath
import textwrap
from collections.abc import Iterator

from collector.analysis.stacks import Frame, short_function
from collector.base.text import columns, fit, pad
from collector.views.frames import telling_frames

WIDTH = 80
LISTED = 20
_PLACE_WIDTH = 28

Lines = Iterator[str]


def paragraph(text: str) -> list[str]:
    return ["", *textwrap.wrap(text, WIDTH, break_on_hyphens=False)]


def more(total: int, noun: str, shown: int = LISTED) -> Lines:
    if total > shown:
        yield f"  and {total - shown:,} more {noun}; the JSON report has all"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def number(count: int) -> str:
    return f"{count:,}" if count < 10**10 else f"{count:.3g}"


def totals_row(name: str, *cells: str) -> str:
    widths = (11, 11, 11, 13, 11)
    return f"{pad(name, 17)} " + " ".join(map(str.rjust, cells, widths))


def _frame_line(frame: Frame) -> str:
    place = (frame.module or "") if frame.function else ""
    if frame.file:
        place = posixpath.basename(frame.file) + (f":{frame.line}" if frame.line else "")
    place = fit(place, _PLACE_WIDTH + 8)
    room = WIDTH - 8 - max(columns(place), _PLACE_WIDTH)
    title = frame.title if columns(frame.title) <= room else short_function(frame.title)
    return f"      {pad(title, room)}  {place}".rstrip()


def narrow_stack_lines(frames: list[Frame], most: int) -> Lines:
    yield from map(_frame_line, telling_frames(frames)[:most])
    if not frames:
        yield "      (other: no stack was recorded)"


def short_time(seconds: float) -> str:
    """Three digits, down to nanoseconds."""
    if seconds >= 999.5:
        return duration(seconds)
    for unit, length in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"

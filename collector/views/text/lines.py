"""Helpers that format the lines of text reports, which are 80 columns wide."""

import posixpath
import re
import textwrap
from collections.abc import Iterator

from collector.analysis.stacks import Frame
from collector.base.text import columns, counted, fit, pad
from collector.views.frames import VIA, fold, title

WIDTH = 80
LISTED = 20  # the most items that a section lists
_PLACE_WIDTH = 28
_NAMED_BY_FOLDER = {"__init__.py", "__main__.py", "mod.rs", "index.js"}
_PYTHON_ABI = re.compile(r"\.cpython-[\w-]+(?=\.so$)")

Lines = Iterator[str]


def paragraph(text: str) -> list[str]:
    """An empty line, and then the text wrapped to the report's width."""
    return ["", *textwrap.wrap(text, WIDTH, break_on_hyphens=False)]


def more(total: int, noun: str, shown: int = LISTED) -> Lines:
    """A line that says how many items a list left out, if it left out any. `noun` is plural."""
    if total > shown:
        left_out = counted(total - shown, f"more {noun.removesuffix('s')}")
        yield f"  and {left_out}; the JSON report has all"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def number(count: int) -> str:
    """A count with thousands separators, or in scientific notation if that would be too wide."""
    return f"{count:,}" if count < 10**10 else f"{count:.3g}"


def totals_row(name: str, *cells: str) -> str:
    """A row of the table of each domain's totals."""
    widths = (11, 11, 11, 13, 11)
    return f"{pad(name, 17)} " + " ".join(map(str.rjust, cells, widths))


def _short_place(frame: Frame) -> str:
    if not frame.file:
        return _PYTHON_ABI.sub("", frame.module or "") if frame.function else ""
    folder, name = posixpath.split(frame.file)
    if name in _NAMED_BY_FOLDER:
        name = posixpath.join(posixpath.basename(folder), name)
    return name + (f":{frame.line}" if frame.line else "")


def _frame_line(frame: Frame, label: str = "") -> str:
    place = fit(_short_place(frame), _PLACE_WIDTH + 8)
    room = WIDTH - 8 - max(columns(place), _PLACE_WIDTH)
    text = label + title(frame, room - len(label))
    if "..." in text:  # so it also takes the room that a short place leaves free
        text = label + title(frame, WIDTH - 8 - columns(place) - len(label))
    return f"      {pad(text, max(room, columns(text)))}  {place}".rstrip()


def narrow_stack_lines(frames: list[Frame], most: int) -> Lines:
    """A line for each of at most `most` of the user's frames, and one for the library that they
    called. Names and paths are shortened to fit."""
    own, _, via = fold(frames, most, most_via=1)
    yield from map(_frame_line, own)
    yield from (_frame_line(frame, f"  {VIA}") for frame in via)
    if not frames:
        yield "      (other: no stack was recorded)"


def short_time(seconds: float) -> str:
    """A duration with three significant digits, in units as small as nanoseconds."""
    if seconds >= 999.5:
        return duration(seconds)
    for unit, length in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"

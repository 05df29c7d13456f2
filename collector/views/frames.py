"""Lays a call stack out for a terminal: the user's own frames first, and the others folded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.analysis.folding import Mark, first_of, own_indexes
from collector.analysis.origins import Origin
from collector.analysis.stacks import Frame, is_library_helper, marks_of, short_function
from collector.base.text import counted, fit
from collector.views.shortening import fit_function

_LONGEST_TITLE, _LONGEST_PLACE = 72, 200
_IMPORT_MACHINERY = "<frozen importlib"
VIA = "via "


class Folded(NamedTuple):
    own: list[Frame]  # innermost first
    left_out: int  # how many more frames are the user's own
    # The library's frames that lead from the first of those to the allocation, outermost first.
    via: list[Frame]


def _without_repeats(frames: Sequence[Frame], indexes: list[int]) -> list[int]:
    """A deep recursion would fill all the lines, and hide who began it."""
    kept: list[int] = []
    for index in indexes:
        if len(kept) < 2 or not frames[kept[-2]] == frames[kept[-1]] == frames[index]:
            kept.append(index)
    return kept


def _is_in_system_program(frame: Frame, mark: Mark) -> bool:
    return frame.home == mark.origin == Origin.COMMON and ".so" not in (frame.module or "")


def fold(frames: Sequence[Frame], most: int, most_via: int) -> Folded:
    """At most `most` of the user's frames. If a stack has none, its innermost ones."""
    marks = marks_of(frames)
    if not (own := own_indexes(marks)):
        return Folded(list(frames[:most]), len(frames[most:]), [])
    # A program in /usr/bin may be the user's own too, so its calls of the user's library are kept.
    callers = (i for i in range(own[0], len(frames)) if _is_in_system_program(frames[i], marks[i]))
    own = sorted({*own, *callers})
    shown = first_of(own if len(own) <= most else _without_repeats(frames, own), marks, most)
    inner = [
        index
        for index in reversed(range(own[0]))
        if marks[index].origin > Origin.INTERPRETER
        and not (frames[index].file or "").startswith(_IMPORT_MACHINERY)
    ]
    # The function that the user called shows what kind of allocation this is. The insides of a
    # library can show a leak in it, whereas those of a standard library show nothing.
    deeper = [index for index in inner[1:] if marks[index].origin > Origin.STANDARD]
    via = inner[:1] + deeper[max(0, len(deeper) - most_via + 1) :]
    return Folded([frames[i] for i in shown], len(own) - len(shown), [frames[i] for i in via])


def title(frame: Frame, width: int = _LONGEST_TITLE) -> str:
    """A frame's function, or else its module and offset, in at most `width` columns."""
    if not frame.function:
        return fit(frame.title, width)
    is_plain = is_library_helper(frame)  # its template arguments tell the user nothing new
    return fit_function(short_function(frame.function) if is_plain else frame.function, width)


def place(frame: Frame) -> str:
    """A frame's file and line, or else its module, unless its title already names the module."""
    if frame.file:
        return fit(frame.file, _LONGEST_PLACE) + (f":{frame.line}" if frame.line else "")
    return fit(frame.module or "", _LONGEST_PLACE) if frame.function else ""


def wide_stack_lines(frames: Sequence[Frame], most: int) -> Iterator[str]:
    """For a log, with whole paths that an editor can open. Spare lines go to libraries."""
    own, left_out, via = fold(frames, most, most - len(fold(frames, most, 1).own))
    for frame in own:
        yield f"      {title(frame)}  {place(frame)}".rstrip()
    if left_out:
        yield f"      ({counted(left_out, 'more frame')})"
    for frame in via:
        yield f"        {VIA}{title(frame)}  {place(frame)}".rstrip()
    if not frames:
        yield "      (other: no stack was recorded)"


def as_json(frames: Sequence[Frame]) -> list[dict[str, object]]:
    def fields(frame: Frame) -> dict[str, object]:
        shown = frame._asdict() | {"offset": None if frame.offset is None else hex(frame.offset)}
        del shown["home"]
        return shown

    return list(map(fields, frames))

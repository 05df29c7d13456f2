"""Formats call stacks for a log or a wide terminal, with whole paths that an editor can open."""

from collections.abc import Iterator, Sequence

from collector.analysis.stacks import Frame, is_library_helper, short_function
from collector.base.text import columns, counted, fit, printable

_LONGEST_TITLE, _LONGEST_PLACE = 72, 200


def telling_frames(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Trims library helpers, such as a container's internals, from both ends of a stack.

    The helper that the program itself called is kept, since it shows what kind of allocation this
    is.
    """
    own = [index for index, frame in enumerate(frames) if not is_library_helper(frame)]
    return frames[max(0, own[0] - 1) : own[-1] + 1] if own else frames


def title(frame: Frame) -> str:
    """A frame's function. A long name loses its template arguments and parameters."""
    is_short = columns(frame.title) <= _LONGEST_TITLE
    return printable(frame.title) if is_short else fit(short_function(frame.title), _LONGEST_TITLE)


def place(frame: Frame) -> str:
    """A frame's file and line, or else its module, unless its title already names the module."""
    if frame.file:
        return fit(frame.file, _LONGEST_PLACE) + (f":{frame.line}" if frame.line else "")
    return fit(frame.module or "", _LONGEST_PLACE) if frame.function else ""


def wide_stack_lines(frames: Sequence[Frame], most: int) -> Iterator[str]:
    """A line for each of at most `most` frames, innermost first."""
    shown = telling_frames(frames)
    for frame in shown[:most]:
        yield f"      {title(frame)}  {place(frame)}".rstrip()
    if shown[most:]:
        yield f"      ({counted(len(shown) - most, 'more frame')})"
    if not frames:
        yield "      (other: no stack was recorded)"


def as_json(frames: Sequence[Frame]) -> list[dict[str, object]]:
    return [f._asdict() | {"offset": None if f.offset is None else hex(f.offset)} for f in frames]

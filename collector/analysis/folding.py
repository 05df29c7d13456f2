"""Chooses the frames of a stack that are its reader's own. The others fold away."""

from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.origins import Origin


class Mark(NamedTuple):
    """What the choice needs to know of a frame."""

    origin: Origin
    is_script: bool  # it is in Python, or is a named function of generated code


def own_indexes(marks: Sequence[Mark]) -> list[int]:
    """The frames with the highest origin on this stack. Empty if all are a standard library's.

    A program's scripts are judged apart from its native code. Otherwise one frame of a library in
    an unusual place would hide all the Python of a program that is installed as a package.
    """
    best = max((mark.origin for mark in marks), default=Origin.INTERPRETER)
    of_scripts = max((mark.origin for mark in marks if mark.is_script), default=Origin.INTERPRETER)
    if of_scripts < Origin.PACKAGE:
        of_scripts = best
    least = {False: max(best, Origin.COMMON), True: max(of_scripts, Origin.STANDARD)}
    own = [index for index, mark in enumerate(marks) if mark.origin >= least[mark.is_script]]
    return own or [index for index, mark in enumerate(marks) if mark.origin == Origin.INTERPRETER]


def first_of(indexes: list[int], marks: Sequence[Mark], most: int) -> list[int]:
    """The innermost of these frames. Half of the places go to scripts, if there are any.

    A native extension's frames could otherwise push out the line of Python that called it.
    """
    scripts = [index for index in indexes if marks[index].is_script][: most // 2]
    others = [index for index in indexes if index not in scripts]
    return sorted(scripts + others[: most - len(scripts)])

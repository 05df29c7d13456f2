"""Writes the rules of `--write-suppressions`, which accept the leaks of this run and few others.

Where it is safe, a rule names one function, and LeakSanitizer can use it too. But such a rule also
hides every later leak in whatever that function calls. So where the function is main, is a wrapper
of malloc, has no name, or calls other code that allocates, the rule lists the innermost frames.
"""

import functools
import re
from collections import Counter

from collector.analysis.stacks import CALLED_FROM, Frame, Stacks, short_function
from collector.analysis.suppressions import PREFIX, is_runtimes, own_frames
from collector.base.text import counted, size
from collector.model import Process

_WRAPPER = re.compile(r"(?:alloc|memalign|strn?dup|memdup)(?:_?(?:n|0|array|impl|aligned))?$", re.I)
_ANONYMOUS = re.compile(r"<(?:lambda|\w+comp|genexpr)>|\(anonymous\)")
_STARTS = ("main", "<module>")
# One frame without a name may be inside a wrapper, which its caller tells apart.
_NAMELESS_FRAMES = 3
# What would end the line, or start a comment. A star in its place matches it.
_UNWRITABLE = re.compile(r"[^\S ]|[\x00-\x1f\x7f-\x9f]| (?=#)")

_HEADING = """\
# Leaks that were accepted by `itt-collector check --write-suppressions`. Delete a rule once its
# leak is fixed. A rule with an offset, such as +0x11a4, holds only for that build of the file.
"""


def _is_wrapper(frame: Frame) -> bool:
    """Or has no name of its own, and so says as little about which leak this is."""
    function = frame.function or ""
    return bool(_ANONYMOUS.fullmatch(function) or _WRAPPER.search(short_function(function)))


class RuleWriter:
    """Chooses rules for the stacks of one process."""

    def __init__(self, process: Process, stacks: Stacks) -> None:
        self._process, self._stacks = process, stacks

    @functools.cached_property
    def _indirect_allocators(self) -> set[str | None]:
        """The functions that, in this run, have called another one that allocates."""
        tree = memoryview(self._process.frames).cast("I")
        callers, locations = tree[0::2].tolist(), tree[1::2].tolist()
        # A caller always has a lower number than its callee, so going down sees callees first.
        has_own_callee = [False] * len(callers)
        found: set[str | None] = set()
        for node in range(len(callers) - 1, 0, -1):
            if locations[node] >= len(self._process.locations) or callers[node] >= node:
                continue
            has_met_own = has_own_callee[node]
            for frame in self._stacks.frames_at(locations[node]):
                if has_met_own:
                    found.add(frame.function)
                has_met_own = has_met_own or not (is_runtimes(frame) or _is_wrapper(frame))
            has_own_callee[callers[node]] |= has_met_own
        return found

    def rule_for(self, stack: int) -> str | None:
        """None if no stack was recorded."""
        if not (frames := own_frames(self._stacks.frames(stack))):
            return None
        last = next((i for i, frame in enumerate(frames) if not _is_wrapper(frame)), len(frames))
        function = frames[last].function if last < len(frames) else None
        if function and function not in _STARTS and function not in self._indirect_allocators:
            pattern = f"^{function}$"
        else:
            shown = frames[: last + (1 if function else _NAMELESS_FRAMES)]
            pattern = "^" + "".join(frame.title + CALLED_FROM for frame in shown) + "*"
        return PREFIX + _UNWRITABLE.sub("*", pattern)


def as_file(rules: Counter[str]) -> bytes:
    """In the order of their text, so that the files of two runs can be compared."""
    lines = (f"{rule}  # {size(held)}\n" for rule, held in sorted(rules.items()))
    return (_HEADING + "".join(lines)).encode()


def note(rules: Counter[str], path: str) -> str:
    return f"Wrote {counted(len(rules), 'rule')} to {path}. Give it to --suppress to apply them."

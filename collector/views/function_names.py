"""Short names for functions, for the dashboard and `top`, that still tell them apart."""

import re
from collections import defaultdict
from collections.abc import Iterable

from collector.analysis.stacks import Frame, is_library_helper, short_function
from collector.base.text import columns, fit, printable

# A function's name up to its parameters, if it has template arguments.
_TEMPLATE_INSTANCE = re.compile(r"(?:\(anonymous namespace\)|[^(])*>(?:::[^(]*)?")
_DEEPEST_ARGUMENTS = 8


def plain_name(frame: Frame) -> str:
    """The name without template arguments and parameters."""
    return short_function(frame.title) if frame.function else frame.title


def _instance_name(title: str) -> str:
    """The function's name with its template arguments, and without its parameters."""
    found = _TEMPLATE_INSTANCE.match(title)
    is_whole = found and found[0].count("<") == found[0].count(">")
    return found[0] if found and is_whole else title


def _to_depth(name: str, deepest: int) -> str:
    """The name without the template arguments that are nested deeper than this."""
    kept, depth = [], 0
    for piece in re.split("([<>])", name):
        depth -= piece == ">"
        if depth <= deepest:
            kept.append("<…" if piece == "<" and depth == deepest else piece)
        depth += piece == "<"
    return "".join(kept)


def instance_names(frames: Iterable[Frame]) -> dict[str, str]:
    """By title, a name for each instance of a template that has several among these frames.

    It has as many levels of template arguments as it takes to tell them apart.
    """
    instances: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for frame in frames:
        if "<" in frame.title and frame.language == "native" and not is_library_helper(frame):
            instances[plain_name(frame)][frame.title] = _instance_name(frame.title)
    names: dict[str, str] = {}
    for by_title in instances.values():
        if len(whole := set(by_title.values())) == 1:
            continue
        for depth in range(1, _DEEPEST_ARGUMENTS + 1):
            short = {name: _to_depth(name, depth) for name in whole}
            if len(set(short.values())) == len(whole):
                break
        names |= {title: short[name] for title, name in by_title.items()}
    return names


def shortened(name: str, width: int) -> str:
    """Fits a name into so many columns. Its namespaces go first, and then its middle.

    The dashboard's script (format.js) does the same.
    """
    name = rest = printable(name)
    while columns(name) > width and (outermost := re.match(r"[^<:]*::", rest)):
        rest = rest[outermost.end() :]
        name = f"…{rest}"
    return fit(name, width)

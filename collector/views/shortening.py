"""Shortens a function's name to a width, and gives up its own name last."""

import re
from collections.abc import Iterator

from collector.analysis.stacks import CALLED_FROM, THROUGH, short_function
from collector.base.text import columns, fit, printable

_CUT = "..."
_LONGEST_NAME = 500  # without its arguments; the work grows faster than the length
# A scope that has no name of its own, such as a lambda, belongs to the function before it.
_ANONYMOUS = re.compile(r"[{'$]|operator\(\)$|_FUN$|__invoke$|lambda\$")
_NOISE = re.compile(r"\[abi:\w+\]|\(anonymous namespace\)::")
# In Rust, `<a::Type as b::Trait>::` or `<a::Type>::`. The group is the type's own name.
_RUST_TYPE = re.compile(r"^<[&*]*(?:mut |const |dyn )?(?:\w+::)*([^<>]+?)(?: as [^<>]*)?>(?=::)")
_SCOPE = re.compile(r"(?:<[^<>]*>|\{[^{}]*\}|[^:])+")


def _forms(function: str) -> Iterator[str]:
    """Ever shorter forms of the name."""
    yield function
    yield (name := short_function(function))
    yield (name := _RUST_TYPE.sub(r"\1", _NOISE.sub("", name[-_LONGEST_NAME:])))
    separator = "::" if "::" in name else "."
    scopes = _SCOPE.findall(name) if separator == "::" else name.split(".")
    own = max((i for i, scope in enumerate(scopes) if not _ANONYMOUS.match(scope)), default=0)
    if len(scopes) > own + 2:
        scopes[own + 1 :] = ["{closure}" if "closure" in scopes[-1] else "{lambda}"]
        yield separator.join(scopes)
    for first in range(1, own + 1):
        yield _CUT + separator.strip(".") + separator.join(scopes[first:])
    yield separator.join(scopes[own:])
    yield separator.join(scopes[own : own + 1]) or name


def fit_function(function: str, width: int) -> str:
    """A printable name of at most `width` columns.

    It loses its parameters and template arguments first, and then its outer scopes one by one.
    """
    for form in _forms(function):
        if columns(form := printable(form)) <= width:
            return form
    return fit(form, width)


def fit_site_name(name: str, width: int) -> str:
    """Fits a name such as `a::get < b::handle < main`. Callers go before the first is shortened."""
    separator = CALLED_FROM if CALLED_FROM in name else THROUGH
    first, *callers = name.split(separator)
    text = fit_function(first, width)
    for caller in callers:
        room = width - columns(text) - len(separator)
        if room < columns(printable(list(_forms(caller))[-1])):
            break
        text += separator + fit_function(caller, room)
    return text

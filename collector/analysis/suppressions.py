"""Suppressions: the rules by which a user accepts known leaks.

A file has one rule a line, in LeakSanitizer's format: `leak:PATTERN`. A rule matches an allocation
if its pattern is found in the allocating function's name, or in the function, source file or module
path of any frame of the stack.

Two additions let a rule single out one leak in code that has no symbols. A frame without a function
is named `MODULE+0xOFFSET`, and a pattern that contains ` < ` is matched against the program's
frames written in a row, innermost first.
"""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from collector.analysis.origins import Origin
from collector.analysis.stacks import CALLED_FROM, Frame, Stacks, mark_of
from collector.base.errors import UserError
from collector.base.user_files import read_user_file
from collector.model import Process

PREFIX = "leak:"
# A # inside a word is part of a name, as in {lambda()#1}.
_COMMENT = re.compile(r"(?:^|\s)#.*")
_LONGEST_QUOTE = 80
# By the start of their mangled names.
_OPERATORS = {"_Znw": "operator new(unsigned long)", "_Zna": "operator new[](unsigned long)"}


class Suppression(NamedTuple):
    rule: str  # such as "leak:parse"
    origin: str  # FILE:LINE


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern occurs in the text. `*` is any text, and `^` and `$` are its ends."""
    first, *others = (
        (pattern[1:] if pattern.startswith("^") else f"*{pattern}").removesuffix("$")
        + "*" * (not pattern.endswith("$"))
    ).split("*")
    if not others or not text.startswith(first):
        return text == first
    # A regular expression would take exponential time to fail when there are many stars.
    at = len(first)
    for piece in others[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.endswith(others[-1], at)


def read(path: str) -> list[Suppression]:
    # LeakSanitizer takes any bytes, so its files may have comments in other encodings.
    text = read_user_file(Path(path), "suppressions", errors="backslashreplace")
    rules = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := _COMMENT.sub("", line).strip()):
            continue
        kind, _, pattern = (part.strip() for part in line.partition(":"))
        if f"{kind.lower()}:" != PREFIX or not pattern:
            raise UserError(
                f"{path}:{number}: {line[:_LONGEST_QUOTE]!r} is not a rule such as leak:FUNCTION, "
                "in LeakSanitizer's format"
            )
        rules.append(Suppression(PREFIX + pattern, f"{path}:{number}"))
    return rules


def _source_name(symbol: str | None) -> str | None:
    return symbol and _OPERATORS.get(symbol[: len("_Znw")], symbol)


def is_runtimes(frame: Frame) -> bool:
    """Whether it is in a standard library or an interpreter, through which every leak passes."""
    return mark_of(frame).origin <= Origin.STANDARD


def own_frames(frames: list[Frame]) -> list[Frame]:
    """The frames outside the runtimes. Without any, those of scripts, or else all of them."""
    outside = [frame for frame in frames if not is_runtimes(frame)]
    return outside or [frame for frame in frames if frame.language == "python"] or frames


def in_a_row(frames: Iterable[Frame]) -> str:
    """Every name is followed by the separator, so that a pattern can mark where a name ends."""
    return "".join(frame.title + CALLED_FROM for frame in frames)


class UserRules:
    """Finds the rule that matches an allocation. The innermost frame that has one decides."""

    def __init__(self, rules: list[Suppression]) -> None:
        self._rules = rules
        patterns = list(enumerate(rule.rule.removeprefix(PREFIX) for rule in rules))
        self._for_rows = [(index, text) for index, text in patterns if CALLED_FROM in text]
        self._for_names = [(index, text) for index, text in patterns if CALLED_FROM not in text]
        self._first_for_name = functools.cache(functools.partial(self._first, self._for_names))
        self._by_function: tuple[Process, dict[int, Suppression]] | None = None  # of the last one

    def __bool__(self) -> bool:
        return bool(self._rules)

    @staticmethod
    def _first(patterns: list[tuple[int, str]], text: str) -> int | None:
        return next((index for index, pattern in patterns if matches(pattern, text)), None)

    def _first_for_any(self, names: Iterable[str | None]) -> Suppression | None:
        found = (self._first_for_name(name) for name in names if name)
        index = min((index for index in found if index is not None), default=None)
        return None if index is None else self._rules[index]

    def _rules_by_function(self, process: Process) -> dict[int, Suppression]:
        """The stacks for which a rule names the allocating function, with that rule."""
        if self._by_function is None or self._by_function[0] is not process:
            sites = process.sites
            rules = [self._first_for_any([_source_name(symbol)]) for symbol in sites.functions]
            pairs = zip(sites.values("stack"), sites.values("function"), strict=True)
            found = {stack: rule for stack, i in pairs if (rule := rules[i])} if any(rules) else {}
            self._by_function = process, found
        return self._by_function[1]

    def match(self, process: Process, stacks: Stacks, stack: int) -> Suppression | None:
        if not self._rules:
            return None
        if rule := self._rules_by_function(process).get(stack):
            # As in LeakSanitizer, leak:malloc does not match the malloc inside operator new.
            innermost = next(stacks.location_ids(stack), None)
            is_inside_new = innermost is not None and stacks.is_entry_point(innermost)
            if not is_inside_new or matches(rule.rule.removeprefix(PREFIX), _OPERATORS["_Zna"]):
                return rule
        for id_ in stacks.location_ids(stack):
            module = process.locations[id_].module
            names = [None if module is None else process.modules[module].path]
            for frame in stacks.frames_at(id_):
                names += [frame.title if frame.module or frame.function else None, frame.file]
            if rule := self._first_for_any(names):
                return rule
        row = in_a_row(own_frames(stacks.frames(stack))) if self._for_rows else ""
        index = self._first(self._for_rows, row)
        return None if index is None else self._rules[index]

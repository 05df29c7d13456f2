"""The user's suppressions, in LeakSanitizer's format: a `leak:PATTERN` a line."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from collector.analysis.stacks import Stacks
from collector.base.errors import UserError
from collector.base.user_files import read_user_file
from collector.model import Process

# A # inside a word is part of a name, as in {lambda()#1}.
_COMMENT = re.compile(r"(?:^|\s)#.*")


class Suppression(NamedTuple):
    """What a report says of a rule."""

    rule: str
    origin: str  # FILE:LINE, or "default"


def matches(pattern: str, text: str) -> bool:
    """Anywhere in the text. `*` is any run of characters; `^` and `$` tie it to the ends."""
    first, *others = (
        (pattern[1:] if pattern.startswith("^") else f"*{pattern}").removesuffix("$")
        + "*" * (not pattern.endswith("$"))
    ).split("*")
    if not others or not text.startswith(first):
        return text == first
    # Not a regular expression, which takes ages to fail when there are many stars.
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
        if kind.lower() != "leak" or not pattern:
            raise UserError(
                f"{path}:{number}: {line[:80]!r} is not a rule such as leak:FUNCTION, "
                "in LeakSanitizer's format"
            )
        rules.append(Suppression(f"leak:{pattern}", f"{path}:{number}"))
    return rules


class UserRules:
    """A rule matches a stack if it matches any frame's function, source file or module path."""

    def __init__(self, rules: list[Suppression]) -> None:
        self._rules = rules
        self._first_for = functools.cache(self._find_first)

    def _find_first(self, text: str) -> int | None:
        patterns = (rule.rule.removeprefix("leak:") for rule in self._rules)
        return next((i for i, pattern in enumerate(patterns) if matches(pattern, text)), None)

    def match(self, process: Process, stacks: Stacks, stack: int) -> Suppression | None:
        for id_ in stacks.location_ids(stack) if self._rules else ():
            module = process.locations[id_].module
            texts = [] if module is None else [process.modules[module].path]
            texts += [text for f in stacks.frames_at(id_) for text in (f.function, f.file) if text]
            found = [index for index in map(self._first_for, texts) if index is not None]
            if found:
                return self._rules[min(found)]
        return None

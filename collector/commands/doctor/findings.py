"""The lines that `doctor` prints: each is an "ok", a "note" or a "PROBLEM", and may have a fix."""

import pwd
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from collector.base.text import printable

RESTART = "env $(itt-collector env --malloc) CMD"


class Finding(NamedTuple):
    kind: str
    text: str
    fix: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.kind == "PROBLEM"


Findings = Iterator[Finding]


def fine(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str, fix: str | None = None) -> Finding:
    return Finding("note", text, fix)


def problem(text: str, fix: str) -> Finding:
    return Finding("PROBLEM", text, fix)


def user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"user {user}"


def render(findings: Iterable[Finding]) -> str:
    """Lines are not wrapped, so that a fix can be copied."""
    lines = []
    for kind, text, fix in findings:
        lines.append(f"{kind:<8} {printable(text)}")
        if fix:
            lines.append(f"{'fix:':>8} {printable(fix)}")
    return "\n".join(lines) + "\n"

"""A check's outcome. Its text, JSON and JUnit XML are all made from this."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from collector.analysis.stacks import Frame
from collector.analysis.suppressions import Suppression
from collector.commands.check.measures import NOTHING, Amount


class Verdict(IntEnum):
    """Each is also the exit status."""

    PASSED = 0
    OVER_LIMIT = 1
    COMMAND_FAILED = 3
    INCONCLUSIVE = 4
    ERROR = 70


class Culprit(NamedTuple):
    program: str
    domain: str
    frames: tuple[Frame, ...]


@dataclass
class Limit:
    kind: str  # "leaked" or "growth"
    most_bytes: int
    culprits: dict[Culprit, Amount] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # why it may be broken though none is proven

    def by_domain(self) -> dict[str, Amount]:
        totals: dict[str, Amount] = {}
        for culprit, amount in self.ranked():
            totals[culprit.domain] = totals.get(culprit.domain, NOTHING).plus(amount)
        return totals

    def ranked(self) -> list[tuple[Culprit, Amount]]:
        return sorted(self.culprits.items(), key=lambda item: -item[1].bytes)

    @property
    def is_broken(self) -> bool:
        return any(total.bytes > self.most_bytes for total in self.by_domain().values())


@dataclass
class Outcome:
    command: list[str]
    limits: list[Limit]
    warmup: float
    command_status: int | None = None  # as a shell gives it
    command_failure: str | None = None
    error: str | None = None  # ours
    seconds: float = 0
    judged: dict[str, int] = field(default_factory=dict)  # processes by program
    allocations: dict[str, int] = field(default_factory=dict)  # by domain
    suppressed: dict[Suppression, dict[str, Amount]] = field(default_factory=dict)  # by domain
    doubts: list[str] = field(default_factory=list)  # those that touch every limit
    notes: list[str] = field(default_factory=list)

    def verdict_on(self, limit: Limit) -> Verdict:
        if limit.is_broken:
            return Verdict.OVER_LIMIT
        is_doubtful = self.error or self.command_failure or self.doubts or limit.doubts
        return Verdict.INCONCLUSIVE if is_doubtful else Verdict.PASSED

    @property
    def verdict(self) -> Verdict:
        if self.error:
            return Verdict.ERROR
        if self.command_failure:
            return Verdict.COMMAND_FAILED
        verdicts = set(map(self.verdict_on, self.limits))
        return Verdict.OVER_LIMIT if Verdict.OVER_LIMIT in verdicts else max(verdicts)

    def all_doubts(self) -> list[str]:
        return list(dict.fromkeys(self.doubts + [d for each in self.limits for d in each.doubts]))

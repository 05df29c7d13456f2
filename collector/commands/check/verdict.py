"""The outcome of a check. Its text, its JSON and its JUnit XML are all made from this."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from collector.analysis.stacks import Frame
from collector.analysis.suppressions import Suppression
from collector.commands.check.measures import NOTHING, Amount


class Verdict(IntEnum):
    """The value of each is the exit status of `check`."""

    PASSED = 0
    OVER_LIMIT = 1
    COMMAND_FAILED = 3
    INCONCLUSIVE = 4
    ERROR = 70


class Kind(StrEnum):
    """What a limit is on. Its flag is `--max-` and the value."""

    LEAKED = "leaked"  # lost blocks of malloc, and the unfreed blocks of an annotated domain
    UNFREED = "unfreed"
    GROWTH = "growth"


class Culprit(NamedTuple):
    """A stack whose blocks count towards a limit, in all the processes of one program."""

    program: str
    domain: str
    frames: tuple[Frame, ...]


@dataclass
class Limit:
    """A limit, and what counts towards it. It applies to each domain separately."""

    kind: Kind
    most_bytes: int
    culprits: dict[Culprit, Amount] = field(default_factory=dict)
    # Reasons why the limit may be exceeded although the culprits alone stay within it.
    doubts: list[str] = field(default_factory=list)

    def by_domain(self) -> dict[str, Amount]:
        totals: dict[str, Amount] = {}
        for culprit, amount in self.ranked():
            totals[culprit.domain] = totals.get(culprit.domain, NOTHING).plus(amount)
        return totals

    def ranked(self) -> list[tuple[Culprit, Amount]]:
        return sorted(self.culprits.items(), key=lambda item: -item[1].bytes)

    @property
    def is_exceeded(self) -> bool:
        return any(total.bytes > self.most_bytes for total in self.by_domain().values())


@dataclass
class Outcome:
    command: list[str]
    limits: list[Limit]
    warmup: float
    command_status: int | None = None  # as a shell would give it
    command_failure: str | None = None
    error: str | None = None  # of itt-collector itself
    seconds: float = 0
    judged: dict[str, int] = field(default_factory=dict)  # how many processes of each program
    allocations: dict[str, int] = field(default_factory=dict)  # by domain
    # What the scans found to be unfreed but still reachable. None if there was no scan.
    reachable: Amount | None = None
    # What each rule has suppressed in each domain.
    suppressed: dict[Suppression, dict[str, Amount]] = field(default_factory=dict)
    # For --write-suppressions: rules that would suppress the culprits, with the bytes of each.
    accepting_rules: Counter[str] = field(default_factory=Counter)
    doubts: list[str] = field(default_factory=list)  # those that concern every limit
    notes: list[str] = field(default_factory=list)

    def has_limit(self, kind: Kind) -> bool:
        return any(limit.kind == kind for limit in self.limits)

    def verdict_on(self, limit: Limit) -> Verdict:
        if limit.is_exceeded:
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

"""Compares two reports site by site. A site is known by its functions, which survive a rebuild."""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.analysis.stacks import Frame, Stacks, is_library_helper, short_function
from collector.model import Figures, Process, Report

# What a compiler adds to the name of a part or a copy of a function.
_VARIANT = re.compile(
    r" ?\[clone [^\]]*\]| \(\.[\w.]+\)|\[abi:\w+\]|::h[0-9a-f]{16}$"
    r"|\.(?:constprop|isra|part|cold|lto_priv|llvm|localalias)\b[.\w]*"
)
# A lambda's number changes when another is written before it.
_LAMBDA_NUMBER = re.compile(r"(?<='lambda)\d+|(?<=\$_)\d+|(?<=\))#\d+(?=\})|(?<=\{closure)#\d+")
_STANDARD_ERRORS = 2

Name = tuple[str, ...]


@dataclass
class Side:
    """What one report says of a site, or of a whole domain."""

    bytes: int = 0
    blocks: int = 0
    unverified_bytes: int = 0
    variance: int = 0  # of `bytes`, from sampling
    parts: list[tuple[Stacks, int, int]] = field(default_factory=list)  # each stack's bytes

    def by_frames(self) -> Counter[tuple[Frame, ...]]:
        sums: Counter[tuple[Frame, ...]] = Counter()
        for stacks, stack, size in self.parts:
            sums[tuple(stacks.frames(stack))] += size
        return sums


class Change(NamedTuple):
    before: Side
    after: Side

    @property
    def bytes(self) -> int:
        return self.after.bytes - self.before.bytes

    @property
    def blocks(self) -> int:
        return self.after.blocks - self.before.blocks

    @property
    def is_uncertain(self) -> bool:
        """Sampling alone, or blocks that a gap left unverified, could account for it."""
        noise = _STANDARD_ERRORS * math.sqrt(self.before.variance + self.after.variance)
        unverified = (self.before if self.bytes > 0 else self.after).unverified_bytes
        return 0 < abs(self.bytes) <= noise + unverified

    def frames(self) -> tuple[Frame, ...]:
        """Of several calls along the same functions, the one that changed most."""
        before, after = self.before.by_frames(), self.after.by_frames()
        if before.keys().isdisjoint(after):  # as in two builds
            latest = after or before
            return max(latest, key=latest.__getitem__)
        direction = 1 if self.bytes > 0 else -1
        return max([*after, *before], key=lambda each: direction * (after[each] - before[each]))


class DomainDifference(NamedTuple):
    domain: str
    total: Change
    is_seen: tuple[bool, bool]  # before and after; what was not seen is not zero
    sites: list[Change]  # those that changed, from the one that grew most


class ProgramDifference(NamedTuple):
    before: list[Process]
    after: list[Process]
    domains: list[DomainDifference]
    has_nameless_frames: bool  # in a module that was rebuilt


class _Namer:
    def __init__(self, before: list[Process], after: list[Process]) -> None:
        def builds(processes: list[Process]) -> set[str]:
            return {m.build_id for process in processes for m in process.modules if m.build_id}

        self._common_builds = builds(before) & builds(after)
        self.has_nameless_frames = False
        self._knows_inlining = not any(map(self._lacks_debug_information, before + after))

    def _lacks_debug_information(self, process: Process) -> bool:
        """In a rebuilt module, whose inlined calls the other side may then know alone."""
        stacks, with_lines, without = Stacks(process), set(), set()
        for id_ in range(len(process.locations)):
            frame = stacks.frames_at(id_)[-1]
            if frame.build_id not in self._common_builds and not is_library_helper(frame):
                if frame.file:
                    with_lines.add(frame.module)
                elif frame.function:
                    without.add(frame.module)
        return bool(without - with_lines)

    def _name(self, frame: Frame) -> str:
        if frame.function:
            return short_function(_LAMBDA_NUMBER.sub("", _VARIANT.sub("", frame.function)))
        if frame.build_id in self._common_builds:
            return f"{frame.build_id}+{frame.offset}"
        self.has_nameless_frames |= frame.module is not None
        return "?"

    def within(self, stacks: Stacks) -> Callable[[int], Name]:
        """A runtime's frames are left out: their names depend on the debug files at hand."""

        @functools.cache
        def names_at(location_id: int) -> list[str]:
            frames = stacks.frames_at(location_id)
            if not self._knows_inlining and frames[-1].build_id not in self._common_builds:
                frames = (frames[-1]._replace(file=None),)
            return [self._name(frame) for frame in frames if not is_library_helper(frame)]

        def name_of(stack: int) -> Name:
            names = itertools.chain.from_iterable(map(names_at, stacks.program_location_ids(stack)))
            # A function that was split appears twice in a row, like one that calls itself.
            own = tuple(name for name, _ in itertools.groupby(names))
            return own or tuple(frame.module or "?" for frame in stacks.frames(stack)[:1])

        return name_of


def _sides(
    processes: list[Process], namer: _Namer, measure: str
) -> dict[str, dict[Name | None, Side]]:
    """By domain and site. The domain's own total is under None."""
    sides: dict[str, dict[Name | None, Side]] = defaultdict(lambda: defaultdict(Side))
    is_live = measure == "live"

    def add(side: Side, figures: Figures, interval: int) -> int:
        size = figures.live_bytes if is_live else figures.allocated_bytes
        side.bytes += size
        side.blocks += figures.live_blocks if is_live else figures.allocations
        side.unverified_bytes += figures.unverified_bytes * is_live
        side.variance += size * interval
        return size

    for process in processes:
        stacks = Stacks(process)
        name_of = namer.within(stacks)
        for heap in process.heaps:
            # Sampling leaves a domain's totals of allocations exact.
            add(sides[heap.domain][None], heap.figures, process.sample_bytes * is_live)
        for site in process.sites:
            side = sides[site.domain][name_of(site.stack)]
            side.parts.append((stacks, site.stack, add(side, site.figures, process.sample_bytes)))
    return sides


def _program(before: list[Process], after: list[Process], measure: str) -> ProgramDifference:
    namer, domains = _Namer(before, after), []
    old, new = _sides(before, namer, measure), _sides(after, namer, measure)
    for domain in dict.fromkeys([*new, *old]):
        is_seen = domain in old, domain in new
        names = dict.fromkeys([None, *new[domain], *old[domain]])
        total, *sites = (Change(old[domain][name], new[domain][name]) for name in names)
        sites = sorted((s for s in sites if s.bytes or s.blocks), key=lambda site: -site.bytes)
        domains.append(DomainDifference(domain, total, is_seen, sites))
    domains.sort(key=lambda domain: -abs(domain.total.bytes))
    return ProgramDifference(before, after, domains, namer.has_nameless_frames)


def _pairs(before: Report, after: Report) -> Iterator[tuple[list[Process], list[Process]]]:
    old: dict[str, list[Process]] = defaultdict(list)
    new: dict[str, list[Process]] = defaultdict(list)
    for programs, report in ((old, before), (new, after)):
        for process in report.processes:
            programs[process.program].append(process)
    gone, come = old.keys() - new.keys(), new.keys() - old.keys()
    # Two builds often have two names. Among a daemon's many programs that would be a guess.
    runs = not any(process.running for process in before.processes + after.processes)
    if len(gone) == len(come) == 1 and (runs or len(old) == 1):
        old[come.pop()] = old.pop(gone.pop())
    for program in sorted(old.keys() | new.keys()):
        yield old[program], new[program]


def compare(before: Report, after: Report, measure: str) -> list[ProgramDifference]:
    """The programs that are in both come first, from the one that changed most."""

    def interest(program: ProgramDifference) -> tuple[bool, int]:
        changes = (site.bytes for domain in program.domains for site in domain.sites)
        return bool(program.before and program.after), max(map(abs, changes), default=0)

    programs = (_program(old, new, measure) for old, new in _pairs(before, after))
    return sorted(programs, key=interest, reverse=True)

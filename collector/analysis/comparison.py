"""Compares two reports site by site. A site is known by its functions, which survive a rebuild."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from collector.analysis.call_tree import CallTree, Numbering
from collector.analysis.grouping import Groups, Members, largest
from collector.analysis.stacks import Frame, Stacks, is_library_helper, short_function
from collector.arrays import Array, np
from collector.model import Process, Report

# What a compiler adds to the name of a part or a copy of a function.
_VARIANT = re.compile(
    r" ?\[clone [^\]]*\]| \(\.[\w.]+\)|\[abi:\w+\]|::h[0-9a-f]{16}$"
    r"|\.(?:constprop|isra|part|cold|lto_priv|llvm|localalias)\b[.\w]*"
)
# A lambda's number changes when another is written before it.
_LAMBDA_NUMBER = re.compile(r"(?<='lambda)\d+|(?<=\$_)\d+|(?<=\))#\d+(?=\})|(?<=\{closure)#\d+")
_STANDARD_ERRORS = 2

# Of the stacks that share a name, so many of each report's largest are compared frame by frame.
_COMPARED_STACKS = 200
# For each measure, the figures that give a side's bytes and blocks.
_FIGURES = {"live": ("live_bytes", "live_blocks"), "allocated": ("allocated_bytes", "allocations")}


class Side(NamedTuple):
    """What one report says of a site, or of a whole domain."""

    bytes: int
    blocks: int
    unverified_bytes: int
    variance: float  # of `bytes`, from sampling


def _sample_interval(members: Members) -> float:
    """That of the one domain to which these sites belong."""
    process, rows = members.process, members.rows
    is_estimated = len(rows) and process.is_estimated(process.sites[int(rows[0])].domain)
    return float(process.sample_bytes if is_estimated else 0)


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
        """Whether sampling alone, or blocks that a gap left unverified, could explain it."""
        noise = _STANDARD_ERRORS * math.sqrt(self.before.variance + self.after.variance)
        unverified = (self.before if self.bytes > 0 else self.after).unverified_bytes
        return 0 < abs(self.bytes) <= noise + unverified


class SiteChanges:
    """The sites of a domain that changed.

    A rank is a place in the order from most grown to most shrunk.
    """

    def __init__(self, before: list[Members], after: list[Members], measure: str) -> None:
        self._groups = groups = Groups(before + after)
        self._is_after = groups.by_member([False] * len(before) + [True] * len(after))
        self._sizes, blocks = map(groups.column, _FIGURES[measure])
        intervals = groups.by_member(list(map(_sample_interval, groups.members)))
        unverified = groups.column("unverified_bytes") * (measure == "live")
        columns = self._sizes, blocks, unverified, self._sizes * intervals
        self._sides = [
            [groups.sums(column * is_on_side) for column in columns]
            for is_on_side in (~self._is_after, self._is_after)
        ]
        (old_bytes, old_blocks, *_), (new_bytes, new_blocks, *_) = self._sides
        changed = np.flatnonzero((old_bytes != new_bytes) | (old_blocks != new_blocks))
        grown = (new_bytes - old_bytes).view(np.int64)[changed]
        self._by_rank = changed[np.lexsort((groups.first_positions[changed], ~grown))]
        self.grew = range(np.count_nonzero(grown > 0))
        self.shrank = range(len(changed) - 1, len(changed) - 1 - np.count_nonzero(grown < 0), -1)

    def __len__(self) -> int:
        return len(self._by_rank)

    def change(self, rank: int) -> Change:
        group = self._by_rank[rank]
        return Change._make(Side._make(sums[group].item() for sums in side) for side in self._sides)

    def _by_frames(self, positions: Array) -> Counter[tuple[Frame, ...]]:
        sums: Counter[tuple[Frame, ...]] = Counter()
        for position in positions[largest(self._sizes[positions], _COMPARED_STACKS)].tolist():
            members, row = self._groups.site_at(position)
            stack = int(members.process.sites.stored("stack")[row])
            sums[tuple(members.tree.stacks.frames(stack))] += int(self._sizes[position])
        return sums

    def frames(self, rank: int) -> tuple[Frame, ...]:
        """A site's stack.

        If several go through the same functions, it is the one that changed most.
        """
        positions = self._groups.positions_in(self._by_rank[rank])
        is_after = self._is_after[positions]
        before, after = self._by_frames(positions[~is_after]), self._by_frames(positions[is_after])
        if before.keys().isdisjoint(after):  # as in two builds
            latest = after or before
            return max(latest, key=latest.__getitem__)
        direction = 1 if self.change(rank).bytes > 0 else -1
        return max([*after, *before], key=lambda each: direction * (after[each] - before[each]))

    def largest_change(self) -> int:
        return max((abs(self.change(rank).bytes) for rank in (0, -1)) if self else [0])


class DomainDifference(NamedTuple):
    domain: str
    total: Change
    is_seen: tuple[bool, bool]  # before and after; what was not seen is not zero
    sites: SiteChanges


class ProgramDifference(NamedTuple):
    before: list[Process]
    after: list[Process]
    domains: list[DomainDifference]
    has_nameless_frames: bool  # in a module that was rebuilt


class _Namer:
    """Names the frames of two reports so that the same function has the same name in both."""

    def __init__(self, before: list[Process], after: list[Process]) -> None:
        def builds(processes: list[Process]) -> set[str]:
            return {m.build_id for process in processes for m in process.modules if m.build_id}

        self._common_builds = builds(before) & builds(after)
        self._numbers = Numbering()
        self.has_nameless_frames = False
        self._knows_inlining = not any(map(self._lacks_debug_information, before + after))

    def _lacks_debug_information(self, process: Process) -> bool:
        """Whether a rebuilt module has no lines, so that its inlined calls are unknown."""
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

    def site_keys(self, process: Process, tree: CallTree) -> Array:
        """For each site, a hash of its functions' names.

        A runtime library's frames are left out: their names depend on the debug files at hand.
        """

        def names_at(location_id: int) -> list[int]:
            frames = tree.stacks.frames_at(location_id)
            if not self._knows_inlining and frames[-1].build_id not in self._common_builds:
                frames = (frames[-1]._replace(file=None),)
            own = (frame for frame in reversed(frames) if not is_library_helper(frame))
            return [self._numbers[self._name(frame)] for frame in own]

        @functools.cache
        def module_at(location_id: int) -> int:
            return self._numbers[tree.stacks.frames_at(location_id)[0].module or "?"]

        stacks = tree.from_the_program(process.sites.stored("stack"))
        # A function that the compiler split appears twice in a row, like one that calls itself.
        keys = tree.identities(stacks, names_at, skips_repeats=True)
        nameless = np.flatnonzero((keys == 0) & (stacks > 0))
        keys[nameless] = list(map(module_at, tree.locations_of(stacks[nameless]).tolist()))
        return keys


def _members(processes: list[Process], namer: _Namer) -> dict[str, list[Members]]:
    """The sites of each domain that the processes have."""
    members: dict[str, list[Members]] = {}
    for process in processes:
        tree = CallTree(process)
        keys = namer.site_keys(process, tree)
        for domain in dict.fromkeys(heap.domain for heap in process.heaps):
            rows = process.sites.in_domain(domain)
            members.setdefault(domain, []).append(Members(process, tree, rows, keys[rows]))
    return members


def _total(processes: list[Process], domain: str, measure: str) -> Side:
    size, blocks = _FIGURES[measure]
    heaps = [(p, h.figures) for p in processes for h in p.heaps if h.domain == domain]
    is_live = measure == "live"
    return Side(
        sum(getattr(figures, size) for _, figures in heaps),
        sum(getattr(figures, blocks) for _, figures in heaps),
        sum(figures.unverified_bytes for _, figures in heaps) * is_live,
        # Sampling leaves a domain's totals of allocations exact.
        sum(f.live_bytes * p.sample_bytes for p, f in heaps if p.is_estimated(domain)) * is_live,
    )


def _program(before: list[Process], after: list[Process], measure: str) -> ProgramDifference:
    namer = _Namer(before, after)
    old, new = _members(before, namer), _members(after, namer)
    domains = [
        DomainDifference(
            domain,
            Change(_total(before, domain, measure), _total(after, domain, measure)),
            (domain in old, domain in new),
            SiteChanges(old.get(domain, []), new.get(domain, []), measure),
        )
        for domain in dict.fromkeys([*new, *old])
    ]
    domains.sort(key=lambda domain: -abs(domain.total.bytes))
    return ProgramDifference(before, after, domains, namer.has_nameless_frames)


def _pairs(before: Report, after: Report) -> Iterator[tuple[list[Process], list[Process]]]:
    old: dict[str, list[Process]] = defaultdict(list)
    new: dict[str, list[Process]] = defaultdict(list)
    for programs, report in ((old, before), (new, after)):
        for process in report.processes:
            programs[process.program].append(process)
    gone, come = old.keys() - new.keys(), new.keys() - old.keys()
    # Two builds of a program often have two names, so a name that only A has is paired with one
    # that only B has. Among a daemon's many programs that would be a guess, and is not done.
    runs = not any(process.running for process in before.processes + after.processes)
    if len(gone) == len(come) == 1 and (runs or len(old) == 1):
        old[come.pop()] = old.pop(gone.pop())
    for program in sorted(old.keys() | new.keys()):
        yield old[program], new[program]


def compare(before: Report, after: Report, measure: str) -> list[ProgramDifference]:
    """Compares each program. Those in both reports come first, from the one that changed most."""

    def interest(program: ProgramDifference) -> tuple[bool, int]:
        changes = (domain.sites.largest_change() for domain in program.domains)
        return bool(program.before and program.after), max(changes, default=0)

    programs = (_program(old, new, measure) for old, new in _pairs(before, after))
    return sorted(programs, key=interest, reverse=True)

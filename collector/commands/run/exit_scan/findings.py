"""Turns a process's unreachable blocks into leaks by site, once its stacks and symbols are known.

Three kinds of unreachable block are no leak, and neither is whatever they point to: those that a
user's rule suppresses, those that an allocator keeps for itself, and those of a runtime that is
known to hide its pointers.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from collector.analysis.lost_sites import SCANNED_DOMAIN, with_lost_sites
from collector.analysis.stacks import Stacks, is_library_helper
from collector.analysis.suppressions import Suppression, UserRules
from collector.arrays import Array, np
from collector.base.text import counted, size
from collector.commands.run.exit_scan.results import ExitScan, Unreached
from collector.model import MOST_LOST_SIZES, REACHABILITY, LostSite, LostSize, Process, Scan

_ALLOCATOR = re.compile(r"lib(?:je|tc|mi)malloc")
_JVM = "libjvm.so"


class Sum(NamedTuple):
    blocks: int = 0
    bytes: int = 0


class Leak(NamedTuple):
    """A site's directly lost blocks, together with the blocks that only they point to."""

    blocks: int
    bytes: int
    indirect_blocks: int  # these two are part of the first two
    indirect_bytes: int


class Findings(NamedTuple):
    leaks: dict[int, Leak]  # by the slot of the site
    unjoined_stacks: dict[int, Sum]  # by the slot of the site that started the threads
    suppressed: dict[Suppression, Sum]
    hidden: Sum = Sum()  # unreachable blocks of a runtime that hides pointers
    early_bytes: int = 0  # lost, but allocated too early to count
    sizes: tuple[LostSize, ...] = ()  # the leaks again, by the size of their blocks


def _sums(groups: Array, *columns: Array) -> Iterator[tuple[int, ...]]:
    """For each group that occurs: its number, how many rows it has, and its sum of each column."""
    counts = np.bincount(groups)
    used = np.flatnonzero(counts)
    totals = [np.bincount(groups, column)[used].astype(np.int64).tolist() for column in columns]
    return zip(used.tolist(), counts[used].tolist(), *totals, strict=True)


class _Owners:
    """Tells from a site's stack whether its blocks are an allocator's or the JVM's own."""

    def __init__(self, process: Process, stacks: Stacks) -> None:
        self._stacks = stacks
        paths = [module.path for module in process.modules]
        # libjvm.so lies in lib/server, below the folder that holds the JDK's other code.
        homes = tuple(p.rsplit("/", 3)[0] + "/" for p in paths if posixpath.basename(p) == _JVM)
        self._of_jvm = {posixpath.basename(path) for path in paths if path.startswith(homes)}
        self._allocators = set(filter(_ALLOCATOR.match, map(posixpath.basename, paths)))

    def _callers(self, stack: int) -> Iterator[str | None]:
        return (f.module for f in self._stacks.frames(stack) if not is_library_helper(f))

    def is_allocators(self, stack: int) -> bool:
        """Only the allocator's variables point to such a block, and those are no roots."""
        callers = set(self._callers(stack)) if self._allocators else set()
        return bool(callers) and callers <= self._allocators

    def is_hidden(self, stack: int) -> bool:
        """The JVM keeps some addresses compressed, or where no aligned word holds them."""
        return bool(self._of_jvm) and next(self._callers(stack), None) in {None, *self._of_jvm}


def _leaks(blocks: Unreached, rows: Array, leaders: Array) -> dict[int, Leak]:
    sizes, is_indirect = blocks.sizes[rows], leaders[rows] != rows
    sums = _sums(blocks.slots[leaders[rows]], sizes, is_indirect, sizes * is_indirect)
    return {slot: Leak._make(figures) for slot, *figures in sums}


def _by_size(blocks: Unreached, rows: Array, leaders: Array) -> tuple[LostSize, ...]:
    sizes, groups = np.unique(blocks.sizes[rows], return_inverse=True)
    sums = _sums(groups, leaders[rows] == rows)
    found = [LostSize(int(sizes[group]), count, None, direct) for group, count, direct in sums]
    found.sort(key=lambda row: (not row.directly_lost_blocks, -row.size * row.blocks))
    return tuple(found[:MOST_LOST_SIZES])


def stacks_of(process: Process, slots: list[int]) -> dict[int, int]:
    """The stack of each of these sites, by slot. It is 0 for one that the process does not list."""
    if not slots:
        return {}
    rows, has_row = process.sites.rows_of(np.array(slots))
    found = process.sites.column("stack")[rows] * has_row if process.sites else rows
    return dict(zip(slots, found.tolist(), strict=True))


def find(
    process: Process,
    scan: ExitScan,
    rule_for: Callable[[int], Suppression | None],
    counted_from: float = 0,
) -> Findings:
    """`rule_for` gives the rule that suppresses a stack.

    A block that was allocated before `counted_from`, in seconds of the process's life, is left out.
    """
    if not (blocks := scan.unreached):
        return Findings({}, {}, {})
    owners = _Owners(process, Stacks(process))
    stacks = stacks_of(process, np.flatnonzero(np.bincount(blocks.slots)).tolist())
    rules = {slot: rule for slot, stack in stacks.items() if (rule := rule_for(stack))}
    hiding = {slot for slot, stack in stacks.items() if owners.is_hidden(stack)}
    kept = {slot for slot, stack in stacks.items() if owners.is_allocators(stack)}
    marks = blocks.graph.classify(np.flatnonzero(np.isin(blocks.slots, [*rules, *hiding, *kept])))

    suppressed: dict[Suppression, Sum] = {}
    hidden, is_excused = Sum(), ~marks.is_lost
    for slot, count, held in _sums(
        blocks.slots[marks.leaders[is_excused]], blocks.sizes[is_excused]
    ):
        if rule := rules.get(slot):
            earlier = suppressed.get(rule, Sum())
            suppressed[rule] = Sum(earlier.blocks + count, earlier.bytes + held)
        elif slot in hiding:
            hidden = Sum(hidden.blocks + count, hidden.bytes + held)

    is_early = (blocks.seconds <= counted_from) & bool(counted_from)
    rows = np.flatnonzero(marks.is_lost & ~is_early)
    threads = rows[blocks.stack_bytes[rows] > 0]
    unjoined = _sums(blocks.slots[threads], blocks.stack_bytes[threads])
    return Findings(
        _leaks(blocks, rows, marks.leaders),
        {slot: Sum(count, held) for slot, count, held in unjoined},
        suppressed,
        hidden,
        int(blocks.sizes[marks.is_lost & is_early].sum()),
        _by_size(blocks, rows, marks.leaders),
    )


def _notes(scan: ExitScan, found: Findings) -> Iterator[str]:
    if stacks := found.unjoined_stacks.values():
        yield (
            f"{counted(sum(each.blocks for each in stacks), 'thread')} ended without being joined "
            f"or detached, which also leaks {size(sum(each.bytes for each in stacks))} of stack. "
            "The blocks that pthread_create allocated show where."
        )
    if found.hidden.blocks:
        yield (
            f"No pointer was found to {size(found.hidden.bytes)} that the JVM allocated. That is "
            "not counted as lost, because the JVM hides some of its pointers."
        )
    if scan.doubt:
        yield f"More may be lost, because {scan.doubt}."


def with_findings(process: Process, scan: ExitScan, rules: UserRules) -> Process:
    """The process with its `scan`, and with the lost blocks in its sites."""
    stacks = Stacks(process)
    found = find(process, scan, lambda stack: rules.match(process, stacks, stack))
    leaks, suppressed = found.leaks.values(), found.suppressed.values()
    examined = [heap.figures for heap in process.heaps if heap.domain == SCANNED_DOMAIN]
    summary = Scan(
        taken_at=scan.taken_at,
        method=REACHABILITY,
        paused_seconds=scan.paused_seconds,
        lost_blocks=sum(leak.blocks for leak in leaks),
        lost_bytes=sum(leak.bytes for leak in leaks),
        indirectly_lost_bytes=sum(leak.indirect_bytes for leak in leaks),
        sizes=found.sizes,
        examined_blocks=sum(figures.live_blocks for figures in examined),
        examined_bytes=sum(figures.live_bytes for figures in examined),
        suppressed_blocks=sum(each.blocks for each in suppressed),
        suppressed_bytes=sum(each.bytes for each in suppressed),
        notes=tuple(_notes(scan, found)),
    )
    sites = [LostSite(s, e.blocks, e.bytes, e.indirect_bytes) for s, e in found.leaks.items()]
    return with_lost_sites(process._replace(scan=summary), sites)

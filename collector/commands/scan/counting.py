"""Applies the user's rules to the unreached blocks, and adds the rest up by size and by site."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collector.analysis.stacks import Stacks
from collector.analysis.suppressions import Suppression, UserRules, matches
from collector.base import text
from collector.commands.scan.agent import Recorded
from collector.commands.scan.search import Unreached
from collector.model import MOST_LOST_SIZES, UNREFERENCED, LostSite, LostSize, Process, Scan
from collector.reachability.marker import (
    DIRECTLY_LOST,
    INDIRECTLY_LOST,
    REACHABLE,
    SUPPRESSED,
    Marks,
)
from collector.reachability.own_memory import ALLOCATOR_LIBRARY
from collector.tracee.ranges import Words

# A JVM keeps some pointers in forms that a scan cannot recognise, and loses a few blocks when it
# starts. Up to these amounts, lost blocks in a JVM are not counted.
JVM_BYTES_PER_SIZE, JVM_BYTES = 1 << 10, 16 << 10
_NO_SITE = -1
Mask = NDArray[np.bool_]


class _Columns(NamedTuple):
    """A row for each unreached block."""

    sizes: Words
    slots: Words  # _NO_SITE unless the agent has recorded the block
    weights: Words  # how many blocks it stands for at its site
    # Its size and class as one number. The size is the same for recorded blocks and others.
    shapes: Words


def _columns(found: Unreached, recorded: Recorded | None, is_sampled: bool) -> _Columns:
    sizes = found.blocks.sizes.copy()
    slots, weights = np.full(len(sizes), _NO_SITE), np.zeros(len(sizes), np.int64)
    if recorded:
        rows = found.blocks.find(recorded.starts)
        is_lost = rows >= 0
        is_lost[is_lost] = found.blocks.starts[rows[is_lost]] == recorded.starts[is_lost]
        rows = rows[is_lost]
        slots[rows], weights[rows] = recorded.slots[is_lost], recorded.weights[is_lost]
        sizes[rows] = np.minimum(recorded.sizes[is_lost], sizes[rows])
    shapes = (found.blocks.sizes if is_sampled else sizes) * len(found.class_names) + found.classes
    return _Columns(sizes, slots, weights, shapes)


def _suppressed_slots(rules: list[Suppression], process: Process, slots: Words) -> list[int]:
    rows, has_row = process.sites.rows_of(np.unique(slots[slots != _NO_SITE]))
    user_rules, stacks = UserRules(rules), Stacks(process)
    sites = process.sites.rows(rows[has_row])
    return [site.slot for site in sites if user_rules.match(process, stacks, site.stack)]


def _of_the_allocator(process: Process, slots: Words) -> Mask:
    """The blocks that an allocator's library has allocated itself. tcmalloc drops one at start."""
    rows, has_row = process.sites.rows_of(np.unique(slots[slots != _NO_SITE]))
    stacks = Stacks(process)

    def is_its_own(stack: int) -> bool:
        modules = [frame.module or "" for frame in stacks.frames(stack)]
        # The loader has called the library's constructor, with no code of the program's between.
        others = (module for module in modules if not ALLOCATOR_LIBRARY.match(module))
        return any(map(ALLOCATOR_LIBRARY.match, modules)) and next(others, "ld-").startswith("ld-")

    sites = process.sites.rows(rows[has_row])
    return np.isin(slots, [site.slot for site in sites if is_its_own(site.stack)])


def _matches_shape(rules: list[Suppression], size: int, class_name: str | None) -> bool:
    patterns = (rule.rule.removeprefix("leak:") for rule in rules)
    return any(
        pattern.lower() == f"size={size}" or bool(class_name and matches(pattern, class_name))
        for pattern in patterns
    )


def _shape(found: Unreached, shape: int) -> tuple[int, str | None]:
    size, index = divmod(shape, len(found.class_names))
    return size, found.class_names[index]


def _suppressed(
    rules: list[Suppression], process: Process, found: Unreached, columns: _Columns
) -> Mask:
    shapes = np.unique(columns.shapes).tolist()
    named = [shape for shape in shapes if _matches_shape(rules, *_shape(found, shape))]
    is_named = np.isin(columns.shapes, named)
    is_named |= np.isin(columns.slots, _suppressed_slots(rules, process, columns.slots))
    if process.sample_bytes:
        # Most blocks have no stack. They go the way of the samples of their size and class.
        is_sample = columns.slots != _NO_SITE
        accepted = np.setdiff1d(
            columns.shapes[is_sample & is_named], columns.shapes[is_sample & ~is_named]
        )
        is_named |= np.isin(columns.shapes, accepted)
    return is_named


def _within_allowance(columns: _Columns) -> Mask:
    """The blocks of the sizes that have so few bytes that the runtime itself may explain them."""
    shapes, groups = np.unique(columns.shapes, return_inverse=True)
    totals = np.array(_sums(groups, columns.sizes * np.maximum(columns.weights, 1), len(shapes)))
    is_small: Mask = totals <= JVM_BYTES_PER_SIZE
    is_small &= totals[is_small].sum() <= JVM_BYTES
    return is_small[groups]


def _sums(groups: Words, values: Words, count: int) -> list[int]:
    sums = np.zeros(count, np.int64)
    np.add.at(sums, groups, values)
    totals: list[int] = sums.tolist()
    return totals


def _by_size(found: Unreached, shapes: Words, counts: Words, marks: Marks) -> list[LostSize]:
    """Those with the most bytes, the directly lost ones first."""
    is_lost = marks.is_lost
    distinct, groups = np.unique(shapes[is_lost], return_inverse=True)
    blocks = _sums(groups, counts[is_lost], len(distinct))
    direct = _sums(groups, (counts * (marks.kinds == DIRECTLY_LOST))[is_lost], len(distinct))
    rows = []
    for shape, *numbers in zip(distinct.tolist(), blocks, direct, strict=True):
        size, class_name = _shape(found, shape)
        rows.append(LostSize(size, numbers[0], class_name, numbers[1]))
    rows.sort(key=lambda row: (not row.directly_lost_blocks, -row.size * row.blocks))
    return rows[:MOST_LOST_SIZES]


def _by_site(columns: _Columns, marks: Marks, is_sampled: bool) -> list[LostSite]:
    """An indirectly lost block is charged to the site of the block that leads to it.

    A sample stays with its own site, because its leader is seldom a sample too.
    """
    slots, weights = columns.slots, columns.weights
    if not is_sampled:
        slots = np.where(slots[marks.leaders] == _NO_SITE, slots, slots[marks.leaders])
        weights = np.ones(len(slots), np.int64)
    is_charged = marks.is_lost & (slots != _NO_SITE)
    distinct, groups = np.unique(slots[is_charged], return_inverse=True)
    sizes = weights * columns.sizes
    figures = weights, sizes, sizes * (marks.kinds == INDIRECTLY_LOST)
    sums = (_sums(groups, figure[is_charged], len(distinct)) for figure in figures)
    return list(map(LostSite, distinct.tolist(), *sums))


def _within_total(sites: list[LostSite], scan: Scan) -> list[LostSite]:
    """Scales the sites' estimates down if by chance they add up to more than the whole."""
    block_share = min(1, scan.lost_blocks / (sum(site.lost_blocks for site in sites) or 1))
    byte_share = min(1, scan.lost_bytes / (sum(site.lost_bytes for site in sites) or 1))
    return [
        LostSite(
            slot,
            max(1, int(count * block_share)),
            int(lost * byte_share),
            int(indirect * byte_share),
        )
        for slot, count, lost, indirect in sites
    ]


def count(
    found: Unreached, recorded: Recorded | None, process: Process, rules: list[Suppression]
) -> tuple[Scan, list[LostSite]]:
    """The scan still lacks its pause, and the notes about the search."""
    is_sampled = bool(process.sample_bytes) or bool(recorded and (recorded.weights != 1).any())
    columns = _columns(found, recorded, is_sampled)
    is_named = _suppressed(rules, process, found, columns) if rules else np.False_
    marks = found.graph.classify(np.flatnonzero(is_named))
    is_suppressed, notes = marks.kinds == SUPPRESSED, []
    if found.has_other_allocator:
        marks.kinds[_of_the_allocator(process, columns.slots)] = REACHABLE
    if found.is_jvm and (is_excused := _within_allowance(columns) & marks.is_lost).any():
        # They are no roots, since a few small blocks can lead to a large leak.
        marks.kinds[is_excused] = REACHABLE
        notes.append(
            f"{text.size(int(columns.sizes[is_excused].sum()))} in a few small blocks is not "
            "counted as lost, because a JVM hides some of its pointers."
        )
    is_estimate = found.method == UNREFERENCED and is_sampled
    counts = columns.weights if is_estimate else np.ones(len(columns.sizes), np.int64)
    sizes = counts * (columns.shapes // len(found.class_names))
    is_lost = marks.is_lost
    scan = Scan(
        taken_at=found.taken_at,
        method=found.method,
        paused_seconds=0.0,
        lost_blocks=int(counts[is_lost].sum()),
        lost_bytes=int(sizes[is_lost].sum()),
        indirectly_lost_bytes=int(sizes[marks.kinds == INDIRECTLY_LOST].sum()),
        sizes=tuple(_by_size(found, columns.shapes, counts, marks)),
        examined_blocks=found.examined_blocks,
        examined_bytes=found.examined_bytes,
        suppressed_blocks=int(counts[is_suppressed].sum()),
        suppressed_bytes=int(sizes[is_suppressed].sum()),
        is_estimate=is_estimate,
        notes=tuple(notes),
    )
    sites = _by_site(columns, marks, is_sampled)
    return scan, _within_total(sites, scan) if is_sampled else sites

"""Takes one reading of a process's resident memory, and splits it into its parts."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from collector.engine import FIRST_SITE_SLOT, resident
from collector.engine.resident import BlockSource, Place, Survey
from collector.parts import LARGEST_SIZE, MappedSite, Memory, Parts, Pin, Resident
from collector.reading.resident.allocators import GLIBC
from collector.reading.resident.areas import Areas, sort_mappings

# To count proportional bytes, the kernel holds the process's mapping lock through each whole
# mapping. That takes some 10 ms for each GiB, so it is not asked to where one may have more.
_MOST_BYTES_UNDER_ONE_LOCK = 1 << 30
_NEGLIGIBLE_SHARE = 0.02
_PROPORTIONAL = re.compile(rb"\nPss: *(\d+)")
_STANDARD_ERRORS = 3
_MOST_PINS = 8
_LEAST_PINNING_SAMPLES = 2
_PAGE_BYTES = os.sysconf("SC_PAGESIZE")


class Knowledge(NamedTuple):
    """What is known of a process beside what /proc shows."""

    blocks: BlockSource
    range_records: bytes = b""
    mapping_heap: int = 0
    sample_bytes: int = 0
    # Whether the process has a heap from before the agent's start: by a fork, or before `attach`.
    was_forked: bool = False
    was_attached: bool = False


class _Counted(NamedTuple):
    """Resident bytes by Place, brought into line with the kernel's totals."""

    sizes: list[float]
    shared_shares: list[float]  # how much of each size other processes have mapped too
    real_share: float  # of the anonymous pages that seem shared. The rest are the page of zeros.


def _counted(found: Survey, anonymous_bytes: int, file_bytes: int) -> _Counted:
    exclusive, common, *of_files = map(sum, zip(*found.places, strict=True))
    real = min(1, max(0, anonymous_bytes - exclusive) / common) if common else 0
    # Huge pages of hugetlbfs and a device's pages are present, but are not in the kernel's total.
    of_files_share = min(1, file_bytes / (sum(of_files) or 1))
    sizes, shares = [], []
    for place, counts in zip(Place, found.places, strict=True):
        scale = 1 if place == Place.AGENT else of_files_share
        shared = real * counts.anonymous_common + scale * counts.file_common
        size = counts.anonymous_exclusive + scale * counts.file_exclusive + shared
        sizes.append(size)
        # A segment's pages are common only because the daemon has mapped them.
        shares.append((shared - (place == Place.AGENT) * counts.file_common) / (size or 1))
    return _Counted(sizes, shares, real)


def _used_outside(found: Survey, unclaimed: float, known: Knowledge) -> float:
    """The blocks in memory that no range claims, such as those for which glibc makes a mapping."""
    error = _STANDARD_ERRORS * math.sqrt(found.use.outside_variance)
    # After `attach`, that memory also has the older blocks.
    is_all_there_is = (
        known.sample_bytes and not known.was_attached and found.use.outside + error >= unclaimed
    )
    return unclaimed if is_all_there_is else min(found.use.outside, unclaimed)


def _resident(found: Survey, counted: _Counted, known: Knowledge, areas: Areas) -> Resident:
    sizes, shared_shares, _ = counted
    inside = min(found.use.inside, sizes[Place.HEAP])
    outside = _used_outside(found, sizes[Place.UNCLAIMED], known)
    beside_stacks = min(max(0, found.use.outside - outside), sizes[Place.LIKELY_STACKS])
    # A forked child knows its parent's mappings, so the rest is the large blocks of glibc that it
    # has inherited. After `attach`, most of the rest is heap if the allocator maps all its memory.
    has_older_heap = areas.allocator is not GLIBC if known.was_attached else known.was_forked
    amounts = (
        ("files", Place.FILES, sizes[Place.FILES]),
        ("shared", Place.SHARED, sizes[Place.SHARED]),
        ("stacks", Place.STACKS, sizes[Place.STACKS]),
        ("stacks", Place.LIKELY_STACKS, sizes[Place.LIKELY_STACKS] - beside_stacks),
        ("heap_used", Place.LIKELY_STACKS, beside_stacks),
        ("heap_used", Place.HEAP, inside),
        ("heap_used", Place.UNCLAIMED, outside),
        ("heap_free", Place.HEAP, sizes[Place.HEAP] - inside),
        ("mappings", Place.MAPPINGS, sizes[Place.MAPPINGS]),
        ("agent", Place.AGENT, sizes[Place.AGENT]),
        (
            "heap_free" if has_older_heap else "other",
            Place.UNCLAIMED,
            sizes[Place.UNCLAIMED] - outside,
        ),
    )
    parts, shared = dict.fromkeys(Parts._fields, 0), dict.fromkeys(Parts._fields, 0)
    for part, place, size in amounts:
        parts[part] += round(size)
        shared[part] += round(size * shared_shares[place])
    return Resident(Parts(**parts), Parts(**shared))


def _proportional_bytes(folder: Path, areas: Areas, measured: Resident) -> int | None:
    total, shared = sum(measured.parts), sum(measured.shared_parts)
    if shared <= _NEGLIGIBLE_SHARE * total:
        # A shared page counts as a half at most, so this is right to within half a percent.
        return total - 3 * shared // 4
    if min(total, areas.largest_bytes) > _MOST_BYTES_UNDER_ONE_LOCK:
        return None
    found = _PROPORTIONAL.search((folder / "smaps_rollup").read_bytes())
    return int(found[1]) << 10 if found else None


def _bounded(size: float) -> int:
    """A forged segment can claim any size."""
    return round(min(size, LARGEST_SIZE))


def _mapped_sites(found: Survey, real_share: float, heap: int) -> tuple[MappedSite, ...]:
    return tuple(
        MappedSite(
            FIRST_SITE_SLOT + row.site if row.site else heap,
            row.exclusive + round(real_share * row.common),
            *map(_bounded, row[3:]),
        )
        for row in found.mapped_sites
    )


def _pins(found: Survey, free_bytes: int, known: Knowledge) -> tuple[Pin, ...]:
    rows = sorted(found.pinning_sites, key=lambda row: -row.pinned)
    scale = min(1, free_bytes / (sum(row.pinned for row in rows) or 1))
    least_records = _LEAST_PINNING_SAMPLES if known.sample_bytes else 1
    pins = (
        Pin(row.slot, round(row.pinned * scale), _bounded(row.blocks))
        for row in rows[:_MOST_PINS]
        if row.records >= least_records
    )
    return tuple(pin for pin in pins if pin.pinned_bytes)


def _empty_page_bytes(
    found: Survey, counted: _Counted, free: int, areas: Areas, known: Knowledge
) -> int | None:
    """How much of the free heap the allocator could give back, or None if that is not clear.

    glibc can give back any page without a block. The others give back only whole runs of pages.
    """
    in_pages, in_cells = (
        min(free, max(0, round(counted.sizes[Place.HEAP] - occupied)))
        for occupied in (found.use.occupied, found.use.in_occupied_cells)
    )
    least = in_pages if areas.allocator is GLIBC else in_cells
    # Samples cannot show that a page is empty, so they give only a lower bound.
    most = free if known.sample_bytes else in_pages
    return least if 2 * least >= free or 2 * most < free else None


def _totals(folder: Path) -> tuple[int, int]:
    """The kernel's counts of the resident bytes that are anonymous, and of the others."""
    total, of_files = map(int, (folder / "statm").read_bytes().split()[1:3])
    if not total:
        raise ProcessLookupError
    return (total - of_files) * _PAGE_BYTES, of_files * _PAGE_BYTES


def read_memory(folder: Path, known: Knowledge) -> Memory:
    """`folder` is that of a living thread in /proc. Raises OSError if it cannot be read."""
    areas = sort_mappings((folder / "maps").read_bytes())
    with (folder / "pagemap").open("rb", buffering=0) as pagemap:
        found = resident.survey(
            pagemap.fileno(),
            areas.words,
            known.range_records,
            known.blocks,
            areas.allocator.size_classes(),
            # glibc gives memory back only from the top of a heap. And with samples, a zone that
            # seems empty has mostly just had none of its blocks picked.
            pins_what_is_below=areas.allocator is GLIBC or bool(known.sample_bytes),
        )
    totals = _totals(folder)
    counted = _counted(found, *totals)
    measured = _resident(found, counted, known, areas)
    measured = measured._replace(proportional_bytes=_proportional_bytes(folder, areas, measured))
    free = measured.parts.heap_free
    variance = found.use.inside_variance + found.use.outside_variance
    return Memory(
        measured.fitted_to(sum(totals)),
        allocator=areas.allocator.name,
        arenas=areas.arenas if areas.allocator is GLIBC else 0,
        heap_error_bytes=_bounded(math.sqrt(variance)),
        empty_page_bytes=_empty_page_bytes(found, counted, free, areas, known),
        untouched_bytes=_bounded(found.use.untouched),
        mapped_sites=_mapped_sites(found, counted.real_share, known.mapping_heap),
        pins=_pins(found, free, known),
    )


def with_unsplit_heap(memory: Memory, most_bytes: int) -> Memory:
    """Counts up to so much of the free heap as used, since unseen blocks may fill it."""
    parts, shared, proportional = memory.resident
    if not (unsplit := min(most_bytes, parts.heap_free)):
        return memory

    def moved(sizes: Parts, size: int) -> Parts:
        return sizes._replace(heap_used=sizes.heap_used + size, heap_free=sizes.heap_free - size)

    return memory._replace(
        resident=Resident(
            moved(parts, unsplit), moved(shared, min(unsplit, shared.heap_free)), proportional
        ),
        unsplit_bytes=unsplit,
        empty_page_bytes=memory.empty_page_bytes and max(0, memory.empty_page_bytes - unsplit),
        # The blocks that were seen are charged for all that lies around them.
        pins=tuple(
            pin._replace(pinned_bytes=pin.pinned_bytes - unsplit)
            for pin in memory.pins
            if unsplit < parts.heap_free and pin.pinned_bytes > unsplit
        ),
    )

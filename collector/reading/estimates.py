"""Puts a sampled process's figures together from the three places that each know a part.

tallies    exact totals of each heap, which the agent counts
segment    the live samples, each site's totals and each heap's peak; whole even if events were lost
ledger     histograms, temporaries and the sites' shares of the peak; only from events that arrived

One sample stands for a whole interval, which can be more than a small process has ever allocated.
So where the estimates of what a heap holds add up to more than its tally, they are scaled down.
"""

import dataclasses
import itertools
from array import array
from collections import Counter
from collections.abc import Mapping
from typing import Any

from collector.arrays import Array, np
from collector.engine import FIRST_SITE_SLOT, SiteRows
from collector.reading.site_columns import slots_of
from collector.reading.tables import HeapTally
from collector.sites import (
    ANOMALY_COLUMNS,
    ANOMALY_KINDS,
    LIFETIME_COLUMNS,
    SIZE_COLUMNS,
    Figures,
    Sites,
)

_HELD = ("live_blocks", "live_bytes", "unverified_blocks", "unverified_bytes")
_BIRTHS = ("mean_birth_ms", "first_birth_ms")
# The words of sample_scan.h's `struct sampled_site`, which ends with three more of its own.
_WORDS = ("id", "heap", *_HELD[:2], "allocations", "allocated_bytes", *_HELD[2:], *_BIRTHS)
_RECORD_WORDS = len(_WORDS) + 3


def _columns(sampled: bytes) -> dict[str, Array]:
    words = np.frombuffer(sampled, np.uint64).reshape(-1, _RECORD_WORDS)
    return dict(zip(_WORDS, words.T, strict=False))


def rows_in(sampled: bytes) -> SiteRows:
    """The sampled sites that hold something."""
    columns = _columns(sampled)
    holds = np.flatnonzero(columns["live_blocks"] | columns["unverified_blocks"])
    slots = slots_of(columns["id"][holds], columns["heap"][holds])
    figures = (columns[name][holds] for name in ("heap", *_HELD))
    return SiteRows.of(np.column_stack([slots, *figures]).tobytes())


def never_freed(sampled: bytes) -> set[int]:
    """The slots of the sites that hold nearly all that they ever allocated. It needs no NumPy.

    A few samples may have been taken between the readings of the two figures.
    """
    words = memoryview(sampled).cast("Q")
    names = "id", "live_bytes", "allocated_bytes"
    columns = (words[_WORDS.index(name) :: _RECORD_WORDS] for name in names)
    return {
        FIRST_SITE_SLOT + id_
        for id_, live, allocated in zip(*columns, strict=True)
        if id_ and live >= 0.98 * allocated
    }


def _scaled_down(rows: SiteRows, tallies: Mapping[int, HeapTally]) -> list[list[int]] | None:
    """The rows' columns, within each heap's tally. None if they already are."""
    columns = None
    for unit, total in (("blocks", "allocations"), ("bytes", "allocated_bytes")):
        indexes = [SiteRows._fields.index(f"{kind}_{unit}") for kind in ("live", "unverified")]
        held: Counter[int] = Counter()
        for heap, live, unverified in zip(rows.heaps, *(rows[i] for i in indexes), strict=True):
            held[heap] += live + unverified
        for heap, estimate in held.items():
            if heap not in tallies or estimate <= (exact := getattr(tallies[heap], total)):
                continue
            columns = columns or [column.tolist() for column in rows]
            for index in indexes:
                # A site that holds something must not be rounded down to nothing.
                columns[index] = [
                    max(1, value * exact // estimate) if value and own == heap else value
                    for own, value in zip(rows.heaps, columns[index], strict=True)
                ]
    return columns


def exceeds(rows: SiteRows, tallies: Mapping[int, HeapTally]) -> bool:
    """Whether the rows of some heap hold more than it has allocated, or it has no tally."""
    return not set(rows.heaps) <= set(tallies) or _scaled_down(rows, tallies) is not None


def packed_within(rows: SiteRows, tallies: Mapping[int, HeapTally]) -> bytes:
    """The rows in the engine's packed form, with no heap holding more than it has allocated."""
    columns = _scaled_down(rows, tallies) or rows
    return array("Q", itertools.chain.from_iterable(zip(*columns, strict=True))).tobytes()


def heap_figures(heap: int, tally: HeapTally, from_events: Figures, rows: SiteRows) -> Figures:
    is_ours = [each == heap for each in rows.heaps]
    held: dict[str, Any] = {
        name: sum(itertools.compress(getattr(rows, name), is_ours)) % 2**64 for name in _HELD
    }
    held["live_blocks"] = min(held["live_blocks"], tally.allocations)
    held["live_bytes"] = min(held["live_bytes"], tally.allocated_bytes)
    return from_events._replace(
        allocations=tally.allocations,
        allocated_bytes=tally.allocated_bytes,
        frees=tally.frees,
        temporary_allocations=min(from_events.temporary_allocations, tally.frees),
        peak_bytes=max(min(tally.sampled_peak_bytes, tally.allocated_bytes), held["live_bytes"]),
        # Sampling does not see the blocks that an anomaly is about.
        anomalies=(0,) * len(ANOMALY_KINDS),
        **held,
    )


def _scaled_breakdowns(from_events: Sites, factors: Array) -> dict[str, Array]:
    """Each site's temporaries and histograms, multiplied by its factor."""
    scaled = {}
    for names in (("temporary_allocations",), SIZE_COLUMNS, LIFETIME_COLUMNS):
        # Rounding the running total, and not each bucket, keeps a histogram's sum right.
        total = scaled_total = np.zeros(len(factors), np.uint64)
        for name in filter(from_events.columns.get, names):
            total, before = total + from_events.column(name), scaled_total
            scaled_total = np.rint(total * factors).astype(np.uint64)
            scaled[name] = scaled_total - before
    return scaled


def sites(
    from_events: Sites, sampled: bytes, rows: SiteRows, tallies: Mapping[int, HeapTally]
) -> Sites:
    """The segment's sites, each with what the ledger knows of it.

    `rows` are those of `rows_in(sampled)`, already within the tallies.
    """
    columns = _columns(sampled)
    slots = slots_of(columns["id"], columns["heap"])
    known = from_events.with_slots(slots)
    kept = {name: stored for name, stored in known.columns.items() if name not in ANOMALY_COLUMNS}
    figures = {
        name: columns[name].copy() for name in (*_HELD, *_BIRTHS, "allocations", "allocated_bytes")
    }
    figures["peak_bytes"] = known.column("peak_bytes")
    holds = np.flatnonzero(columns["live_blocks"] | columns["unverified_blocks"])
    for name in _HELD:
        figures[name][holds] = getattr(rows, name).tolist()
    for heap, tally in tallies.items():
        own = columns["heap"] == heap
        for name in ("allocations", "allocated_bytes"):
            figures[name][own] = figures[name][own].clip(max=getattr(tally, name))
        if (peak := int(figures["peak_bytes"][own].sum())) > tally.allocated_bytes:
            figures["peak_bytes"][own] = figures["peak_bytes"][own] * (tally.allocated_bytes / peak)
    if (figures["allocations"] < columns["allocations"]).any():
        factors = figures["allocations"] / columns["allocations"].clip(min=1)
        figures |= _scaled_breakdowns(known, factors)
    held_blocks = figures["live_blocks"] + figures["unverified_blocks"]
    figures["frees"] = np.maximum(figures["allocations"], held_blocks) - held_blocks
    figures["domain"] = columns["heap"]
    joined = dataclasses.replace(known, columns=kept)
    return joined.with_columns(figures, known=columns["live_blocks"] > 0)

"""Puts a sampled process's figures together from the three places that each know a part.

tallies    exact totals of each heap, which the agent counts
segment    the live samples, each site's totals and each heap's peak; whole even if events were lost
ledger     histograms, temporaries and the sites' shares of the peak; only from events that arrived
"""

import dataclasses
import itertools
from typing import Any

from collector.arrays import Array, np
from collector.engine import SiteRows
from collector.reading.site_columns import slots_of
from collector.reading.tables import HeapTally
from collector.sites import ANOMALY_COLUMNS, ANOMALY_KINDS, Figures, Sites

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


def heap_figures(heap: int, tally: HeapTally, from_events: Figures, rows: SiteRows) -> Figures:
    is_ours = [each == heap for each in rows.heaps]
    held: dict[str, Any] = {
        name: sum(itertools.compress(getattr(rows, name), is_ours)) % 2**64 for name in _HELD
    }
    return from_events._replace(
        allocations=tally.allocations,
        allocated_bytes=tally.allocated_bytes,
        frees=tally.frees,
        peak_bytes=max(tally.sampled_peak_bytes, held["live_bytes"]),
        # Sampling does not see the blocks that an anomaly is about.
        anomalies=(0,) * len(ANOMALY_KINDS),
        **held,
    )


def sites(from_events: Sites, sampled: bytes) -> Sites:
    """The segment's sites, each with what the ledger knows of it."""
    columns = _columns(sampled)
    slots = slots_of(columns["id"], columns["heap"])
    known = from_events.with_slots(slots)
    kept = {name: stored for name, stored in known.columns.items() if name not in ANOMALY_COLUMNS}
    held_blocks = columns["live_blocks"] + columns["unverified_blocks"]
    figures = {name: columns[name] for name in (*_HELD, *_BIRTHS, "allocations", "allocated_bytes")}
    figures["frees"] = np.maximum(columns["allocations"], held_blocks) - held_blocks
    figures["domain"] = columns["heap"]
    joined = dataclasses.replace(known, columns=kept)
    return joined.with_columns(figures, known=columns["live_blocks"] > 0)

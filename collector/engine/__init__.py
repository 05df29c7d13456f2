"""The engine applies a segment's events to a ledger.

Its loops are C, and this decodes their results.
"""

import functools
import math
import struct
import time
from array import array
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from collector import layout
from collector.engine import _native
from collector.engine._native import (
    PACKED_SIZE_BITS,
    Pump,
    hash_stacks,
    keep_departures,
    set_allowance,
    set_spool,
    spell_stacks,
)
from collector.model import Ages, Waits
from collector.sites import (
    ANOMALY_COLUMNS,
    ANOMALY_KINDS,
    LIFETIME_BOUNDS,
    LIFETIME_COLUMNS,
    PROFILE_COLUMNS,
    SIZE_BOUNDS,
    SIZE_COLUMNS,
    TOTAL_COLUMNS,
    Figures,
)

__all__ = [
    "EMPTY_HEAP",
    "FIRST_SITE_SLOT",
    "PACKED_SIZE_BITS",
    "Engine",
    "Ledger",
    "LedgerRecord",
    "Pump",
    "SavedLedger",
    "SiteDetail",
    "SiteRows",
    "hash_stacks",
    "keep_departures",
    "set_allowance",
    "set_spool",
    "site_id",
    "spell_stacks",
]

MOST_LIVE_BLOCKS = 100_000_000

# The structures of ledger.h are arrays of 64-bit words. These say where their parts lie.
_BUCKETS = 16
_SCALARS = Figures._fields.index("anomalies")
_SIZES = _SCALARS + len(ANOMALY_KINDS)
_LIFETIMES = _SIZES + _BUCKETS
_FIGURE_WORDS = _LIFETIMES + _BUCKETS
# The words of site_columns.h's `struct site_report`. Those without a name are always zero.
_SITE_COLUMNS = (
    *("id", "domain", None, *TOTAL_COLUMNS, *ANOMALY_COLUMNS, *SIZE_COLUMNS, *LIFETIME_COLUMNS),
    *[None] * (_BUCKETS - len(LIFETIME_COLUMNS)),
    *(*PROFILE_COLUMNS, "mean_birth_ms", "first_birth_ms"),
)
_UNPACKED_SITE_BYTES = 8 * (3 + _FIGURE_WORDS + len(PROFILE_COLUMNS))
_HEAP = struct.Struct(f"{5 + len(ANOMALY_KINDS) + _FIGURE_WORDS}Q")
_ACCOUNT = struct.Struct("12Q")
_RECORD, _PART = struct.Struct("6Q"), struct.Struct("4Q")
_SHARDS = 64
_AGES_WORDS = 15  # of ages.h's `struct site_ages`, before its periods
_BLOCK = struct.Struct("8xQQI2xBx")  # size, stamp, slot below the CPU, heap
_SLOT_MASK = (1 << 20) - 1
# The slots below this are the heaps' `other` sites. Site n has the slot n past it.
FIRST_SITE_SLOT = layout.MAX_HEAPS

_CALIBRATION_SECONDS = 0.003


class SiteDetail(Enum):
    """Which sites a snapshot has."""

    NONE = 0
    LIVE = 1  # those that hold something, and only what they hold
    ALL = 2


class LedgerHeap(NamedTuple):
    figures: Figures
    unmatched_frees_before_gap: int
    lifetime_sum: float
    example_sites: tuple[int, ...]


class SiteRows(NamedTuple):
    """What each site holds right now: the columns of site_rows.h."""

    slots: memoryview
    heaps: memoryview
    live_blocks: memoryview
    live_bytes: memoryview
    unverified_blocks: memoryview
    unverified_bytes: memoryview

    @classmethod
    def of(cls, packed: bytes) -> "SiteRows":
        words, width = memoryview(packed).cast("Q"), len(cls._fields)
        return cls._make(words[column::width] for column in range(width))


def site_id(slot: int) -> int:
    return slot - FIRST_SITE_SLOT if slot > FIRST_SITE_SLOT else 0


class LedgerRecord(NamedTuple):
    kind: int
    stamp: int
    baseline_stamp: int
    site: int
    is_whole: bool
    parts: list[tuple[int, int, int, int]]  # site, heap, blocks and bytes


class Ledger(NamedTuple):
    heaps: dict[int, LedgerHeap]
    site_count: int
    site_columns: dict[str, bytes]  # as in a table of `Sites`, with each site's heap as its domain
    notices: bytes  # layout.EventRecord, oldest first
    records: list[LedgerRecord]
    events: int
    lost_events: int
    refused_blocks: int
    refused_sites: int
    resumed: bool  # an earlier daemon took the first events, and left no state
    has_gap: bool
    refused_accesses: int


class SavedLedger(NamedTuple):
    """All of a ledger but its blocks. Saved state holds these fields in this order."""

    ticks_per_second: float
    account: bytes
    heaps: bytes
    sites: bytes
    notices: bytes
    lanes: bytes
    records: bytes

    def with_packed_sites(self) -> "SavedLedger":
        """Migrates a ledger from saved state of version 1, whose sites were plain structures."""
        starts = range(0, len(self.sites), _UNPACKED_SITE_BYTES)
        sites = (self.sites[start : start + _UNPACKED_SITE_BYTES] for start in starts)
        return self._replace(sites=b"".join(map(_native.pack_site, sites)))


def _paired_clocks() -> tuple[int, int]:
    """Reads the TSC and the time together.

    It takes the quickest of 8 tries, as one may be preempted.
    """
    tries = [(_native.read_tsc(), time.monotonic_ns(), _native.read_tsc()) for _ in range(8)]
    before, nanoseconds, after = min(tries, key=lambda read: read[2] - read[0])
    return (before + after) // 2, nanoseconds


@functools.cache
def ticks_per_second(clock: int) -> float:
    if clock == layout.STAMP_MONOTONIC_NS:
        return 1e9
    if clock != layout.STAMP_TSC:
        raise ValueError("its clock is unknown")
    first_ticks, first_time = _paired_clocks()
    time.sleep(_CALIBRATION_SECONDS)
    last_ticks, last_time = _paired_clocks()
    return (last_ticks - first_ticks) * 1e9 / (last_time - first_time)


def _packed_bounds(bounds: list[int]) -> bytes:
    return struct.pack(f"{_BUCKETS}Q", *bounds, *[2**64 - 1] * (_BUCKETS - len(bounds)))


def _figures(words: tuple[int, ...]) -> Figures:
    anomalies = words[_SCALARS:_SIZES]
    sizes = words[_SIZES : _SIZES + len(SIZE_BOUNDS) + 1]
    lifetimes = words[_LIFETIMES : _LIFETIMES + len(LIFETIME_BOUNDS) + 1]
    return Figures._make((*words[:_SCALARS], anomalies, sizes, lifetimes))


EMPTY_HEAP = LedgerHeap(_figures((0,) * _FIGURE_WORDS), 0, 0.0, (0,) * len(ANOMALY_KINDS))


def _records(packed: bytes) -> Iterator[LedgerRecord]:
    end = 0
    while end < len(packed):
        *heading, is_whole, count = _RECORD.unpack_from(packed, end)
        start, end = end + _RECORD.size, end + _RECORD.size + count * _PART.size
        yield LedgerRecord._make(
            (*heading, bool(is_whole), list(_PART.iter_unpack(packed[start:end])))
        )


def _ages(words: list[float], now: float) -> Ages | None:
    """Decodes a `struct site_ages`. None if the site holds nothing that was born by `now`."""
    blocks, size, first_birth, mean_lifetime, longest_lifetime, heap, *waits = words[:_AGES_WORDS]
    sizes, byte_births = words[_AGES_WORDS::2], words[_AGES_WORDS + 1 :: 2]
    if not any(sizes):
        return None
    return Ages(
        round(blocks),
        round(size),
        mean_age=now - sum(byte_births) / sum(sizes) / 1000,
        oldest_age=now - first_birth / 1000,
        mean_lifetime=max(0, mean_lifetime / 1000),
        longest_lifetime=longest_lifetime / 1000 if longest_lifetime >= 0 else math.inf,
        bytes_by_period=sizes,
        mean_birth_by_period=[
            total / (held or 1) / 1000 for total, held in zip(byte_births, sizes, strict=True)
        ],
        waits=Waits(*waits),
        heap=round(heap) if heap >= 0 else None,
    )


def _region(header: layout.SegmentHeader, table: layout.Table) -> tuple[int, int, int]:
    entry = header.tables[table]
    return entry.offset, entry.record_size, entry.capacity


class Engine:
    def __init__(self, descriptor: int, size: int, header: layout.SegmentHeader) -> None:
        self.ticks_per_second = ticks_per_second(header.clock)
        self.reader = _native.Reader(
            descriptor,
            size,
            _region(header, layout.Table.LANES),
            _region(header, layout.Table.EVENTS),
            _region(header, layout.Table.HEAPS),
            _region(header, layout.Table.SITES) if header.sample_bytes else (0, 0, 0),
            _region(header, layout.Table.SAMPLES) if header.sample_bytes else (0, 0, 0),
            _packed_bounds(list(SIZE_BOUNDS)),
            _packed_bounds([round(bound * self.ticks_per_second) for bound in LIFETIME_BOUNDS]),
            MOST_LIVE_BLOCKS,
            round(2**64 * 1000 / self.ticks_per_second),
        )
        self._clock = header.clock

    def stamp_now(self) -> int:
        return _native.read_tsc() if self._clock == layout.STAMP_TSC else time.monotonic_ns()

    def ledger(
        self, detail: SiteDetail, end_stamp: int = 0, end_cpu: int = -1, *, is_last: bool = False
    ) -> Ledger:
        """A copy of the figures. Only SiteDetail.ALL gives the sites and every record.

        With `end_stamp`, the sites' profiles take in the live blocks as if they were freed then.
        `is_last` promises that the sites will not be asked for again.
        """
        count, columns = 0, {}
        if detail == SiteDetail.ALL:
            taken = self.reader.snapshot_in_columns(end_stamp, end_cpu, is_last)
            account, raw_heaps, (count, stored), notices, _, records = taken
            columns = {name: c for name, c in zip(_SITE_COLUMNS, stored, strict=True) if name}
        else:
            account, raw_heaps, _, notices, _, records = self.reader.snapshot(False)
        heaps = {}
        for words in _HEAP.iter_unpack(raw_heaps):
            id_, _, unmatched_frees, low_ticks, high_ticks, *examples = words[:-_FIGURE_WORDS]
            lifetime_sum = (high_ticks << 64 | low_ticks) / self.ticks_per_second
            figures = _figures(words[-_FIGURE_WORDS:])
            heaps[id_] = LedgerHeap(figures, unmatched_frees, lifetime_sum, tuple(examples))
        *counts, resumed, has_gap, _, _, refused_accesses = _ACCOUNT.unpack(account)[:9]
        status = *counts, bool(resumed), bool(has_gap), refused_accesses
        return Ledger._make((heaps, count, columns, notices, list(_records(records)), *status))

    def saved_ledger(self) -> SavedLedger:
        return SavedLedger(self.ticks_per_second, *self.reader.snapshot(True))

    def saved_blocks(self) -> Iterator[tuple[bytes, bytes]]:
        """The live blocks and their accesses, in pieces, so that saving needs little memory."""
        return filter(any, map(self.reader.blocks, range(_SHARDS)))

    def live_after(self, stamp: int) -> list[tuple[int, int, int, int]]:
        """Site, heap, blocks and bytes of what was allocated later. It visits every live block."""
        sums: dict[tuple[int, int], tuple[int, int]] = {}
        for blocks, _ in self.saved_blocks():
            for size, allocated, slot, heap in _BLOCK.iter_unpack(blocks):
                if allocated > stamp:
                    key = site_id(slot & _SLOT_MASK), heap
                    count, held = sums.get(key, (0, 0))
                    sums[key] = count + 1, held + size
        return [(*key, *amounts) for key, amounts in sums.items()]

    def ages(self, slots: Sequence[int], period_ends: Sequence[float]) -> list[Ages | None]:
        """The ages of these sites' blocks, at the end of the last period. It visits every block."""
        ends_ms = array("d", [1000 * seconds for seconds in period_ends])
        words = array("d", self.reader.ages(array("I", slots).tobytes(), ends_ms.tobytes()))
        width = _AGES_WORDS + 2 * len(period_ends)
        starts = range(0, len(words), width)
        return [_ages(words[start : start + width].tolist(), period_ends[-1]) for start in starts]

    def restore(self, saved: SavedLedger) -> bool:
        if restored := self.reader.restore(*saved[1:]):
            # Each daemon measures the clock's rate a little differently. With another rate, a sum
            # of lifetimes could fall, which Prometheus would take for a reset.
            self.ticks_per_second = saved.ticks_per_second
        return restored

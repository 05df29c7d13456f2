"""The per-event loop, which is C, and the decoding of what it has counted."""

import bisect
import functools
import struct
import time
from collections.abc import Iterator
from ctypes import sizeof
from enum import IntEnum
from typing import NamedTuple

from collector import layout
from collector.engine import _native
from collector.engine._native import Pump, set_allowance, set_spool
from collector.model import ANOMALY_KINDS, LIFETIME_BOUNDS, SIZE_BOUNDS, Figures, Profile

__all__ = [
    "EMPTY_HEAP",
    "Engine",
    "Ledger",
    "LedgerRecord",
    "LedgerSite",
    "Pump",
    "SampledSite",
    "SavedLedger",
    "SiteDetail",
    "SiteRows",
    "set_allowance",
    "set_spool",
    "site_id",
    "slot_of",
]

MOST_LIVE_BLOCKS = 100_000_000

# The words of ledger.h's structures.
_BUCKETS = 16
_SCALARS = Figures._fields.index("anomalies")
_SIZES = _SCALARS + len(ANOMALY_KINDS)
_LIFETIMES = _SIZES + _BUCKETS
_FIGURE_WORDS = _LIFETIMES + _BUCKETS
_PROFILE_AT = 3 + _FIGURE_WORDS
_SITE = struct.Struct(f"{_PROFILE_AT + len(Profile._fields)}Q")
_HEAP = struct.Struct(f"{5 + len(ANOMALY_KINDS) + _FIGURE_WORDS}Q")
_ACCOUNT = struct.Struct("12Q")
_RECORD, _PART = struct.Struct("6Q"), struct.Struct("4Q")
_SAMPLED_SITE = struct.Struct("8Q24x")
_SHARDS = 64
_BLOCK = struct.Struct("8xQQI2xBx")  # size, stamp, slot below the CPU, heap
_SLOT_MASK, _FIRST_SITE_SLOT = (1 << 20) - 1, 256

_CALIBRATION_SECONDS = 0.003


class SiteDetail(IntEnum):
    NONE = 0
    LIVE = 1
    ALL = 2
    RECORDS = 3  # no site, but every record


class LedgerHeap(NamedTuple):
    figures: Figures
    unmatched_frees_before_gap: int
    lifetime_sum: float
    example_sites: tuple[int, ...]


class LedgerSite(NamedTuple):
    id: int
    heap: int
    figures: Figures
    profile: Profile | None = None


class SampledSite(NamedTuple):
    id: int
    heap: int
    live_blocks: int
    live_bytes: int
    # These two are read only with SiteDetail.ALL.
    allocations: int
    allocated_bytes: int
    unverified_blocks: int
    unverified_bytes: int


class SiteRows(NamedTuple):
    """The columns of site_rows.h."""

    slots: memoryview
    heaps: memoryview
    live_blocks: memoryview
    live_bytes: memoryview
    unverified_bytes: memoryview
    peak_bytes: memoryview
    allocations: memoryview
    allocated_bytes: memoryview
    mean_birth_ms: memoryview
    first_birth_ms: memoryview

    @classmethod
    def of(cls, packed: bytes) -> "SiteRows":
        words, width = memoryview(packed).cast("Q"), len(cls._fields)
        return cls._make(words[column::width] for column in range(width))


def slot_of(site: int, heap: int) -> int:
    """Site 0 is `other` in every heap, so each heap has a slot of its own for it."""
    return _FIRST_SITE_SLOT + site if site else heap


def site_id(slot: int) -> int:
    return slot - _FIRST_SITE_SLOT if slot > _FIRST_SITE_SLOT else 0


class LedgerRecord(NamedTuple):
    kind: int
    stamp: int
    baseline_stamp: int
    site: int
    is_whole: bool
    parts: list[tuple[int, int, int, int]]  # site, heap, blocks and bytes


class Ledger(NamedTuple):
    heaps: dict[int, LedgerHeap]
    sites: list[LedgerSite]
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
    """All but the blocks. Saved state holds these fields in this order."""

    ticks_per_second: float
    account: bytes
    heaps: bytes
    sites: bytes
    notices: bytes
    lanes: bytes
    records: bytes


def _paired_clocks() -> tuple[int, int]:
    """The TSC and the time at one moment: the closest of several tries, as we may be preempted."""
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


def _site(words: tuple[int, ...], detail: SiteDetail) -> LedgerSite:
    has_profile = detail == SiteDetail.ALL and words[_PROFILE_AT]
    profile = Profile._make(words[_PROFILE_AT:]) if has_profile else None
    return LedgerSite(words[0], words[1], _figures(words[3:_PROFILE_AT]), profile)


def _site_in_slot(packed: bytes, slot: int) -> bytes:
    """The sites lie in the order of their slots."""

    def slot_at(start: int) -> int:
        return slot_of(*_SITE.unpack_from(packed, start)[:2])

    start = _SITE.size * bisect.bisect_left(range(0, len(packed), _SITE.size), slot, key=slot_at)
    return (
        packed[start : start + _SITE.size]
        if start < len(packed) and slot_at(start) == slot
        else b""
    )


def _region(header: layout.SegmentHeader, table: layout.Table) -> tuple[int, int, int]:
    entry = header.tables[table]
    return entry.offset, entry.record_size, entry.capacity


class Engine:
    def __init__(self, descriptor: int, size: int, header: layout.SegmentHeader) -> None:
        self.ticks_per_second = ticks_per_second(header.clock)
        # An older agent's heap records have no room for what the daemon leaves there.
        has_holdings = header.tables[layout.Table.HEAPS].record_size >= sizeof(layout.HeapRecord)
        self.reader = _native.Reader(
            descriptor,
            size,
            _region(header, layout.Table.LANES),
            _region(header, layout.Table.EVENTS),
            _region(header, layout.Table.HEAPS) if has_holdings else (0, 0, 0),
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
        self, detail: SiteDetail, end_stamp: int = 0, end_cpu: int = -1, *, only: int | None = None
    ) -> Ledger:
        """With `end_stamp`, the profiles take in the live blocks as if they were freed then.

        `only` is the slot of the one site that is wanted.
        """
        account, raw_heaps, raw_sites, notices, _, records = self.reader.snapshot(
            detail, end_stamp, end_cpu
        )
        heaps = {}
        for words in _HEAP.iter_unpack(raw_heaps):
            id_, _, unmatched_frees, low_ticks, high_ticks, *examples = words[:-_FIGURE_WORDS]
            lifetime_sum = (high_ticks << 64 | low_ticks) / self.ticks_per_second
            figures = _figures(words[-_FIGURE_WORDS:])
            heaps[id_] = LedgerHeap(figures, unmatched_frees, lifetime_sum, tuple(examples))
        if only is not None:
            raw_sites = _site_in_slot(raw_sites, only)
        sites = [_site(words, detail) for words in _SITE.iter_unpack(raw_sites)]
        *counts, resumed, has_gap, _, _, refused_accesses = _ACCOUNT.unpack(account)[:9]
        status = *counts, bool(resumed), bool(has_gap), refused_accesses
        return Ledger._make((heaps, sites, notices, list(_records(records)), *status))

    def sampled_sites(self, detail: SiteDetail) -> list[SampledSite]:
        return list(
            map(SampledSite._make, _SAMPLED_SITE.iter_unpack(self.reader.sampled_sites(detail)))
        )

    def saved_ledger(self) -> SavedLedger:
        return SavedLedger(self.ticks_per_second, *self.reader.snapshot(SiteDetail.ALL))

    def saved_blocks(self) -> Iterator[tuple[bytes, bytes]]:
        """In pieces, so that saving needs little more memory than holding."""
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

    def restore(self, saved: SavedLedger) -> bool:
        if restored := self.reader.restore(*saved[1:]):
            # Each daemon measures the clock a little differently, and no sum may fall.
            self.ticks_per_second = saved.ticks_per_second
        return restored

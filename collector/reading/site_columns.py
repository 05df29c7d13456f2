"""Makes a process's table of sites from the engine's columns and the segment's records of sites."""

import dataclasses
from array import array
from collections.abc import Callable, Mapping, Sequence
from ctypes import sizeof

from collector import layout
from collector.arrays import Array, np
from collector.engine import FIRST_SITE_SLOT, Ledger, SiteRows, site_id
from collector.sites import Sites

_HELD = ("live_blocks", "live_bytes", "unverified_blocks", "unverified_bytes")
_RECORD_SIZE = sizeof(layout.SiteRecord)


def _field_of_few(records: bytes, ids: list[int], field: str) -> list[int]:
    """A 32-bit field of each site's record, or 0 for a site that has none. It needs no NumPy."""
    column = memoryview(records).cast("I")[
        getattr(layout.SiteRecord, field).offset // 4 :: _RECORD_SIZE // 4
    ]
    count = len(column)
    return [column[id_] if id_ < count else 0 for id_ in ids]


def stacks_of(records: bytes, ids: list[int]) -> list[int]:
    return _field_of_few(records, ids, "frame")


def tasks_of(records: bytes, ids: list[int]) -> list[int]:
    """The ids of the spans."""
    return _field_of_few(records, ids, "task")


def live_sites(
    rows: SiteRows, records: bytes, domains: Sequence[str], task_names: Mapping[int, str]
) -> Sites:
    """The sites that hold something, with only what they hold. A scrape needs no NumPy for it."""
    ids = list(map(site_id, rows.slots))
    columns = {name: getattr(rows, name).tobytes() for name in _HELD}
    columns["domain"] = rows.heaps.tobytes()
    columns["stack"] = array("I", stacks_of(records, ids)).tobytes()
    if task_names:
        indexes = {id_: index for index, id_ in enumerate(task_names, 1)}
        columns["task"] = array("I", [indexes.get(t, 0) for t in tasks_of(records, ids)]).tobytes()
    slots = array("I", rows.slots).tobytes()
    return Sites(slots, columns, tuple(domains), (None, *task_names.values()))


def slots_of(ids: Array, heaps: Array) -> Array:
    return np.where(ids > 0, ids + FIRST_SITE_SLOT, heaps).astype(np.uint32)


def from_ledger(ledger: Ledger) -> Sites:
    """The engine's figures.

    The column `domain` has each site's heap, and there are no stacks yet.
    """
    columns = {name: stored for name, stored in ledger.site_columns.items() if stored}
    sites = Sites(bytes(4 * ledger.site_count), columns)
    slots = slots_of(sites.column("id"), sites.column("domain"))
    columns.pop("id", None)
    births = {name: sites.stored(name) for name in ("mean_birth_ms", "first_birth_ms")}
    sites = sites.with_columns(births, known=sites.stored("live_blocks") > 0)
    return dataclasses.replace(sites, slots=slots.tobytes())


def with_stacks(
    sites: Sites,
    records: bytes,
    domains: Sequence[str],
    task_names: Mapping[int, str],
    name: Callable[[int], str],
) -> Sites:
    """Adds what the segment knows of each site: its stack, its task, the function that it called,
    and whether it was cut. `name` reads a name from the segment."""
    table = np.frombuffer(records or bytes(_RECORD_SIZE), np.uint8).reshape(-1, _RECORD_SIZE)
    ids = sites.stored("slot").astype(np.int64) - FIRST_SITE_SLOT
    ids[(ids < 0) | (ids >= len(table))] = 0  # the first record is all zeros

    def field(member: str) -> Array:
        place = getattr(layout.SiteRecord, member)
        values = table[:, place.offset : place.offset + place.size].view(f"u{place.size}")
        return np.take(values[:, 0], ids)

    span_ids = field("task").clip(max=layout.MAX_SPAN_RECORDS)
    is_used = np.bincount(span_ids) > 0
    spans, task_indexes = (
        np.flatnonzero(is_used),
        (np.cumsum(is_used, dtype=np.uint16) - 1)[span_ids],
    )
    references, function_indexes = np.unique(field("function"), return_inverse=True)
    sites = sites.with_columns(
        {
            "function": function_indexes,
            "stack": field("frame"),
            "task": task_indexes,
            "truncated": field("flags") & layout.SITE_TRUNCATED > 0,
        }
    )
    tasks = tuple(map(task_names.get, spans.tolist()))
    functions = tuple(name(each) if each else None for each in references.tolist())
    return dataclasses.replace(sites, domains=tuple(domains), tasks=tasks, functions=functions)


def with_counted_accesses(sites: Sites, header: layout.SegmentHeader, ledger: Ledger) -> Sites:
    """Marks the sites where a count of zero is real: accesses are reported, and none was lost."""
    was_lost = ledger.has_gap or ledger.refused_accesses or ledger.refused_blocks
    if was_lost or not sites.columns.get("profile.total_accesses"):
        return sites
    heaps = sites.stored("domain")
    is_counted = np.isin(heaps, heaps[sites.stored("profile.total_accesses") > 0])
    if header.flags & layout.SEGMENT_COMPILED_ACCESSES and not header.exit_stamp:
        # Compiled code reports a block's accesses only when the block is freed, or at exit.
        is_counted &= (heaps != layout.MALLOC_HEAP) | (sites.stored("live_blocks") == 0)
    return sites.with_columns({"accesses_are_counted": is_counted})

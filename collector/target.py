"""One observed process: joins what the engine folded with its segment's tables."""

import functools
import time
from ctypes import sizeof

from collector import estimates, layout, residence
from collector.engine import NOTHING_FOLDED, Folded, SampledSite, SiteDetail
from collector.layout import Event, Table
from collector.model import (
    ANOMALY_KINDS,
    LATEST_DATE,
    OTHER,
    Heap,
    Notice,
    Process,
    Site,
    without_certainty,
)
from collector.ring import Segment, SegmentError, unpack
from collector.tables import CallTree, Tables, counter_value, read_locations, read_tables

_NO_TREE = CallTree(b"", b"", ())
_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)
# A refused ring is counted under `threads`. A refused cell costs only speed.
_LIMITED_TABLES = [table for table in Table if table not in (Table.EVENTS, Table.CELLS)]


def _site_record(tree: CallTree, site: int) -> layout.SiteRecord:
    size = sizeof(layout.SiteRecord)
    if (site + 1) * size > len(tree.sites):
        return layout.SiteRecord()
    return layout.SiteRecord.from_buffer_copy(tree.sites, site * size)


class Target:
    def __init__(self, id_: str, segment: Segment) -> None:
        self.id = id_
        self.segment = segment
        self.program = segment.name(segment.header.program)
        self._started_at = min(segment.header.started_unix_ns / 1e9, LATEST_DATE)
        # The last that could be read, which is all there is once a segment is damaged.
        self._tables = Tables(segment.header, {}, {}, {}, {})
        self._table_damage: str | None = None
        self._locations_seen = 1
        self._sampled: list[SampledSite] = []
        self._last_resident_bytes: int | None = None

    def damage(self) -> str | None:
        return self._table_damage or self.segment.engine.reader.damage()

    def has_new_locations(self) -> bool:
        seen, self._locations_seen = (
            self._locations_seen,
            self.segment.record_count(Table.LOCATIONS),
        )
        return self._locations_seen > seen

    def _read_tables(self, detail: SiteDetail) -> CallTree:
        with_stacks = detail != SiteDetail.NONE
        try:
            if self.segment.header.sample_bytes:
                self._sampled = self.segment.engine.sampled_sites(detail)
            self._tables = read_tables(self.segment)
            return CallTree(
                self.segment.table_bytes(Table.SITES) if with_stacks else b"",
                self.segment.table_bytes(Table.FRAMES) if with_stacks else b"",
                read_locations(self.segment, self._tables),
            )
        except (SegmentError, ValueError) as error:
            self._table_damage = str(error)
            return _NO_TREE

    @functools.cached_property
    def _visible_pid(self) -> int | None:
        return residence.visible_pid(self.segment)

    def measure_residence(self) -> int | None:
        size = residence.resident_bytes(self._visible_pid) if self._visible_pid else None
        # Asked afterwards: by now the PID may be another program's.
        if not size or not self.segment.is_alive():
            return None
        self._last_resident_bytes = size
        return size

    def _seconds(self, stamp: int) -> float:
        ticks: int = max(0, stamp - self.segment.header.started_stamp)
        return ticks / self.segment.engine.ticks_per_second

    def _ended_at(self) -> float:
        exit_stamp = self._tables.header.exit_stamp
        exited_at = self._started_at + self._seconds(exit_stamp)
        return min(exited_at, time.time()) if exit_stamp else time.time()

    def _domain(self, heap: int) -> str:
        return self._tables.heaps[heap].domain if heap in self._tables.heaps else OTHER

    def _heap(self, id_: int, folded: Folded, tree: CallTree) -> Heap:
        heap, tally = folded.heaps.get(id_, NOTHING_FOLDED), self._tables.heaps.get(id_)
        figures = heap.figures
        if self.segment.header.sample_bytes and tally:
            figures = estimates.heap_figures(id_, tally, figures, self._sampled)
        elif (folded.has_gap or folded.refused_blocks) and tally:
            figures = figures._replace(
                allocations=max(figures.allocations, tally.allocations),
                allocated_bytes=max(figures.allocated_bytes, tally.allocated_bytes),
                frees=max(figures.frees, tally.frees - heap.unmatched_frees_before_gap),
            )
        return Heap(
            self._domain(id_),
            figures,
            failed_allocations=tally.failures if tally else 0,
            size_sum=heap.figures.allocated_bytes,
            lifetime_sum=heap.lifetime_sum,
            anomaly_stacks=tuple(_site_record(tree, site).frame for site in heap.example_sites),
        )

    def _sites(self, folded: Folded, tree: CallTree, detail: SiteDetail) -> tuple[Site, ...]:
        sites, found = [], folded.sites
        if self.segment.header.sample_bytes and detail != SiteDetail.NONE:
            found = estimates.sites(found, self._sampled)
        for site in found:
            record = _site_record(tree, site.id)
            truncated = bool(record.flags & layout.SITE_TRUNCATED)
            sites.append(Site(self._domain(site.heap), record.frame, site.figures, truncated))
        return tuple(sites)

    def _notice(self, event: layout.EventRecord) -> Notice | None:
        domain, value = None, None
        if event.kind in _COUNTER_EVENTS and (counter := self._tables.counters.get(event.address)):
            domain, name = counter.domain, counter.name
            if event.kind == Event.COUNTER_SET:
                value = counter_value(counter.type, event.value)
        elif event.kind in _MODULE_EVENTS and (module := self._tables.modules.get(event.address)):
            name = module.path
        else:
            return None
        kind = Event(event.kind).name.lower()
        return Notice(self._seconds(event.stamp), kind, domain, name, value)

    def _shim_is_bypassed(self, folded: Folded) -> bool:
        flags = self._tables.header.flags
        # malloc never hands out a live block, so a duplicate proves that a free went unseen.
        anomalies = folded.heaps.get(layout.MALLOC_HEAP, NOTHING_FOLDED).figures.anomalies
        duplicates = anomalies[ANOMALY_KINDS.index("duplicate_allocation")]
        return bool(
            flags & layout.SEGMENT_SHIM_BYPASSED
            or (flags & layout.SEGMENT_SHIM and duplicates and not self.segment.header.sample_bytes)
        )

    def _incomplete_reasons(self, folded: Folded) -> tuple[str, ...]:
        from_events = {
            "events_lost": folded.lost_events,
            "daemon_restarted": folded.resumed,
            "block_limit": folded.refused_blocks,
        }
        from_samples = {"sample_limit": self._tables.header.tables[Table.SAMPLES].refused}
        reasons = (from_samples if self.segment.header.sample_bytes else from_events) | {
            "shim_bypassed": self._shim_is_bypassed(folded),
            "segment_damaged": self.damage(),
        }
        return tuple(reason for reason, applies in reasons.items() if applies)

    def _overflows(self, folded: Folded) -> dict[str, int]:
        header = self._tables.header
        counts = {table.name.lower(): header.tables[table].refused for table in _LIMITED_TABLES} | {
            "threads": header.tables[Table.LANES].refused + header.tables[Table.EVENTS].refused,
            "name_length": header.cut_names,
            "stack_depth": header.cut_stacks,
            "shared_memory": header.refused_memory,
            "daemon_blocks": folded.refused_blocks,
            "daemon_sites": folded.refused_sites,
        }
        return {limit: count for limit, count in counts.items() if count}

    def snapshot(self, detail: SiteDetail, *, running: bool = True) -> Process:
        self.segment.engine.reader.drain()
        folded = self.segment.engine.folded(detail)
        # Afterwards, so that the tables hold every record that a folded event refers to.
        tree = self._read_tables(detail)
        tables = self._tables
        is_sampled = bool(self.segment.header.sample_bytes)
        misses_events = folded.has_gap or folded.refused_blocks or folded.refused_sites
        notices = unpack(folded.notices, layout.EventRecord) if detail == SiteDetail.ALL else []
        process = Process(
            id=self.id,
            pid=self.segment.header.pid,
            parent_pid=self.segment.header.parent_pid,
            program=self.program,
            started_at=self._started_at,
            ended_at=None if running else self._ended_at(),
            sample_bytes=self.segment.header.sample_bytes,
            incomplete_reasons=self._incomplete_reasons(folded),
            events=folded.events,
            lost_events=folded.lost_events,
            resident_bytes=self.measure_residence() if running else None,
            heaps=tuple(
                self._heap(id_, folded, tree) for id_ in sorted(tables.heaps | folded.heaps)
            ),
            sites=self._sites(folded, tree, detail),
            counters=tuple(tables.counters.values()),
            modules=tuple(tables.modules.values()),
            module_loads={s.name.lower(): tables.header.module_loads[s] for s in layout.Source},
            notices=tuple(filter(None, map(self._notice, notices))),
            overflows=self._overflows(folded),
            frames=tree.frames,
            locations=tree.locations,
            has_partial_history=is_sampled and bool(misses_events),
            exited=None if running or self.damage() else bool(tables.header.exit_stamp),
            last_resident_bytes=None if running else self._last_resident_bytes,
            visible_pid=self._visible_pid if running else None,
        )
        return without_certainty(process) if self.damage() else process

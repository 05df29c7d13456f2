"""Joins the engine's ledger, which has only ids, with the names and stacks in a segment."""

from collections.abc import Iterator
from typing import NamedTuple

from collector import layout
from collector.engine import EMPTY_HEAP, Ledger, LedgerRecord, SiteRows
from collector.layout import Event
from collector.model import (
    MAPPING_DOMAIN,
    OTHER,
    RECORD_KINDS,
    Heap,
    Location,
    Notice,
    Record,
    RecordPart,
    Span,
)
from collector.reading import estimates, site_columns
from collector.reading.tables import Tables, counter_value
from collector.ring import Segment, SegmentError, unpack
from collector.sites import Sites

_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)


class SegmentView(NamedTuple):
    """One look at a segment.

    It must be taken after the ledger's copy, so that it has a record for every id in that copy.
    """

    segment: Segment
    tables: Tables
    spans: dict[int, Span]
    rows: SiteRows  # taken only for SiteDetail.LIVE, and for a sampled process
    locations: tuple[Location, ...] = ()
    # These are empty in a look without stacks.
    site_records: bytes = b""
    frames: bytes = b""
    sampled_sites: bytes = b""

    def _domain(self, heap: int) -> str:
        heaps = self.tables.heaps
        if heap not in heaps:
            return OTHER
        if self._has_mappings(heap):
            is_taken = any(t.domain == MAPPING_DOMAIN for id_, t in heaps.items() if id_ != heap)
            return f"{MAPPING_DOMAIN} (built in)" if is_taken else MAPPING_DOMAIN
        return heaps[heap].domain

    def _has_mappings(self, heap: int) -> bool:
        return bool(heap) and heap == self.tables.header.mapping_heap

    def _task_names(self) -> dict[int, str]:
        return {id_: span.name for id_, span in self.spans.items()}

    def _function_name(self, reference: int) -> str:
        try:
            return self.segment.name(reference)
        except SegmentError:
            return OTHER

    def _stacks(self, sites: list[int]) -> list[int]:
        return site_columns.stacks_of(self.site_records, sites)

    def _heap(self, id_: int, ledger: Ledger) -> Heap:
        heap, tally = ledger.heaps.get(id_, EMPTY_HEAP), self.tables.heaps.get(id_)
        figures = heap.figures
        if self.segment.header.sample_bytes and tally:
            figures = estimates.heap_figures(id_, tally, figures, self.rows)
        elif (ledger.has_gap or ledger.refused_blocks) and tally:
            figures = figures._replace(
                allocations=max(figures.allocations, tally.allocations),
                allocated_bytes=max(figures.allocated_bytes, tally.allocated_bytes),
                frees=max(figures.frees, tally.frees - heap.unmatched_frees_before_gap),
            )
        if self.segment.header.flags & layout.SEGMENT_ATTACHED:
            # The first kind of anomaly is a free of an unknown block, which is normal here.
            figures = figures._replace(anomalies=(0, *figures.anomalies[1:]))
        return Heap(
            self._domain(id_),
            figures,
            failed_allocations=tally.failures if tally else 0,
            size_sum=heap.figures.allocated_bytes,
            lifetime_sum=heap.lifetime_sum,
            anomaly_stacks=tuple(self._stacks(list(heap.example_sites))),
            id=id_,
            has_mappings=self._has_mappings(id_),
        )

    def heaps(self, ledger: Ledger) -> tuple[Heap, ...]:
        """Threads that first use a domain at the same moment each add a record for it, and then
        all use one of those. The spare records are left out."""
        used = {id_ for id_, tally in self.tables.heaps.items() if any(tally[1:])}
        used |= {id_ for id_, heap in ledger.heaps.items() if heap != EMPTY_HEAP}
        unused = {self._domain(id_): id_ for id_ in self.tables.heaps | ledger.heaps}
        for id_ in used:
            unused.pop(self._domain(id_), None)
        return tuple(self._heap(id_, ledger) for id_ in sorted(used | set(unused.values())))

    def all_sites(self, ledger: Ledger) -> Sites:
        if not (ledger.site_count or self.sampled_sites):
            return Sites()
        sites = site_columns.from_ledger(ledger)
        if self.segment.header.sample_bytes:
            sites = estimates.sites(sites, self.sampled_sites, self.rows, self.tables.heaps)
        sites = site_columns.with_counted_accesses(sites, self.tables.header, ledger)
        domains = list(map(self._domain, range(int(sites.stored("domain").max(initial=0)) + 1)))
        return site_columns.with_stacks(
            sites, self.site_records, domains, self._task_names(), self._function_name
        )

    def live_sites(self) -> Sites:
        domains = list(map(self._domain, range(max(self.rows.heaps, default=0) + 1)))
        return site_columns.live_sites(self.rows, self.site_records, domains, self._task_names())

    def parts(self, parts: list[tuple[int, int, int, int]]) -> list[RecordPart]:
        """Names the parts of a record, which are each a site, a heap, blocks and bytes."""
        ids = [part[0] for part in parts]
        tasks = map(self._task_names().get, site_columns.tasks_of(self.site_records, ids))
        places = zip(self._stacks(ids), tasks, strict=True)
        return [
            RecordPart(self._domain(heap), stack, blocks, size, task)
            for (_, heap, blocks, size), (stack, task) in zip(parts, places, strict=True)
        ]

    def record(self, record: LedgerRecord) -> Record:
        return Record(
            RECORD_KINDS[record.kind],
            self.segment.seconds_at(record.stamp),
            self.segment.seconds_at(record.baseline_stamp),
            self._stacks([record.site])[0],
            record.is_whole,
            tuple(sorted(self.parts(record.parts), key=lambda part: -part.bytes)),
        )

    def notices(self, ledger: Ledger) -> Iterator[Notice]:
        for event in unpack(ledger.notices, layout.EventRecord):
            domain, value = None, None
            if event.kind in _COUNTER_EVENTS and (
                counter := self.tables.counters.get(event.address)
            ):
                domain, name = counter.domain, counter.name
                if event.kind == Event.COUNTER_SET:
                    value = counter_value(counter.type, event.value)
            elif event.kind in _MODULE_EVENTS and (
                module := self.tables.modules.get(event.address)
            ):
                name = module.path
            else:
                continue
            kind = Event(event.kind).name.lower()
            yield Notice(self.segment.seconds_at(event.stamp), kind, domain, name, value)

"""Joins what the engine folded, which has only ids, with what a segment's tables said."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector import layout
from collector.analysis.site_table import SiteTable
from collector.engine import (
    EMPTY_HEAP,
    Ledger,
    LedgerRecord,
    SampledSite,
    SiteRows,
    site_id,
    slot_of,
)
from collector.layout import Event
from collector.model import OTHER, RECORD_KINDS, Heap, Notice, Record, RecordPart, Site, Span
from collector.reading import completeness, estimates
from collector.reading.tables import CallTree, Tables, counter_value
from collector.ring import Segment, unpack

_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)
_NO_BIRTHS = (None, None)


class SegmentView(NamedTuple):
    """One look at a segment. It must come after the folding, so that it has every record."""

    segment: Segment
    tables: Tables
    tree: CallTree
    spans: dict[int, Span]
    sampled: list[SampledSite]

    def _domain(self, heap: int) -> str:
        return self.tables.heaps[heap].domain if heap in self.tables.heaps else OTHER

    def _domains(self, heaps: Sequence[int]) -> list[str]:
        names = [self._domain(heap) for heap in range(max(heaps, default=0) + 1)]
        return list(map(names.__getitem__, heaps))

    def _tasks(self, sites: list[int]) -> list[str | None]:
        names = {id_: span.name for id_, span in self.spans.items()}
        return list(map(names.get, self.tree.tasks(sites))) if names else [None] * len(sites)

    def _heap(self, id_: int, ledger: Ledger) -> Heap:
        heap, tally = ledger.heaps.get(id_, EMPTY_HEAP), self.tables.heaps.get(id_)
        figures = heap.figures
        if self.segment.header.sample_bytes and tally:
            figures = estimates.heap_figures(id_, tally, figures, self.sampled)
        elif (ledger.has_gap or ledger.refused_blocks) and tally:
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
            anomaly_stacks=tuple(self.tree.stacks(list(heap.example_sites))),
            id=id_,
        )

    def heaps(self, ledger: Ledger) -> tuple[Heap, ...]:
        return tuple(self._heap(id_, ledger) for id_ in sorted(self.tables.heaps | ledger.heaps))

    def sites(self, ledger: Ledger, rows: SiteRows, only: int | None) -> tuple[Site, ...]:
        """`rows` give the ages. `only` is the slot of the one site that is wanted."""
        found = ledger.sites
        if self.segment.header.sample_bytes:
            wanted = [site for site in self.sampled if only in (None, slot_of(site.id, site.heap))]
            found = estimates.sites(found, wanted)
        if not found:
            return ()
        ages = zip(rows.mean_birth_ms, rows.first_birth_ms, strict=True)
        births = dict(itertools.compress(zip(rows.slots, ages, strict=True), rows.live_blocks))
        ids, heaps = [site.id for site in found], [site.heap for site in found]
        slots = list(map(slot_of, ids, heaps))
        columns = (
            self._domains(heaps),
            self.tree.stacks(ids),
            [site.figures for site in found],
            [bool(flags & layout.SITE_TRUNCATED) for flags in self.tree.flags(ids)],
            [site.profile for site in found],
            map(completeness.counts_accesses(self.tables.header, ledger), found),
            self._tasks(ids),
            slots,
            *([births.get(slot, _NO_BIRTHS)[which] for slot in slots] for which in (0, 1)),
        )
        return tuple(map(Site._make, zip(*columns, strict=True)))

    def site_table(self, rows: SiteRows) -> SiteTable:
        slots, heaps, *figures = (column.tolist() for column in rows)
        ids = list(map(site_id, slots))
        return SiteTable._make(
            (slots, self._domains(heaps), self.tree.stacks(ids), self._tasks(ids), *figures)
        )

    def parts(self, parts: list[tuple[int, int, int, int]]) -> list[RecordPart]:
        ids = [part[0] for part in parts]
        places = zip(self.tree.stacks(ids), self._tasks(ids), strict=True)
        return [
            RecordPart(self._domain(heap), stack, blocks, size, task)
            for (_, heap, blocks, size), (stack, task) in zip(parts, places, strict=True)
        ]

    def record(self, record: LedgerRecord) -> Record:
        return Record(
            RECORD_KINDS[record.kind],
            self.segment.seconds_at(record.stamp),
            self.segment.seconds_at(record.baseline_stamp),
            self.tree.stacks([record.site])[0],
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

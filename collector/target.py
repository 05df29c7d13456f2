"""One observed process: joins what the engine folded with its segment's tables."""

import contextlib
import functools
import time
from ctypes import sizeof

from collector import completeness, estimates, layout, residence
from collector.engine import (
    NOTHING_FOLDED,
    Folded,
    FoldedRecord,
    SampledSite,
    SiteDetail,
)
from collector.layout import Event, Table
from collector.model import (
    LATEST_DATE,
    OTHER,
    RECORD_KINDS,
    Heap,
    Notice,
    Process,
    Record,
    RecordPart,
    Site,
    Span,
    without_certainty,
)
from collector.ring import Segment, SegmentError, unpack
from collector.spans import read_spans
from collector.tables import CallTree, Tables, counter_value, read_locations, read_tables

_NO_TREE = CallTree(b"", b"", ())
_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)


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
        self._spans: dict[int, Span] = {}
        self._locations_seen = 1
        self._sampled: list[SampledSite] = []
        self._last_resident_bytes: int | None = None

    def damage(self) -> str | None:
        return self._table_damage or self.segment.engine.reader.damage()

    def has_new_locations(self) -> bool:
        seen = self._locations_seen
        self._locations_seen = self.segment.record_count(Table.LOCATIONS)
        return self._locations_seen > seen

    def _read_tables(self, detail: SiteDetail) -> CallTree:
        with_stacks = detail != SiteDetail.NONE
        try:
            if self.segment.header.sample_bytes:
                self._sampled = self.segment.engine.sampled_sites(detail)
            span_records = self.segment.table_bytes(Table.SPANS)
            self._tables = read_tables(self.segment)
            tree = CallTree(
                self.segment.table_bytes(Table.SITES) if with_stacks else b"",
                self.segment.table_bytes(Table.FRAMES) if with_stacks else b"",
                read_locations(self.segment, self._tables),
            )
            modules = tuple(self._tables.modules.values())
            self._spans = read_spans(self.segment, tree.locations, modules, span_records)
        except (SegmentError, ValueError) as error:
            self._table_damage = str(error)
            self._spans = {id_: span._replace(location=None) for id_, span in self._spans.items()}
            return _NO_TREE
        return tree

    @functools.cached_property
    def visible_pid(self) -> int | None:
        return residence.visible_pid(self.segment)

    def measure_residence(self) -> int | None:
        size = residence.resident_bytes(self.visible_pid) if self.visible_pid else None
        # Asked afterwards: by now the PID may be another program's.
        if not size or not self.segment.is_alive():
            return None
        self._last_resident_bytes = size
        return size

    def _ended_at(self) -> float:
        exit_stamp = self._tables.header.exit_stamp
        exited_at = self._started_at + self.segment.seconds_at(exit_stamp)
        return min(exited_at, time.time()) if exit_stamp else time.time()

    def _domain(self, heap: int) -> str:
        return self._tables.heaps[heap].domain if heap in self._tables.heaps else OTHER

    def _task(self, site: layout.SiteRecord) -> str | None:
        return self._spans[site.task].name if site.task in self._spans else None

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
        is_counted = completeness.counts_accesses(self._tables.header, folded)
        for site in found:
            record = _site_record(tree, site.id)
            truncated = bool(record.flags & layout.SITE_TRUNCATED)
            domain, task = self._domain(site.heap), self._task(record)
            sites.append(
                Site(
                    domain,
                    record.frame,
                    site.figures,
                    truncated,
                    site.profile,
                    is_counted(site),
                    task,
                )
            )
        return tuple(sites)

    def _record(self, record: FoldedRecord, tree: CallTree) -> Record:
        parts = []
        for id_, heap, blocks, size in record.parts:
            site = _site_record(tree, id_)
            parts.append(RecordPart(self._domain(heap), site.frame, blocks, size, self._task(site)))
        return Record(
            RECORD_KINDS[record.kind],
            self.segment.seconds_at(record.stamp),
            self.segment.seconds_at(record.baseline_stamp),
            _site_record(tree, record.site).frame,
            record.is_whole,
            tuple(sorted(parts, key=lambda part: -part.bytes)),
        )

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
        return Notice(self.segment.seconds_at(event.stamp), kind, domain, name, value)

    def _folded(self, detail: SiteDetail, running: bool) -> Folded:
        engine = self.segment.engine
        engine.reader.drain()
        if detail != SiteDetail.ALL:
            return engine.folded(detail)
        with contextlib.suppress(SegmentError):
            header = self.segment.current_header()
            if header.exit_stamp and not running:
                knows_cpu = header.flags & layout.SEGMENT_OBEYS_PAUSE  # both came with one release
                return engine.folded(
                    detail, header.exit_stamp, header.exit_cpu % 2**16 if knows_cpu else -1
                )
        return engine.folded(detail, engine.stamp_now())

    def snapshot(self, detail: SiteDetail, *, running: bool = True) -> Process:
        folded = self._folded(detail, running)
        # Afterwards, so that the tables hold every record that a folded event refers to.
        tree = self._read_tables(detail)
        tables = self._tables
        header, is_damaged = tables.header, bool(self.damage())
        notices = unpack(folded.notices, layout.EventRecord) if detail == SiteDetail.ALL else []
        is_unwatched = is_damaged or completeness.collection(header) == "detached"
        process = Process(
            id=self.id,
            pid=self.segment.header.pid,
            parent_pid=self.segment.header.parent_pid,
            program=self.program,
            user_id=self.segment.owner,
            started_at=self._started_at,
            ended_at=None if running else self._ended_at(),
            sample_bytes=self.segment.header.sample_bytes,
            incomplete_reasons=completeness.incomplete_reasons(header, folded, is_damaged),
            events=folded.events,
            lost_events=folded.lost_events,
            resident_bytes=self.measure_residence() if running else None,
            heaps=tuple(
                self._heap(id_, folded, tree) for id_ in sorted(tables.heaps | folded.heaps)
            ),
            sites=self._sites(folded, tree, detail),
            counters=tuple(tables.counters.values()),
            modules=tuple(tables.modules.values()),
            module_loads={s.name.lower(): header.module_loads[s] for s in layout.Source},
            notices=tuple(filter(None, map(self._notice, notices))),
            overflows=completeness.overflows(header, folded),
            frames=tree.frames,
            locations=tree.locations,
            has_partial_history=completeness.has_partial_history(header, folded),
            exited=None if running or is_unwatched else bool(header.exit_stamp),
            last_resident_bytes=None if running else self._last_resident_bytes,
            visible_pid=self.visible_pid if running else None,
            records=tuple(self._record(record, tree) for record in folded.records),
            records_made=tuple(header.records),
            threads=tables.threads,
            collection=completeness.collection(header),
            was_paused=bool(header.was_paused),
            spans=tuple(self._spans.values()),
            span_anomalies=tuple(header.span_anomalies),
            histograms=tables.histograms,
        )
        return without_certainty(process) if is_unwatched else process

    def live_after(self, seconds: float) -> list[RecordPart]:
        """The live blocks that were allocated later than this after the process's start."""
        engine, tree = self.segment.engine, self._read_tables(SiteDetail.LIVE)
        stamp = self.segment.header.started_stamp + round(seconds * engine.ticks_per_second)
        return [
            RecordPart(self._domain(heap), _site_record(tree, site).frame, blocks, size)
            for site, heap, blocks, size in engine.live_after(stamp)
        ]

    def set_paused(self, paused: bool) -> None:
        flags = self.segment.current_header().flags
        if not flags & layout.SEGMENT_OBEYS_PAUSE:
            raise SegmentError("its agent is too old to be paused; restart it")
        if flags & layout.SEGMENT_DETACHED and not flags & layout.SEGMENT_ATTACHABLE:
            raise SegmentError("it has detached, without __itt_enable_attach")
        self.segment.set_paused(paused)

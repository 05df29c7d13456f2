"""One observed process: joins what the engine folded with its segment's tables."""

import contextlib
import functools
import itertools
import operator
import time

from collector import completeness, estimates, layout, residence
from collector.engine import (
    NOTHING_FOLDED,
    Folded,
    FoldedRecord,
    SampledSite,
    SiteDetail,
    SiteRows,
    site_id,
    slot_of,
)
from collector.history import FEWEST_SITES, History, narrowed
from collector.holdings import SiteNames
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
from collector.site_table import SiteTable
from collector.spans import read_spans
from collector.tables import CallTree, Locations, Tables, counter_value, read_tables

_NO_TREE = CallTree(b"", b"", ())
_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)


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
        self._locations = Locations()
        self._locations_seen = 1
        self.history = History()
        self.site_names = SiteNames()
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
                self._locations.read(self.segment, self._tables),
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

    def _tasks(self, tree: CallTree, sites: list[int]) -> list[str | None]:
        names = {id_: span.name for id_, span in self._spans.items()}
        return list(map(names.get, tree.tasks(sites))) if names else [None] * len(sites)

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
            anomaly_stacks=tuple(tree.stacks(list(heap.example_sites))),
            id=id_,
        )

    def _sites(
        self, folded: Folded, tree: CallTree, detail: SiteDetail, only: int | None
    ) -> tuple[Site, ...]:
        found = folded.sites
        if self.segment.header.sample_bytes and detail != SiteDetail.NONE:
            found = estimates.sites(
                found, [s for s in self._sampled if only in (None, slot_of(s.id, s.heap))]
            )
        births: dict[int, tuple[int | None, int | None]] = {}
        if detail == SiteDetail.ALL and any(site.figures.live_blocks for site in found):
            rows = SiteRows.of(self._packed_rows(detail))
            pairs = zip(
                rows.slots, zip(rows.mean_birth_ms, rows.first_birth_ms, strict=True), strict=True
            )
            births = dict(itertools.compress(pairs, rows.live_blocks))
        is_counted = completeness.counts_accesses(self._tables.header, folded)
        ids = [site.id for site in found]
        return tuple(
            Site(
                self._domain(site.heap),
                stack,
                site.figures,
                bool(flags & layout.SITE_TRUNCATED),
                site.profile,
                is_counted(site),
                task,
                slot_of(site.id, site.heap),
                *births.get(slot_of(site.id, site.heap), (None, None)),
            )
            for site, stack, flags, task in zip(
                found, tree.stacks(ids), tree.flags(ids), self._tasks(tree, ids), strict=True
            )
        )

    def _parts(self, parts: list[tuple[int, int, int, int]], tree: CallTree) -> list[RecordPart]:
        ids = [part[0] for part in parts]
        return [
            RecordPart(self._domain(heap), stack, blocks, size, task)
            for (_, heap, blocks, size), stack, task in zip(
                parts, tree.stacks(ids), self._tasks(tree, ids), strict=True
            )
        ]

    def _record(self, record: FoldedRecord, tree: CallTree) -> Record:
        return Record(
            RECORD_KINDS[record.kind],
            self.segment.seconds_at(record.stamp),
            self.segment.seconds_at(record.baseline_stamp),
            tree.stacks([record.site])[0],
            record.is_whole,
            tuple(sorted(self._parts(record.parts, tree), key=lambda part: -part.bytes)),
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

    def _folded(self, detail: SiteDetail, running: bool, only: int | None = None) -> Folded:
        engine = self.segment.engine
        engine.reader.drain()
        if detail != SiteDetail.ALL:
            return engine.folded(detail)
        with contextlib.suppress(SegmentError):
            header = self.segment.current_header()
            if header.exit_stamp and not running:
                knows_cpu = header.flags & layout.SEGMENT_OBEYS_PAUSE  # both came with one release
                return engine.folded(
                    detail,
                    header.exit_stamp,
                    header.exit_cpu % 2**16 if knows_cpu else -1,
                    only=only,
                )
        return engine.folded(detail, engine.stamp_now(), only=only)

    def _is_unwatched(self) -> bool:
        return bool(self.damage()) or completeness.collection(self._tables.header) == "detached"

    def snapshot(
        self, detail: SiteDetail, *, running: bool = True, only: int | None = None
    ) -> Process:
        """`only` is the slot of the one site that is wanted."""
        folded = self._folded(detail, running, only)
        # Afterwards, so that the tables hold every record that a folded event refers to.
        tree = self._read_tables(detail)
        notices = unpack(folded.notices, layout.EventRecord) if detail == SiteDetail.ALL else []
        process = self._process(folded, tree, running=running)._replace(
            sites=self._sites(folded, tree, detail, only),
            notices=tuple(filter(None, map(self._notice, notices))),
        )
        return without_certainty(process) if self._is_unwatched() else process

    def _process(self, folded: Folded, tree: CallTree, *, running: bool) -> Process:
        """Without sites and notices."""
        tables, points = self._tables, self.history.points
        header, is_damaged = tables.header, bool(self.damage())
        has_exited = header.exit_stamp and not running
        return Process(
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
            sites=(),
            counters=tuple(tables.counters.values()),
            modules=tuple(tables.modules.values()),
            module_loads={s.name.lower(): header.module_loads[s] for s in layout.Source},
            notices=(),
            overflows=completeness.overflows(header, folded),
            frames=tree.frames,
            locations=tree.locations,
            has_partial_history=completeness.has_partial_history(header, folded),
            exited=None if running or self._is_unwatched() else bool(header.exit_stamp),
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
            history=tuple(points if running else narrowed(points, FEWEST_SITES)),
            seconds=self.segment.seconds_at(header.exit_stamp) if has_exited else self._age(),
        )

    def live_after(self, seconds: float) -> list[RecordPart]:
        """The live blocks that were allocated later than this after the process's start."""
        engine, tree = self.segment.engine, self._read_tables(SiteDetail.LIVE)
        stamp = self.segment.header.started_stamp + round(seconds * engine.ticks_per_second)
        return self._parts(engine.live_after(stamp), tree)

    def _packed_rows(self, detail: SiteDetail) -> bytes:
        try:
            return self.segment.engine.reader.site_rows(detail)
        except ValueError:  # the segment was truncated, which reading its tables will tell
            return b""

    def tabulated(self, detail: SiteDetail) -> tuple[Process, SiteTable]:
        """The process has its call tree, and its sites are in the table instead."""
        folded = self._folded(
            SiteDetail.RECORDS if detail == SiteDetail.ALL else SiteDetail.NONE, running=True
        )
        rows = SiteRows.of(self._packed_rows(detail))
        tree = self._read_tables(SiteDetail.LIVE)
        process, ids = self._process(folded, tree, running=True), list(map(site_id, rows.slots))
        domains = [self._domain(heap) for heap in range(max(rows.heaps, default=0) + 1)]
        columns = [column.tolist() for column in rows]
        table = SiteTable._make(
            (
                columns[0],
                list(map(domains.__getitem__, columns[1])),
                tree.stacks(ids),
                self._tasks(tree, ids),
                *columns[2:],
            )
        )
        if self._is_unwatched():
            held, nothing = (
                list(map(operator.add, table.live_bytes, table.unverified_bytes)),
                [0] * len(ids),
            )
            return without_certainty(process), table._replace(
                live_blocks=nothing, live_bytes=nothing, unverified_bytes=held
            )
        return process, table

    def _age(self) -> float:
        return self.segment.seconds_at(self.segment.engine.stamp_now())

    def survey(self, most_sites: int) -> None:
        """Measures its resident memory, and adds to its history when that is due."""
        resident = self.measure_residence()
        if self.history.is_due() and not self._is_unwatched():
            self.history.add(self._age(), resident, self._packed_rows(SiteDetail.LIVE), most_sites)

    def set_paused(self, paused: bool) -> None:
        flags = self.segment.current_header().flags
        if not flags & layout.SEGMENT_OBEYS_PAUSE:
            raise SegmentError("its agent is too old to be paused; restart it")
        if flags & layout.SEGMENT_DETACHED and not flags & layout.SEGMENT_ATTACHABLE:
            raise SegmentError("it has detached, without __itt_enable_attach")
        self.segment.set_paused(paused)

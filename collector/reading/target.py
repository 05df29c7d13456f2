"""One observed process: takes its snapshots, and keeps its history."""

import contextlib
import functools
import time
from collections.abc import Sequence

from collector import layout
from collector.analysis.lost_sites import with_lost_sites
from collector.analysis.mapped_sites import with_resident_sites
from collector.base.room import cgroup_free_bytes
from collector.engine import Ledger, SiteDetail, SiteRows
from collector.layout import Table
from collector.model import LATEST_DATE, LostSite, Process, RecordPart, Scan, without_certainty
from collector.parts import Memory
from collector.reading import completeness, estimates, procfs
from collector.reading.generated_names import GeneratedNames
from collector.reading.history import FEWEST_SITES, History, narrowed
from collector.reading.identity import identity_of
from collector.reading.joining import SegmentView
from collector.reading.resident.meter import Meter
from collector.reading.span_records import read_spans
from collector.reading.suspicion import Suspicion
from collector.reading.tables import Locations, Tables, count_allocations, read_tables
from collector.ring import Segment, SegmentError
from collector.sites import Sites

_NO_ROWS = SiteRows.of(b"")
# A daemon looks at each process about once a second. After a longer silence, the time at which it
# finds one gone says nothing about when that ended.
_UNWATCHED_SECONDS = 3
_STALLED_SECONDS = 0.5  # the agent takes microseconds to record a mapping
# An idle process's sites are still read now and then, since a gap changes them without any call.
_IDLE_SURVEYS_PER_LOOK = 16
# A point gets no parts if the process has changed by more than this since they were last read.
_MOST_UNREAD_SHARE = 0.02
# A fall in resident memory this near to the end is taken for the shutdown.
_SHUTDOWN_SECONDS = 2


class Target:
    def __init__(self, id_: str, segment: Segment) -> None:
        self.id = id_
        self.segment = segment
        self.program, self.executable, self.takes_parents_name = identity_of(segment)
        self._started_at = min(segment.header.started_unix_ns / 1e9, LATEST_DATE)
        # The last look that succeeded. It is all that there is once a segment is damaged.
        self._last = SegmentView(segment, Tables(segment.header, {}, {}, {}, {}), {}, _NO_ROWS)
        self._table_damage: str | None = None
        self._locations = Locations()
        self._locations_seen = 1
        self.generated = GeneratedNames(segment, lambda: self.visible_pid)
        self.history = History()
        self.suspicion = Suspicion(segment.engine)
        self.meter = Meter(segment)
        # The latest scan that `itt-collector scan` has handed in, and what it charged to each site.
        self.scan: Scan | None = None
        self.lost_sites: Sequence[LostSite] = ()
        self._last_resident_bytes: int | None = None
        self._last_activity: object = None
        self._idle_surveys = 0
        # Its age in seconds when a daemon last saw it running. A daemon that was killed has left
        # only the time at which it last applied one of its events.
        silence = time.monotonic() - segment.header.progress / 1e9
        self.seen_at_age = max(0, self._age() - max(0, silence)) if segment.header.progress else 0.0

    def damage(self) -> str | None:
        """What is wrong with the segment, if it can no longer be read."""
        return self._table_damage or self.segment.engine.reader.damage()

    def has_new_locations(self) -> bool:
        seen = self._locations_seen
        self._locations_seen = self.segment.record_count(Table.LOCATIONS)
        return self._locations_seen > seen

    def _held(self, detail: SiteDetail) -> tuple[SiteRows, bytes]:
        """What the sites hold, where that is needed, and all of a sampled process's sites."""
        reader, is_sampled = self.segment.engine.reader, self.segment.header.sample_bytes
        if is_sampled and detail == SiteDetail.ALL:
            sampled = reader.sampled_sites()
            return estimates.rows_in(sampled) if sampled else _NO_ROWS, sampled
        is_needed = is_sampled or detail == SiteDetail.LIVE
        return SiteRows.of(reader.site_rows()) if is_needed else _NO_ROWS, b""

    def _read(self, detail: SiteDetail) -> SegmentView:
        segment, with_stacks = self.segment, detail != SiteDetail.NONE
        try:
            # Each table is read before those that it refers to, which only grow.
            rows, sampled_sites = self._held(detail)
            span_records = segment.table_bytes(Table.SPANS)
            site_records = segment.table_bytes(Table.SITES) if with_stacks else b""
            frames = segment.table_bytes(Table.FRAMES) if with_stacks else b""
            tables = read_tables(segment)
            modules = tuple(tables.modules.values())
            locations = self.generated.named(self._locations.read(segment, tables), modules)
            spans = read_spans(segment, locations, modules, span_records)
        except (SegmentError, ValueError) as error:
            self._table_damage = str(error)
            spans = {id_: span._replace(location=None) for id_, span in self._last.spans.items()}
            return self._last._replace(spans=spans)
        if segment.header.sample_bytes and estimates.exceeds(rows, tables.heaps):
            rows = SiteRows.of(estimates.packed_within(rows, tables.heaps))
        self._last = SegmentView(segment, tables, spans, rows)
        return SegmentView(
            segment, tables, spans, rows, locations, site_records, frames, sampled_sites
        )

    @functools.cached_property
    def visible_pid(self) -> int | None:
        return procfs.visible_pid(self.segment)

    def measure_resident_bytes(self) -> int | None:
        size = procfs.resident_bytes(self.visible_pid) if self.visible_pid else None
        # Check that it lives only after the reading, since its PID may have gone to another
        # process.
        if not size or not self.segment.is_alive():
            return None
        self._last_resident_bytes = size
        return size

    def read_parts(self, state: object = None) -> None:
        """Finds out what its resident memory consists of, unless `state` is as it was last time."""

        def has_every_event() -> bool:
            ledger = self.segment.engine.ledger(SiteDetail.NONE)
            return not (ledger.has_gap or ledger.refused_blocks)

        if self.visible_pid:
            self.meter.refresh(self.visible_pid, state, has_every_event, self._age())

    def memory_of_size(self, resident: int | None) -> Memory | None:
        return self.meter.latest.fitted_to(resident) if self.meter.latest and resident else None

    def _final_memory(self) -> tuple[int | None, Memory | None]:
        """An ended process's resident bytes and their parts, from before it began to shut down."""
        end = self._ended_at() - self._started_at
        if earlier := self.meter.before_fall(since=end - _SHUTDOWN_SECONDS):
            return sum(earlier.resident.parts), earlier
        resident = max(self.meter.latest_bytes, self._last_resident_bytes or 0) or None
        return resident, self.memory_of_size(resident)

    def _ended_at(self) -> float:
        exit_stamp = self._last.tables.header.exit_stamp
        exited_at = self._started_at + self.segment.seconds_at(exit_stamp)
        return min(exited_at, time.time()) if exit_stamp else time.time()

    def _with_unseen_end(self, process: Process) -> Process:
        """Marks an ended process for which only the time of its last sign of life is known."""
        last_event = self.segment.seconds_at(self.segment.engine.reader.newest_stamp())
        age = max(self.seen_at_age, last_event)
        if process.exited is not False or process.seconds - age < _UNWATCHED_SECONDS:
            return process
        return process._replace(last_seen_at=self._started_at + age, seconds=age)

    def _without_outdated_memory(self, process: Process) -> Process:
        """A process that ended between two daemons has the reading that the first one saved.

        If the process ran on for long after that, the reading says nothing about its end.
        """
        if self._last_resident_bytes or process.seconds - self.seen_at_age < _UNWATCHED_SECONDS:
            return process
        return process._replace(memory=None, last_resident_bytes=None)

    def _ledger(self, detail: SiteDetail, running: bool) -> Ledger:
        engine = self.segment.engine
        engine.reader.drain()
        if detail != SiteDetail.ALL:
            return engine.ledger(detail)
        with contextlib.suppress(SegmentError):
            header = self.segment.current_header()
            if header.exit_stamp and not running:
                return engine.ledger(
                    detail, header.exit_stamp, header.exit_cpu % 2**16, is_last=True
                )
        return engine.ledger(detail, engine.stamp_now(), is_last=not running)

    def _is_unwatched(self) -> bool:
        """Whether its events no longer reach us, so that any block may have been freed."""
        return (
            bool(self.damage()) or completeness.collection(self._last.tables.header) == "detached"
        )

    def snapshot(self, detail: SiteDetail, *, running: bool = True) -> Process:
        if not running:
            self.generated.note_end()
        if detail == SiteDetail.ALL and running and self.meter.is_quick:
            self.read_parts()
        ledger = self._ledger(detail, running)
        view = self._read(detail)
        process = self._process(ledger, view, running=running)
        if not running:
            process = self._without_outdated_memory(self._with_unseen_end(process))
        if detail == SiteDetail.LIVE:
            process = process._replace(sites=view.live_sites())
        elif detail == SiteDetail.ALL:
            notices = tuple(view.notices(ledger))
            process = process._replace(sites=view.all_sites(ledger), notices=notices)
            process = with_resident_sites(process)
        process = self._with_stalled_mappings(with_lost_sites(process, self.lost_sites))
        process = without_certainty(process) if self._is_unwatched() else process
        return self._with_findings(process, detail)

    def _with_stalled_mappings(self, process: Process) -> Process:
        """If the agent has stopped following the mappings, any of them may be gone."""
        waiting_stamp = self._last.tables.header.ranges_waiting_stamp
        seconds = process.seconds - self.segment.seconds_at(waiting_stamp)
        # The age of a process that was killed is known only roughly.
        patience = _STALLED_SECONDS if process.exited is not False else _UNWATCHED_SECONDS
        if not waiting_stamp or seconds < patience or process.mapping_domain is None:
            return process
        process = process._replace(overflows=process.overflows | {"stalled_ranges": 1})
        return without_certainty(process, process.mapping_domain)

    def needs_judging(self) -> bool:
        """Whether its suspects should be judged although nobody has asked for them."""
        points, sample_bytes = self.history.points, self.segment.header.sample_bytes
        return bool(points) and self.suspicion.may_be_outdated(points[-1], sample_bytes)

    def _with_findings(self, process: Process, detail: SiteDetail) -> Process:
        """Adds the leak suspects. Only a full snapshot waits for them to be judged anew."""
        if detail == SiteDetail.ALL:
            self.suspicion.judge(process)
        findings = self.suspicion.trusted(process)
        process = process._replace(findings=findings)
        if not process.running:
            # An ended process keeps the history of only its largest sites and its suspects.
            kept = narrowed(process.history, FEWEST_SITES, {found.slot for found in findings})
            return process._replace(history=tuple(kept))
        if findings and detail == SiteDetail.ALL and self.visible_pid:
            return process._replace(cgroup_free_bytes=cgroup_free_bytes(self.visible_pid))
        return process

    def _process(self, ledger: Ledger, view: SegmentView, *, running: bool) -> Process:
        """A snapshot without sites and notices."""
        tables, points = view.tables, self.history.points
        header, is_damaged = tables.header, bool(self.damage())
        has_exited = header.exit_stamp and not running
        resident = self.measure_resident_bytes() if running else None
        final, memory = (None, self.memory_of_size(resident)) if running else self._final_memory()
        return Process(
            id=self.id,
            pid=self.segment.header.pid,
            parent_pid=self.segment.header.parent_pid,
            program=self.program,
            executable=self.executable,
            user_id=self.segment.owner,
            started_at=self._started_at,
            attached_at=self._started_at if header.flags & layout.SEGMENT_ATTACHED else None,
            python=completeness.python_coverage(header),
            ended_at=None if running else self._ended_at(),
            sample_bytes=self.segment.header.sample_bytes,
            incomplete_reasons=completeness.incomplete_reasons(header, ledger, is_damaged),
            events=ledger.events,
            lost_events=ledger.lost_events,
            resident_bytes=resident,
            memory=memory,
            heaps=view.heaps(ledger),
            sites=Sites(),
            counters=tuple(tables.counters.values()),
            modules=tuple(tables.modules.values()),
            module_loads={s.name.lower(): header.module_loads[s] for s in layout.Source},
            notices=(),
            overflows=completeness.overflows(header, ledger),
            frames=view.frames,
            locations=view.locations,
            has_partial_history=completeness.has_partial_history(header, ledger),
            exited=None if running or self._is_unwatched() else bool(header.exit_stamp),
            last_resident_bytes=final,
            visible_pid=self.visible_pid if running else None,
            records=tuple(map(view.record, ledger.records)),
            records_made=tuple(header.records),
            threads=tables.threads,
            collection=completeness.collection(header),
            runtime_flags=self.generated.runtime_flags,
            scan=self.scan,
            was_paused=bool(header.was_paused),
            spans=tuple(view.spans.values()),
            span_anomalies=tuple(header.span_anomalies),
            histograms=tables.histograms,
            history=tuple(points),
            seconds=self.segment.seconds_at(header.exit_stamp) if has_exited else self._age(),
        )

    def live_after(self, seconds: float) -> list[RecordPart]:
        """The live blocks that were allocated later than this after the process's start."""
        engine = self.segment.engine
        stamp = self.segment.header.started_stamp + round(seconds * engine.ticks_per_second)
        parts = engine.live_after(stamp)
        return self._read(SiteDetail.LIVE).parts(parts)

    def _packed_rows(self) -> bytes:
        try:
            packed = self.segment.engine.reader.site_rows()
            rows, is_sampled = SiteRows.of(packed), self.segment.header.sample_bytes
            # Tallies only grow, so they need reading again only if the last ones are exceeded.
            if is_sampled and estimates.exceeds(rows, self._last.tables.heaps):
                self._read(SiteDetail.NONE)
                return estimates.packed_within(rows, self._last.tables.heaps)
            return packed
        except ValueError:  # the segment was truncated, which the next read of its tables reports
            return b""

    def _unverified_by_heap(self) -> dict[int, int] | None:
        """None if the sites' rows have it all. They lack what a killed daemon had counted."""
        if self.segment.header.sample_bytes:
            return None
        heaps = self.segment.engine.ledger(SiteDetail.NONE).heaps
        return {id_: heap.figures.unverified_bytes for id_, heap in heaps.items()}

    def _allocations(self) -> int | None:
        try:
            return count_allocations(self.segment)
        except (SegmentError, ValueError):  # the next read of its tables reports the damage
            return None

    def _activity(self) -> object:
        """A value that changes whenever the process calls an allocator, or its events are read."""
        try:
            tallies = tuple(map(self.segment.table_bytes, (Table.CELLS, Table.HEAPS)))
        except (SegmentError, ValueError):
            return object()
        return hash(tallies), self.segment.engine.reader.newest_stamp()

    def _age(self) -> float:
        return self.segment.seconds_at(self.segment.engine.stamp_now())

    def survey(
        self, resident: int | None, program_bytes: int, most_sites: int, processes: int
    ) -> bool:
        """Reads the parts of its memory, and adds a point to the history, if those are due.

        `resident` has just been measured. `program_bytes` is the sum of that over its program,
        where a change can alter how many of its own pages are shared. The daemon follows
        `processes` processes. Returns whether there is a new point with parts.
        """
        # A perf map may be gone by the time that symbols are next looked up.
        if self.generated.has_unread_locations():
            self._read(SiteDetail.NONE)
        self.generated.search_perf_map()
        if resident or self.segment.is_alive():
            self.seen_at_age = self._age()
        if not self.history.is_due():
            return False
        activity = self._activity()
        if resident and self.meter.is_due(processes, resident):
            earlier = self.meter.latest
            self.read_parts((activity, resident, program_bytes))
            if self.meter.latest and self.meter.latest is not earlier:
                resident = self._last_resident_bytes = self.meter.latest_bytes
        if self._is_unwatched():
            return False
        self._add_point(resident, most_sites, activity)
        memory = self.memory_of_size(resident)
        if not (memory and resident):
            return False
        if abs(resident - self.meter.latest_bytes) > _MOST_UNREAD_SHARE * resident:
            return False
        self.history.note_parts(memory.resident)
        return True

    def _add_point(self, resident: int | None, most_sites: int, activity: object) -> None:
        self._idle_surveys = self._idle_surveys + 1 if activity == self._last_activity else 0
        self._last_activity = activity
        # A tally can be seen before its event or sample, so one more full look follows a change.
        if self._idle_surveys % _IDLE_SURVEYS_PER_LOOK > 1:
            self.history.repeat(self._age(), resident)
        else:
            self.segment.engine.reader.tidy()
            age, rows = self._age(), self._packed_rows()
            allocations, unverified = self._allocations(), self._unverified_by_heap()
            self.history.add(age, resident, rows, most_sites, allocations, unverified)

    def set_paused(self, paused: bool) -> None:
        flags = self.segment.current_header().flags
        if flags & layout.SEGMENT_DETACHED and not flags & layout.SEGMENT_MAY_UNDO_DETACH:
            raise SegmentError("it has detached, without __itt_enable_attach")
        self.segment.set_paused(paused)

    def close(self) -> None:
        self.generated.close()
        self.segment.close()

"""One observed process: joins what the engine folded with its segment's tables."""

import contextlib
import os
import time
from ctypes import sizeof
from pathlib import Path

from collector import layout
from collector.engine import NOTHING_FOLDED, Folded, SiteDetail
from collector.layout import Event, Table
from collector.model import ANOMALY_KINDS, LATEST_DATE, OTHER, Heap, Notice, Process, Site
from collector.ring import Segment, SegmentError, unpack
from collector.tables import CallTree, Tables, counter_value, read_locations, read_tables

_NO_TREE = CallTree(b"", b"", ())
_COUNTER_EVENTS = (Event.COUNTER_CREATE, Event.COUNTER_SET, Event.COUNTER_DESTROY)
_MODULE_EVENTS = (Event.MODULE_LOAD, Event.MODULE_UNLOAD)
# Lanes and rings that are refused cost events, which are counted as lost.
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
        self._pid_is_ours: bool | None = None

    def damage(self) -> str | None:
        return self._table_damage or self.segment.engine.reader.damage()

    def has_new_locations(self) -> bool:
        with contextlib.suppress(SegmentError):
            count = self.segment.current_header().tables[Table.LOCATIONS].count
            seen, self._locations_seen = self._locations_seen, count
            return bool(count != seen)
        return False

    def _read_tables(self, with_stacks: bool) -> CallTree:
        try:
            self._tables = read_tables(self.segment)
            return CallTree(
                self.segment.table_bytes(Table.SITES) if with_stacks else b"",
                self.segment.table_bytes(Table.FRAMES) if with_stacks else b"",
                read_locations(self.segment, self._tables),
            )
        except SegmentError as error:
            self._table_damage = str(error)
            return _NO_TREE

    def _resident_bytes(self) -> int | None:
        folder = Path(f"/proc/{self.segment.header.pid}")
        try:
            if self._pid_is_ours is None:
                # From another PID namespace, the number names a process without this mapping.
                mapping = f" {self.segment.inode} ".encode()
                with (folder / "maps").open("rb") as maps:
                    name = self.id.encode()
                    self._pid_is_ours = any(mapping in line and name in line for line in maps)
            pages = int((folder / "statm").read_text().split()[1]) if self._pid_is_ours else 0
        except OSError:
            return None
        return pages * os.sysconf("SC_PAGESIZE") or None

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
        if folded.has_gap and tally:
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

    def _sites(self, folded: Folded, tree: CallTree) -> tuple[Site, ...]:
        sites = []
        for site in folded.sites:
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
            flags & layout.SEGMENT_SHIM_BYPASSED or (flags & layout.SEGMENT_SHIM and duplicates)
        )

    def _incomplete_reasons(self, folded: Folded) -> tuple[str, ...]:
        reasons = {
            "events_lost": folded.lost_events,
            "daemon_restarted": folded.resumed,
            "block_limit": folded.refused_blocks,
            "shim_bypassed": self._shim_is_bypassed(folded),
            "segment_damaged": self.damage(),
        }
        return tuple(reason for reason, applies in reasons.items() if applies)

    def snapshot(self, detail: SiteDetail, *, running: bool = True) -> Process:
        self.segment.engine.reader.drain()
        folded = self.segment.engine.folded(detail)
        # Afterwards, so that the tables hold every record that a folded event refers to.
        tree = self._read_tables(with_stacks=detail != SiteDetail.NONE)
        tables = self._tables
        refusals = {t.name.lower(): tables.header.tables[t].refused for t in _LIMITED_TABLES}
        notices = unpack(folded.notices, layout.EventRecord) if detail == SiteDetail.ALL else []
        return Process(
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
            resident_bytes=self._resident_bytes() if running else None,
            heaps=tuple(
                self._heap(id_, folded, tree) for id_ in sorted(tables.heaps | folded.heaps)
            ),
            sites=self._sites(folded, tree),
            counters=tuple(tables.counters.values()),
            modules=tuple(tables.modules.values()),
            module_loads={s.name.lower(): tables.header.module_loads[s] for s in layout.Source},
            notices=tuple(filter(None, map(self._notice, notices))),
            overflows={table: count for table, count in refusals.items() if count},
            frames=tree.frames,
            locations=tree.locations,
        )

"""The JSON report. It is made in pieces, since a large one runs to hundreds of megabytes."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from collector.analysis.call_tree import CallTree
from collector.analysis.spans import occurrences, span_anomalies, unfinished
from collector.analysis.stacks import Stacks
from collector.analysis.trends import Trends
from collector.arrays import Array, np
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import (
    LATEST_DATE,
    RECORD_KINDS,
    SPAN_BOUNDS,
    Counter,
    Heap,
    Histogram,
    Module,
    Point,
    Process,
    Record,
    RecordPart,
    Report,
    Scan,
    Span,
)
from collector.sites import ANOMALY_KINDS, LIFETIME_BOUNDS, SIZE_BOUNDS, Figures, Site
from collector.views.chunks import in_chunks
from collector.views.frames import as_json
from collector.views.memory_fields import memory_fields, memory_fields_by_slot
from collector.views.memprof_fields import memprof_fields
from collector.views.runtime_hints import runtime_hints
from collector.views.text.suspects import fields as suspect_fields

FORMAT = 1

Object = dict[str, object]

# The encoder writes only ASCII, so that a target's text cannot act on a terminal.
dump = json.JSONEncoder(allow_nan=False).encode


def with_open_list(fields: Object, key: str) -> bytes:
    """An object's text, ending in a list named `key` that is left open. "]}" closes both."""
    return f'{dump(fields)[:-1]}, "{key}": ['.encode()


def _date(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _moment(process: Process, seconds: float | None) -> str | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(min(process.started_at + seconds, LATEST_DATE), UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _hex(number: int | None) -> str | None:
    return None if number is None else hex(number)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _anomalies(counts: Iterable[int], process: Process) -> Object:
    """The counts by kind. They are null for a sampled process, which does not see most blocks."""
    return dict.fromkeys(ANOMALY_KINDS) | dict(
        zip(ANOMALY_KINDS, () if process.sample_bytes else counts, strict=False)
    )


def _figures(figures: Figures, process: Process, domain: str) -> Object:
    fields: Object = figures._asdict()
    fields["anomalies"] = _anomalies(figures.anomalies, process)
    fields["size_histogram"] = fields.pop("sizes")
    fields["lifetime_histogram"] = fields.pop("lifetimes")
    if process.has_partial_history:
        fields |= dict.fromkeys(("size_histogram", "lifetime_histogram", "temporary_allocations"))
    fields["estimated"] = process.is_estimated(domain)
    return fields


def _heap(heap: Heap, process: Process) -> Object:
    failures = {"failed_allocations": heap.failed_allocations}
    return {"domain": heap.domain, **_figures(heap.figures, process, heap.domain), **failures}


def _age(birth_ms: int | None, process: Process) -> float | None:
    return None if birth_ms is None else round(max(0, process.seconds - birth_ms / 1000), 3)


def site_fields(site: Site, process: Process) -> Object:
    return {
        "domain": site.domain,
        "task": site.task,
        **_figures(site.figures, process, site.domain),
        "peak_bytes": None if process.has_partial_history else site.figures.peak_bytes,
        "truncated": site.truncated,
        "mean_age_seconds": _age(site.mean_birth_ms, process),
        "oldest_age_seconds": _age(site.first_birth_ms, process),
        "lost_blocks": site.lost_blocks,
        "lost_bytes": site.lost_bytes,
        "indirectly_lost_bytes": site.indirectly_lost_bytes,
        "resident_bytes": site.resident_bytes,
        "memprof": memprof_fields(site, process),
    }


def _counter(counter: Counter) -> Object:
    fields = counter._asdict() | {"value": _finite(counter.value), "context": dict(counter.context)}
    del fields["id"]
    return fields


def _span(span: Span, process: Process) -> Object:
    return {
        "kind": span.kind,
        "domain": span.domain,
        "name": span.name,
        "count": occurrences(span),
        "seconds": span.nanoseconds / 1e9,
        "longest_seconds": span.longest_nanoseconds / 1e9 if span.ended else None,
        "duration_histogram": span.durations,
        "open": span.open if process.running else 0,
        "unfinished": unfinished(span, process),
        "untimed": span.untimed,
    }


def _histogram(histogram: Histogram) -> Object:
    bins = [{key: _finite(value) for key, value in b._asdict().items()} for b in histogram.bins]
    return histogram._asdict() | {"bins": bins}


def _module(module: Module, process: Process) -> Object:
    return {
        "path": module.path,
        "start": _hex(module.start),
        "end": _hex(module.end),
        "build_id": module.build_id,
        "source": module.source,
        "loaded": module.loaded,
        "loads": module.loads,
        "loaded_at": _moment(process, module.loaded_seconds),
        "unloaded_at": _moment(process, module.unloaded_seconds),
    }


def _record(record: Record, process: Process, stacks: Stacks) -> Object:
    """A record's fields, without its sites."""
    return {
        "kind": record.kind,
        "taken_at": _moment(process, record.seconds),
        "baseline_at": _moment(process, record.baseline_seconds),
        "complete": record.complete,
        "estimated": bool(process.sample_bytes),
        "blocks": sum(part.blocks for part in record.parts),
        "bytes": sum(part.bytes for part in record.parts),
        "heaps": [
            {"domain": d, "blocks": b, "bytes": size} for d, (b, size) in record.by_domain().items()
        ],
        "frames": as_json(stacks.frames(record.stack)),
    }


def _anomaly_examples(process: Process, stacks: Stacks) -> list[Object]:
    return [
        {"domain": heap.domain, "kind": kind, "frames": as_json(stacks.frames(stack))}
        for heap in process.heaps
        for kind, stack in zip(ANOMALY_KINDS, heap.anomaly_stacks, strict=False)
        if stack
    ]


def _point(point: Point, process: Process) -> Object:
    def by_domain(sizes: tuple[int, ...]) -> Object:
        return {heap.domain: sum(sizes[heap.id :][:1]) for heap in process.heaps}

    return {
        "seconds": round(point.seconds, 3),
        "resident_bytes": point.resident_bytes,
        "parts": point.resident and point.resident.parts._asdict(),
        "live_bytes": by_domain(point.live_bytes),
        "unverified_bytes": by_domain(point.unverified_bytes),
    }


def _scan(scan: Scan) -> Object:
    return scan._asdict() | {
        "taken_at": _date(scan.taken_at),
        "paused_seconds": round(scan.paused_seconds, 6),
        "sizes": [{"size": s.size, "blocks": s.blocks, "type": s.type} for s in scan.sizes],
    }


def process_fields(process: Process, stacks: Stacks, trends: Trends) -> Object:
    """A process's fields, without its records and sites."""
    growth = trends.heap_growth()
    anomalies = [
        sum(heap.figures.anomalies[i] for heap in process.heaps) for i in range(len(ANOMALY_KINDS))
    ]
    return {
        "id": process.id,
        "pid": process.pid,
        "parent_pid": process.parent_pid,
        "program": process.program,
        "user_id": process.user_id,
        "started_at": _date(process.started_at),
        "attached_at": _date(process.attached_at),
        "ended_at": _date(process.last_seen_at or process.ended_at),
        "last_seen_at": _date(process.last_seen_at),
        "running": process.running,
        "exited": process.exited,
        "collection": process.collection,
        "was_paused": process.was_paused,
        "sample_bytes": process.sample_bytes,
        "python": process.python,
        "runtime_hints": list(runtime_hints([process])),
        "complete": process.complete,
        "incomplete_reasons": process.incomplete_reasons,
        "lost_events": process.lost_events,
        "overflows": process.overflows,
        "omitted_sites": process.omitted_sites and process.omitted_sites._asdict(),
        "resident_bytes": process.resident_bytes,
        "untracked_bytes": process.untracked_bytes,
        "last_resident_bytes": process.last_resident_bytes,
        "memory": memory_fields([process], trends.since),
        "heaps": [
            _heap(heap, process) | {"growth_bytes": growth[heap.domain]} for heap in process.heaps
        ],
        "scan": process.scan and _scan(process.scan),
        "growth_since": _moment(process, trends.baseline_seconds),
        "smallest_visible_leak_bytes": trends.smallest_visible_leak(),
        "history": [_point(point, process) for point in process.history],
        "counters": list(map(_counter, process.counters)),
        "modules": [_module(module, process) for module in process.modules],
        "recent_events": [n._asdict() | {"value": _finite(n.value)} for n in process.notices],
        "spans": [_span(span, process) for span in process.spans if span.is_used],
        "span_anomalies": span_anomalies(process),
        "histograms": list(map(_histogram, process.histograms)),
        "records_made": dict.fromkeys(RECORD_KINDS, 0)
        | dict(zip(RECORD_KINDS, process.records_made, strict=False)),
        "threads": [thread._asdict() for thread in process.threads],
        "anomalies": _anomalies(anomalies, process),
        "anomaly_examples": _anomaly_examples(process, stacks),
    }


def frame_lists(tree: CallTree, stacks: Array) -> Iterator[bytes]:
    """The JSON text of each stack's frames, without the brackets of the list."""

    def spell(location_id: int) -> bytes:
        frames = as_json(tree.stacks.frames_at(location_id))
        return "".join(f", {dump(frame)}" for frame in frames).encode()

    batches = tree.spelt(tree.from_the_program(stacks), spell)
    return (text[2:] for text in itertools.chain.from_iterable(batches))


def with_frames(objects: Iterable[Object], frames: Iterable[bytes]) -> Iterator[bytes]:
    """The items of a list of objects, each with a last field `frames`."""
    for index, (fields, text) in enumerate(zip(objects, frames, strict=True)):
        yield b"%b\n%b%b]}" % (b"," * bool(index), with_open_list(fields, "frames"), text)


def _record_part(part: RecordPart) -> Object:
    # The amounts have both names, so that code which reads a process's sites reads these too.
    amounts = {"blocks": part.blocks, "bytes": part.bytes}
    live = {f"live_{unit}": amount for unit, amount in amounts.items()}
    return {"domain": part.domain, "task": part.task, **amounts, **live}


def _site_pieces(process: Process, tree: CallTree, trends: Trends) -> Iterator[bytes]:
    sites, growth = process.sites, trends.growth()
    suspects = {s.row: suspect_fields(rank, s) for rank, s in enumerate(trends.suspects(), 1)}
    rows = np.lexsort((~sites.column("allocated_bytes"), ~sites.column("live_bytes")))
    of_memory = memory_fields_by_slot(process)
    objects = (
        site_fields(site, process)
        | {"growth_bytes": growth.at(row), "suspect": suspects.get(row)}
        | of_memory.get(site.slot, {})
        for row, site in zip(rows, sites.rows(rows), strict=True)
    )
    return with_frames(objects, frame_lists(tree, sites.stored("stack")[rows]))


def _process_pieces(process: Process, since: Since) -> Iterator[bytes]:
    tree, trends = CallTree(process), Trends(process, since)
    yield with_open_list(process_fields(process, tree.stacks, trends), "records")
    for number, record in enumerate(process.records):
        yield b"," * bool(number) + with_open_list(_record(record, process, tree.stacks), "sites")
        stacks = np.array([part.stack for part in record.parts], np.uint64)
        yield from with_frames(map(_record_part, record.parts), frame_lists(tree, stacks))
        yield b"]}"
    yield b'], "sites": ['
    yield from _site_pieces(process, tree, trends)
    yield b"]}"


def _pieces(report: Report, since: Since) -> Iterator[bytes]:
    opening: Object = {
        "format": FORMAT,
        "taken_at": _date(report.taken_at),
        "size_bounds": SIZE_BOUNDS,
        "lifetime_bounds": LIFETIME_BOUNDS,
        "span_bounds": SPAN_BOUNDS,
        "omitted_processes": report.omitted_processes,
        "hidden_processes": report.hidden_processes,
        "unobserved_processes": sum(report.unobserved_processes),
    }
    yield with_open_list(opening, "processes")
    for index, process in enumerate(report.processes):
        yield b",\n" if index else b"\n"
        yield from _process_pieces(process, since)
    yield b"]}\n"


def render(report: Report, since: Since = AFTER_WARM_UP) -> Iterator[bytes]:
    return in_chunks(_pieces(report, since))

"""The JSON report. It is made in pieces, since a large one runs to hundreds of megabytes."""

import functools
import json
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from collector.model import (
    ANOMALY_KINDS,
    LIFETIME_BOUNDS,
    SIZE_BOUNDS,
    Counter,
    Figures,
    Heap,
    Module,
    Process,
    Report,
    Site,
)
from collector.stacks import Frame, Stacks

FORMAT = 1
_CHUNK_BYTES = 1 << 18

# LLVM's PortableMemInfoBlock.
_MEMPROF_FIELDS = (
    "AllocCount", "TotalAccessCount", "MinAccessCount", "MaxAccessCount", "TotalSize", "MinSize",
    "MaxSize", "AllocTimestamp", "DeallocTimestamp", "TotalLifetime", "MinLifetime", "MaxLifetime",
    "AllocCpuId", "DeallocCpuId", "NumMigratedCpu", "NumLifetimeOverlaps", "NumSameAllocCpu",
    "NumSameDeallocCpu", "DataTypeId",
)  # fmt: skip

Object = dict[str, object]

# ASCII only, so that a target's text cannot act on a terminal.
_dump = json.JSONEncoder(allow_nan=False).encode


def _with_open_list(fields: Object, key: str) -> str:
    """The object's text up to the first item of a last field, `key`. "]}" closes it."""
    return f'{_dump(fields)[:-1]}, "{key}": ['


def _date(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _hex(number: int | None) -> str | None:
    return None if number is None else hex(number)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _frame(frame: Frame) -> Object:
    return frame._asdict() | {"offset": _hex(frame.offset)}


def _anomalies(counts: Iterable[int], process: Process) -> Object:
    """Sampling does not see the blocks that an anomaly is about."""
    return dict.fromkeys(ANOMALY_KINDS) | dict(
        zip(ANOMALY_KINDS, () if process.sample_bytes else counts, strict=False)
    )


def _figures(figures: Figures, process: Process) -> Object:
    fields: Object = figures._asdict()
    fields["anomalies"] = _anomalies(figures.anomalies, process)
    fields["size_histogram"] = fields.pop("sizes")
    fields["lifetime_histogram"] = fields.pop("lifetimes")
    if process.has_partial_history:
        fields |= dict.fromkeys(("size_histogram", "lifetime_histogram", "temporary_allocations"))
    fields["estimated"] = bool(process.sample_bytes)
    return fields


def _heap(heap: Heap, process: Process) -> Object:
    failures = {"failed_allocations": heap.failed_allocations}
    return {"domain": heap.domain, **_figures(heap.figures, process), **failures}


def _site(site: Site, process: Process) -> Object:
    measured = {"AllocCount": site.figures.allocations, "TotalSize": site.figures.allocated_bytes}
    return {
        "domain": site.domain,
        "task": None,
        **_figures(site.figures, process),
        "peak_bytes": None if process.has_partial_history else site.figures.peak_bytes,
        "truncated": site.truncated,
        "memprof": dict.fromkeys(_MEMPROF_FIELDS) | measured,
    }


def _counter(counter: Counter) -> Object:
    return counter._asdict() | {"value": _finite(counter.value)}


def _module(module: Module) -> Object:
    return {
        "path": module.path,
        "start": _hex(module.start),
        "end": _hex(module.end),
        "build_id": module.build_id,
        "source": module.source,
        "loaded": module.loaded,
        "loads": module.loads,
    }


def _anomaly_examples(process: Process, stacks: Stacks) -> list[Object]:
    return [
        {"domain": heap.domain, "kind": kind, "frames": list(map(_frame, stacks.frames(stack)))}
        for heap in process.heaps
        for kind, stack in zip(ANOMALY_KINDS, heap.anomaly_stacks, strict=False)
        if stack
    ]


def _process(process: Process, stacks: Stacks) -> Object:
    anomalies = [
        sum(heap.figures.anomalies[i] for heap in process.heaps) for i in range(len(ANOMALY_KINDS))
    ]
    return {
        "id": process.id,
        "pid": process.pid,
        "parent_pid": process.parent_pid,
        "program": process.program,
        "started_at": _date(process.started_at),
        "ended_at": _date(process.ended_at),
        "running": process.running,
        "exited": process.exited,
        "sample_bytes": process.sample_bytes,
        "complete": process.complete,
        "incomplete_reasons": process.incomplete_reasons,
        "lost_events": process.lost_events,
        "overflows": process.overflows,
        "resident_bytes": process.resident_bytes,
        "untracked_bytes": process.untracked_bytes,
        "last_resident_bytes": process.last_resident_bytes,
        "heaps": [_heap(heap, process) for heap in process.heaps],
        "counters": list(map(_counter, process.counters)),
        "modules": list(map(_module, process.modules)),
        "recent_events": [n._asdict() | {"value": _finite(n.value)} for n in process.notices],
        "spans": [],
        "records": [],
        "anomalies": _anomalies(anomalies, process),
        "anomaly_examples": _anomaly_examples(process, stacks),
    }


def _process_pieces(process: Process) -> Iterator[str]:
    stacks = Stacks(process)

    @functools.cache
    def frames_at(location_id: int) -> str:
        return ", ".join(_dump(_frame(frame)) for frame in stacks.frames_at(location_id))

    def rank(site: Site) -> tuple[int, int]:
        return site.figures.live_bytes, site.figures.allocated_bytes

    yield _with_open_list(_process(process, stacks), "sites")
    for index, site in enumerate(sorted(process.sites, key=rank, reverse=True)):
        frames = ", ".join(map(frames_at, stacks.program_location_ids(site.stack)))
        opening = _with_open_list(_site(site, process), "frames")
        yield f"{',' if index else ''}\n{opening}{frames}]}}"
    yield "]}"


def _pieces(report: Report) -> Iterator[str]:
    opening: Object = {
        "format": FORMAT,
        "taken_at": _date(report.taken_at),
        "size_bounds": SIZE_BOUNDS,
        "lifetime_bounds": LIFETIME_BOUNDS,
        "omitted_processes": report.omitted_processes,
    }
    yield _with_open_list(opening, "processes")
    for index, process in enumerate(report.processes):
        yield ",\n" if index else "\n"
        yield from _process_pieces(process)
    yield "]}\n"


def render(report: Report) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in _pieces(report):
        chunk += piece.encode()
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)

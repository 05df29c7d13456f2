"""The data that the dashboard's script is given. It is not a public format."""

import itertools
import posixpath
from collections.abc import Mapping, Sequence

from collector.analysis.grouping import largest
from collector.analysis.scopes import Scope, built_in_heaps, growth_in_use, scopes_of
from collector.analysis.selection import hidden_note
from collector.analysis.stacks import Frame, Stacks, mark_of
from collector.analysis.suspects import has_suspect
from collector.analysis.trends import Growth, Suspect, Trends, held_at
from collector.analysis.whole_program import (
    WholeProgram,
    odd_workers,
    smallest_visible_leak,
    total_growth,
    totals,
    with_workers,
)
from collector.arrays import Array, np
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import SPAN_BOUNDS, Process, Report
from collector.sites import LIFETIME_BOUNDS, SIZE_BOUNDS, Sites, narrowed
from collector.views import json_report
from collector.views.caveats import caveats
from collector.views.function_names import instance_names, plain_name
from collector.views.json_report import Object
from collector.views.memory_fields import memory_fields_by_slot
from collector.views.page import memory
from collector.views.text.suspects import sentences
from collector.views.unobserved import unobserved_notes

_SITE_COLUMNS = (
    *("stack", "domain", "task", "live_blocks", "live_bytes", "unverified_bytes", "peak_bytes"),
    *("allocations", "allocated_bytes", "mean_birth_ms", "first_birth_ms", "lost_bytes"),
    "resident_bytes",
)


class Parts(dict[str, object]):
    """An object that is sent one value at a time. A value may be bytes, which go as base64."""


def _scope(scope: Scope, process: Process, growth: Mapping[str, int | None]) -> Object:
    """The growth and the peak of mappings are those of address space, so a sum leaves them out."""
    heaps = [heap for heap in scope.heaps if not heap.has_mappings] or scope.heaps
    gains = [growth[heap.domain] for heap in heaps]
    highest = max(heaps, key=lambda heap: heap.figures.peak_bytes)
    mapped = sum(heap.figures.live_bytes for heap in scope.heaps if heap.has_mappings)
    has_blocks = any(heap in built_in_heaps(process) and not heap.has_mappings for heap in heaps)
    untouched = process.memory.untouched_bytes if process.memory and has_blocks else 0
    return {
        "name": scope.name,
        "domains": [heap.domain for heap in scope.heaps],
        "counted_domains": [heap.domain for heap in heaps],
        "estimated": scope.is_estimated,
        "sample_bytes": process.sample_bytes * scope.is_estimated,
        "live_bytes": scope.live_bytes,
        "mapped_bytes": mapped,
        "untouched_bytes": min(untouched, sum(heap.figures.live_bytes for heap in heaps)),
        "leaves_out_untouched": bool(scope.untouched_bytes),
        "growth_bytes": None if None in gains else sum(filter(None, gains)),
        "peak_bytes": highest.figures.peak_bytes,
        "peak_domain": highest.domain,
    } | {name: scope.total(name) for name in ("live_blocks", "unverified_bytes", "allocations")}


def _listed(process: Process, workers: Sequence[Process], since: Since = AFTER_WARM_UP) -> Object:
    """What the list on the left shows of a process, or of the totals of a program's `workers`."""
    largest = next(iter(scopes_of(process)), None)
    return {
        "id": process.id,
        "pid": process.visible_pid or process.pid,
        "program": process.program,
        "worker_count": len(workers),
        "running": process.running,
        "seconds": process.seconds,
        "started_at": process.started_at,
        "ended_at": process.last_seen_at or process.ended_at,
        "is_end_unseen": process.last_seen_at is not None,
        "is_post_mortem": process.post_mortem_bytes is not None,
        "estimated": bool(process.sample_bytes),
        "complete": process.complete,
        "has_suspect": any(map(has_suspect, workers)),
        "live_bytes": largest.live_bytes if largest else process.post_mortem_bytes,
        "resident_bytes": process.resident_bytes,
        "resident_growth": memory.resident_growth(workers, since) if process.running else None,
    }


def _listed_workers(
    workers: Sequence[Process], odd: Mapping[str, str], since: Since = AFTER_WARM_UP
) -> list[Object]:
    return [_listed(each, [each], since) | {"oddity": odd.get(each.id)} for each in workers]


def overview(report: Report) -> Object:
    programs = []
    odd: dict[str, str] = {}
    for workers in with_workers(report.processes).values():
        programs.append(_listed(totals(workers), workers))
        odd |= odd_workers(workers)
    notes = [*unobserved_notes(report.unobserved_processes), hidden_note(report)]
    return {
        "taken_at": report.taken_at,
        "omitted_processes": report.omitted_processes,
        "notes": list(filter(None, notes)),
        "programs": programs,
        "processes": _listed_workers(report.processes, odd),
        "bounds": {"size": SIZE_BOUNDS, "lifetime": LIFETIME_BOUNDS, "span": SPAN_BOUNDS},
    }


def _locations(process: Process, stacks: Stacks) -> list[Object]:
    frames_by_location = list(map(stacks.frames_at, range(len(process.locations))))
    instances = instance_names(itertools.chain.from_iterable(frames_by_location))

    def fields(frame: Frame) -> tuple[object, ...]:
        short = plain_name(frame)
        name = instances.get(frame.title, short)
        if frame.function == "<module>" and frame.file:
            name = posixpath.basename(frame.file)
        place, mark = (frame.file, frame.line, frame.module, frame.language), mark_of(frame)
        return name, frame.title, *place, *mark, short if name != short else ""

    return [
        {"is_entry_point": stacks.is_entry_point(id_), "frames": list(map(fields, frames))}
        for id_, frames in enumerate(frames_by_location)
    ]


def _sites(sites: Sites) -> Parts:
    """The columns go as they are stored. profile.js decodes them."""
    columns = {name: sites.columns.get(name, b"") for name in _SITE_COLUMNS}
    return Parts(
        columns, count=len(sites), slot=sites.slots, domains=sites.domains, tasks=sites.tasks
    )


def _growth_column(growth: Growth) -> bytes:
    """Growth is signed, and may be unknown. So 0 is unknown, 2n + 1 is n, and 2n is -n."""
    doubled = 2 * np.abs(growth.bytes).astype(np.uint64)
    return narrowed((doubled + (growth.bytes >= 0)) * growth.is_known)


def _suspect(row: int, in_workers: list[tuple[Suspect, Process]]) -> Object:
    """A site that is a suspect in several workers is described as in the likeliest of them."""
    suspect = in_workers[0][0]
    return {
        "row": row,
        "grown_bytes": suspect.grown_bytes,
        "seconds": suspect.seconds,
        "bytes_per_hour": suspect.bytes_per_hour,
        "evidence": sentences(suspect),
        "workers": [{"id": w.id, "pid": w.visible_pid or w.pid} for _, w in in_workers],
    }


def _window(whole: WholeProgram, trends: Sequence[Trends]) -> Parts:
    """What depends on the time from which growth is measured. `trends` has each worker's."""
    baselines = [
        worker.started_at - whole.process.started_at + each.baseline_seconds
        for worker, each in zip(whole.workers, trends, strict=True)
        if each.baseline_seconds is not None
    ]
    process, since, by_domain = whole.process, trends[0].since, total_growth(trends)
    by_site = whole.growth([each.growth() for each in trends])
    return Parts(
        memory.in_window(whole.workers, since),
        baseline_seconds=min(baselines, default=None),
        scopes=[_scope(scope, process, by_domain) for scope in scopes_of(process)],
        growth=_growth_column(growth_in_use(process, by_site)),
        suspects=[_suspect(*item) for item in whole.suspects(trends).items()],
        smallest_visible_leak=smallest_visible_leak(trends),
        workers=_listed_workers(whole.workers, odd_workers(whole.workers), since),
    )


def _records(process: Process) -> list[Object]:
    """A record's parts go as rows of [domain, stack, blocks, bytes, task]."""
    return [r._asdict() | {"heaps": list(r.by_domain().items())} for r in process.records]


def details(whole: WholeProgram, windows: Mapping[str, Since]) -> Parts:
    """All that the page shows of a process or program. Growth counts from each of `windows`."""
    process, stacks = whole.process, Stacks(whole.process)
    trends = {name: [Trends(w, since) for w in whole.workers] for name, since in windows.items()}
    first = next(iter(trends.values()))
    own = first[0] if len(first) == 1 else Trends(process._replace(history=(), sites=Sites()))
    return Parts(
        json_report.process_fields(process, stacks, own)
        | _listed(process, whole.workers)
        | {
            "mapping_domain": process.mapping_domain,
            "fragmentation": memory.fragmentation(whole),
            "caveats": list(caveats(list(whole.workers))),
            "has_peak_shares": not process.has_partial_history,
            # These go as text, because JavaScript's numbers are exact only up to 2^53.
            "counter_values": [f"{counter.value:,}" for counter in process.counters],
            "records": _records(process),
            "tree": process.frames[: len(process.frames) // 8 * 8],
            "locations": _locations(process, stacks),
            "is_reading_symbols": any(location.symbols is None for location in process.locations),
            "sites": _sites(process.sites),
            "windows": Parts({name: _window(whole, found) for name, found in trends.items()}),
        }
    )


def _shares(whole: WholeProgram, rows: Array) -> dict[int, list[Object]]:
    """For each of a program's summed sites, what each worker holds of it."""
    shares: dict[int, list[Object]] = {row: [] for row in rows.tolist()}
    for worker, summed in zip(whole.workers, whole.rows, strict=True):
        own = np.flatnonzero(np.isin(summed, rows))
        in_use = worker.sites.bytes_in_use()
        for own_row, row, site in zip(
            own, summed[own].tolist(), worker.sites.rows(own), strict=True
        ):
            held = {"slot": site.slot, "live_bytes": int(in_use[own_row])}
            shares[row].append({"id": worker.id, "pid": worker.visible_pid or worker.pid} | held)
    return shares


def site_details(whole: WholeProgram, rows: Array) -> dict[int, Object]:
    """By slot, what a site's dialog shows beyond the columns of the table."""
    process = whole.process
    if len(whole.workers) > 1:
        slots = process.sites.stored("slot")
        return {int(slots[row]): {"shares": each} for row, each in _shares(whole, rows).items()}
    of_memory = memory_fields_by_slot(process)
    return {
        site.slot: json_report.site_fields(site, process)
        | of_memory.get(site.slot, {})
        | {"history": [(round(p.seconds, 3), held_at(p, site.slot)) for p in process.history]}
        for site in process.sites.rows(rows)
    }


def leading_rows(process: Process, growth: Growth, most: int) -> Array:
    """The rows of the sites that are among the largest by any measure."""
    figures = ("live_bytes", "peak_bytes", "allocations", "allocated_bytes", "lost_bytes")
    columns = (*map(process.sites.column, figures), growth.bytes, process.sites.bytes_in_use())
    return np.unique(np.concatenate([largest(column, most) for column in columns]))

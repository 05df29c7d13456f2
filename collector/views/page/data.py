"""The data that the dashboard's script is given. It is not a public format."""

from collections.abc import Mapping

from collector.analysis.grouping import largest
from collector.analysis.selection import hidden_note
from collector.analysis.stacks import Stacks, is_library_helper, short_function
from collector.analysis.trends import Growth, Trends, held_at
from collector.arrays import Array, np
from collector.base.times import Since
from collector.model import SPAN_BOUNDS, Process, Report
from collector.sites import LIFETIME_BOUNDS, SIZE_BOUNDS, Site, Sites, narrowed
from collector.views import json_report
from collector.views.caveats import caveats
from collector.views.json_report import Object

_RECORDS, _PARTS_PER_RECORD, _SUSPECTS = 32, 5, 5
_SITE_COLUMNS = (
    *("stack", "domain", "task", "live_blocks", "live_bytes", "unverified_bytes", "peak_bytes"),
    *("allocations", "allocated_bytes", "mean_birth_ms", "first_birth_ms", "lost_bytes"),
)


class Parts(dict[str, object]):
    """An object that is sent one value at a time. A value may be bytes, which go as base64."""


def _listed(process: Process) -> Object:
    growth = Trends(process).heap_growth()
    largest = max(process.heaps, key=lambda heap: heap.figures.live_bytes, default=None)
    return {
        "id": process.id,
        "pid": process.visible_pid or process.pid,
        "program": process.program,
        "running": process.running,
        "seconds": process.seconds,
        "started_at": process.started_at,
        "estimated": bool(process.sample_bytes),
        "complete": process.complete,
        "live_bytes": largest.figures.live_bytes if largest else None,
        "growth_bytes": growth[largest.domain] if largest else None,
    }


def overview(report: Report) -> Object:
    return {
        "taken_at": report.taken_at,
        "omitted_processes": report.omitted_processes,
        "hidden_processes": report.hidden_processes,
        "hidden_note": hidden_note(report),
        "processes": list(map(_listed, report.processes)),
        "bounds": {"size": SIZE_BOUNDS, "lifetime": LIFETIME_BOUNDS, "span": SPAN_BOUNDS},
    }


def _locations(process: Process, stacks: Stacks) -> list[Object]:
    return [
        {
            "is_entry_point": stacks.is_entry_point(id_),
            "frames": [
                (
                    short_function(f.title) if f.function else f.title,
                    f.title,
                    f.file,
                    f.line,
                    f.module,
                    is_library_helper(f),
                )
                for f in stacks.frames_at(id_)
            ],
        }
        for id_ in range(len(process.locations))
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


def _window(trends: Trends) -> Parts:
    return Parts(
        baseline_seconds=trends.baseline_seconds,
        heaps=list(trends.heap_growth().items()),
        growth=_growth_column(trends.growth()),
        suspects=[suspect._asdict() for suspect in trends.suspects()[:_SUSPECTS]],
    )


def _records(process: Process) -> list[Object]:
    return [
        record._asdict()
        | {
            "heaps": list(record.by_domain().items()),
            "parts": [part._asdict() for part in record.parts[:_PARTS_PER_RECORD]],
        }
        for record in process.records[-_RECORDS:]
    ]


def details(process: Process, windows: Mapping[str, Since]) -> Parts:
    """All that the page shows of one process. `windows` are the times to count growth from."""
    stacks = Stacks(process)
    trends = {name: Trends(process, since) for name, since in windows.items()}
    fields = json_report.process_fields(process, stacks, next(iter(trends.values())))
    return Parts(
        fields
        | _listed(process)
        | {
            "caveats": list(caveats([process])),
            "has_peak_shares": not process.has_partial_history,
            # These go as text, because JavaScript's numbers are exact only up to 2^53.
            "counter_values": [f"{counter.value:,}" for counter in process.counters],
            "records": _records(process),
            "tree": process.frames[: len(process.frames) // 8 * 8],
            "locations": _locations(process, stacks),
            "is_reading_symbols": any(location.symbols is None for location in process.locations),
            "sites": _sites(process.sites),
            "windows": Parts({name: _window(found) for name, found in trends.items()}),
        }
    )


def site_details(process: Process, site: Site) -> Object:
    history = [(round(point.seconds, 3), held_at(point, site.slot)) for point in process.history]
    return json_report.site_fields(site, process) | {"history": history}


def leading_rows(process: Process, trends: Trends, most: int) -> Array:
    """The rows of the sites that are among the largest by any measure."""
    figures = ("live_bytes", "peak_bytes", "allocations", "allocated_bytes", "lost_bytes")
    columns = (*map(process.sites.column, figures), trends.growth().bytes)
    return np.unique(np.concatenate([largest(column, most) for column in columns]))

"""Computes one program's time series from its processes, and limits how many there are.

Gauges cover the running processes. Totals (counters and histograms) cover every process that has
run, so an ended process's part is kept with its program.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from collector.analysis.resident import parts_of, untracked_bytes
from collector.analysis.spans import occurrences, span_anomalies
from collector.base.text import printable
from collector.metrics.catalogue import HISTOGRAM_BOUNDS, Labels
from collector.metrics.holdings import ByDomain, Holdings
from collector.model import OTHER, RECORD_KINDS, Process, Span
from collector.sites import ANOMALY_KINDS

# The most label values that one program gets. Sites and tasks are counted for each domain.
MOST_DOMAINS = 32
MOST_COUNTERS = 512
MOST_SPANS = 256
MOST_SITES = 10
MOST_TASKS = 20

# Times are added up as whole nanoseconds. A sum of floats depends on their order, so it could
# fall by a rounding step when a process ends, which Prometheus would take for a reset.
_YOUNG_SECONDS = 2
_NANOSECONDS = 10**9

# By metric, then by label values. A histogram's last label is its bucket's index, or "sum".
Series = dict[str, dict[Labels, float]]
Sample = tuple[str, Labels, float]


def new_series() -> Series:
    return defaultdict(lambda: defaultdict(int))


def as_label(text: str) -> str:
    # Prometheus's format escapes a newline itself, but would pass other control characters on.
    return printable(text, keep="\n")


class Admitted(set[Labels]):
    """The label values that have series of their own: the first ones seen, up to a limit.

    Later ones are counted under `other`. No value is ever replaced, since its total would fall.
    """

    def admit(self, most: int, *texts: str) -> Labels:
        labels = tuple(map(as_label, texts))
        if len(self) < most:
            self.add(labels)
        return labels if labels in self else (*[""] * (len(labels) - 1), OTHER)


@dataclass
class Program:
    """What is remembered of a program between scrapes."""

    ended_totals: Series = field(default_factory=new_series)
    published_totals: Series = field(default_factory=new_series)
    domains: Admitted = field(default_factory=Admitted)
    counters: Admitted = field(default_factory=Admitted)
    spans: Admitted = field(default_factory=Admitted)
    # Of the process that ended last: whether its figures were complete, and its sample interval.
    latest_ended: tuple[bool, int] = (True, 0)
    seen_at: float = 0

    def domain(self, name: str) -> Labels:
        return self.domains.admit(MOST_DOMAINS, name)

    def counter(self, domain: str, name: str) -> Labels:
        return self.counters.admit(MOST_COUNTERS, domain, name)

    def span(self, span: Span) -> Labels:
        """A span's labels. Past the limit it keeps its kind, and its name becomes `other`."""
        return span.kind, *self.spans.admit(MOST_SPANS, span.kind, span.domain, span.name)[1:]


def _spans(process: Process) -> Iterator[Span]:
    """The spans to publish. A task that is named by its function is held back until that name has
    been looked up, since its totals must not move from one series to another."""
    for span in process.spans:
        if span.is_used and (span.location is None or not process.running):
            yield span


def _histogram(
    metric: str, labels: Labels, counts: Iterable[int], total: float
) -> Iterator[Sample]:
    for bucket, count in enumerate(counts):
        yield metric, (*labels, str(bucket)), count
    yield metric, (*labels, "sum"), total


def _overflows(program: Program, process: Process, name: str) -> Iterator[Sample]:
    """How often the process met each limit, and how many of its names went under `other`."""
    under_other = {
        "program_series": int(name != as_label(process.program)),
        "domain_series": sum(
            program.domain(h.domain) != (as_label(h.domain),) for h in process.heaps
        ),
        "counter_series": sum(
            program.counter(c.domain, c.name) != (as_label(c.domain), as_label(c.name))
            for c in process.counters
        ),
        "span_series": sum(
            program.span(s)[1:] != (as_label(s.domain), as_label(s.name)) for s in _spans(process)
        ),
    }
    for limit, count in (process.overflows | under_other).items():
        if count:
            yield "itt_overflows_total", (limit,), count


def _span_totals(program: Program, process: Process) -> Iterator[Sample]:
    for span in _spans(process):
        labels = program.span(span)
        if span.kind == "event":
            yield "itt_event_starts_total", labels[2:], occurrences(span)
        if span.kind == "marker":
            yield "itt_markers_total", labels[1:], span.ended
        else:
            yield from _histogram(
                "itt_span_duration_seconds", labels, span.durations, span.nanoseconds
            )
    if process.spans or any(process.span_anomalies):
        for kind, count in span_anomalies(process).items():
            yield "itt_span_anomalies_total", (kind,), count


def totals_of(program: Program, process: Process, name: str) -> Iterator[Sample]:
    yield from _span_totals(program, process)
    yield from _overflows(program, process, name)
    yield "itt_events_lost_total", (), process.lost_events
    for kind, made in zip(RECORD_KINDS, process.records_made, strict=False):
        if any(process.records_made):
            yield "itt_heap_records_total", (kind,), made
    for source, loads in process.module_loads.items():
        yield "itt_module_loads_total", (source,), loads
    for heap in process.heaps:
        domain, figures = program.domain(heap.domain), heap.figures
        yield "itt_heap_allocations_total", domain, figures.allocations
        yield "itt_heap_allocated_bytes_total", domain, figures.allocated_bytes
        yield "itt_heap_frees_total", domain, figures.frees
        yield "itt_heap_failed_allocations_total", domain, heap.failed_allocations
        yield "itt_heap_temporary_allocations_total", domain, figures.temporary_allocations
        for kind, count in zip(
            ANOMALY_KINDS, () if process.sample_bytes else figures.anomalies, strict=False
        ):
            yield "itt_heap_anomalies_total", (*domain, kind), count
        yield from _histogram(
            "itt_heap_allocation_size_bytes", domain, figures.sizes, heap.size_sum
        )
        nanoseconds = round(heap.lifetime_sum * _NANOSECONDS)
        yield from _histogram("itt_heap_lifetime_seconds", domain, figures.lifetimes, nanoseconds)
    for counter in process.counters:
        if counter.type == "u64":
            labels = program.counter(counter.domain, counter.name)
            yield "itt_increments_total", labels, counter.increments
            yield "itt_decrements_total", labels, counter.decrements


def _heap_gauges(program: Program, processes: list[Process]) -> Iterator[Sample]:
    peaks: dict[Labels, int] = defaultdict(int)
    summed = ("live_bytes", "live_blocks", "unverified_bytes")
    for domain in program.domains:
        for figure in summed:
            yield f"itt_heap_{figure}", domain, 0
    for heap in (heap for process in processes for heap in process.heaps):
        domain = program.domain(heap.domain)
        peaks[domain] = max(peaks[domain], heap.figures.peak_bytes)
        for figure in summed:
            yield f"itt_heap_{figure}", domain, getattr(heap.figures, figure)
    for domain, peak in peaks.items():
        yield "itt_heap_peak_bytes", domain, peak


def _merged(program: Program, parts: list[ByDomain]) -> dict[Labels, dict[str, int]]:
    merged: dict[Labels, dict[str, int]] = {}
    for name, sums in (item for part in parts for item in part.items()):
        if earlier := merged.get(domain := program.domain(name)):
            sums = earlier | {key: earlier.get(key, 0) + size for key, size in sums.items()}
        merged[domain] = sums
    return merged


def holdings_gauges(program: Program, holdings: list[Holdings]) -> Iterator[Sample]:
    for metric, parts in (
        ("itt_heap_site_live_bytes", [h.by_site for h in holdings]),
        ("itt_heap_suspect_bytes", [h.by_suspect for h in holdings]),
    ):
        for domain, by_name in _merged(program, parts).items():
            for name in heapq.nlargest(MOST_SITES, by_name, key=by_name.__getitem__):
                yield metric, (*domain, as_label(name)), by_name[name]
    for domain, by_task in _merged(program, [h.by_task for h in holdings]).items():
        for rank, task in enumerate(sorted(by_task, key=by_task.__getitem__, reverse=True)):
            label = as_label(task) if rank < MOST_TASKS else OTHER
            yield "itt_heap_task_live_bytes", (*domain, label), by_task[task]


def _scan_gauges(_program: Program, processes: list[Process]) -> Iterator[Sample]:
    """A program that has not been scanned has none of these, since 0 would call it clean."""
    if scans := [process.scan for process in processes if process.scan]:
        yield "itt_heap_lost_bytes", (), sum(scan.lost_bytes for scan in scans)
        yield "itt_heap_scan_timestamp_seconds", (), max(scan.taken_at for scan in scans)


def _span_gauges(program: Program, processes: list[Process]) -> Iterator[Sample]:
    for span in (span for process in processes for span in _spans(process)):
        if span.kind != "marker":
            yield "itt_spans_open", program.span(span), span.open


def _record_gauges(program: Program, processes: list[Process]) -> Iterator[Sample]:
    whole: dict[str, bool] = {}
    for process in processes:
        for kind, record in {record.kind: record for record in process.records}.items():
            # A domain that a record does not list has 0, but only if the record is complete.
            sums = {heap.domain: (0, 0) for heap in process.heaps if record.complete}
            sums |= record.by_domain()
            whole[kind] = whole.get(kind, True) and record.complete
            for domain, (blocks, size) in sums.items():
                yield "itt_heap_record_blocks", (*program.domain(domain), kind), blocks
                yield "itt_heap_record_bytes", (*program.domain(domain), kind), size
    for kind, complete in whole.items():
        yield "itt_heap_record_complete", (kind,), complete


def _counter_gauges(program: Program, processes: list[Process]) -> Iterator[Sample]:
    values: dict[Labels, list[float]] = defaultdict(list)
    for counter in (counter for process in processes for counter in process.counters):
        values[program.counter(counter.domain, counter.name)].append(counter.value)
    for labels, found in values.items():
        yield "itt_value", labels, sum(found)
        yield "itt_value_min", labels, min(found)
        yield "itt_value_max", labels, max(found)


def _process_gauges(program: Program, processes: list[Process]) -> Iterator[Sample]:
    states = [(process.complete, process.sample_bytes) for process in processes]
    complete, sample_bytes = zip(*states or [program.latest_ended], strict=True)
    yield "itt_processes", (), len(processes)
    yield "itt_paused_processes", (), sum(process.collection != "on" for process in processes)
    yield "itt_heap_complete", (), all(complete)
    bypassed = any("shim_bypassed" in process.incomplete_reasons for process in processes)
    yield "itt_heap_frees_unseen", (), bypassed
    yield "itt_heap_sample_interval_bytes", (), max(sample_bytes)
    for source in ("loader", "itt"):
        modules = (module for process in processes for module in process.modules)
        loaded = sum(module.loaded and module.source == source for module in modules)
        yield "itt_modules_loaded", (source,), loaded


def _resident_gauges(_program: Program, processes: list[Process]) -> Iterator[Sample]:
    # One that could be measured before, or is very young, has most likely just ended.
    processes = [
        p
        for p in processes
        if p.resident_bytes or not (p.visible_pid or p.seconds < _YOUNG_SECONDS)
    ]
    if not (parts := parts_of(processes)):
        return
    yield "itt_resident_bytes", (), sum(parts)
    yield "itt_untracked_bytes", (), untracked_bytes(processes, parts)
    if any(process.memory for process in processes):
        for part, size in parts._asdict().items():
            yield "itt_memory_bytes", (part,), size


def gauges_of(program: Program, running: list[Process]) -> Iterator[Sample]:
    for gauges in (
        _heap_gauges,
        _scan_gauges,
        _span_gauges,
        _record_gauges,
        _counter_gauges,
        _process_gauges,
        _resident_gauges,
    ):
        yield from gauges(program, running)


def in_published_units(series: Series) -> Series:
    """Converts the sums of the time histograms from nanoseconds to seconds, in place."""
    for metric in HISTOGRAM_BOUNDS:
        for labels in series[metric] if metric.endswith("_seconds") else ():
            if labels[-1] == "sum":
                series[metric][labels] /= _NANOSECONDS
    return series

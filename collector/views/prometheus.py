"""The metrics' names, types and help, and their text exposition."""

import itertools
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from collector.model import LIFETIME_BOUNDS, SIZE_BOUNDS
from collector.series import Labels, Series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PROGRAM = ("program",)
_HEAP = ("program", "domain")
_COUNTER = ("program", "domain", "name")
_SOURCE = ("program", "source")

METRICS: dict[str, tuple[Labels, str]] = {
    "itt_heap_live_bytes": (_HEAP, "Bytes allocated and not yet freed."),
    "itt_heap_live_blocks": (_HEAP, "Blocks allocated and not yet freed."),
    "itt_heap_unverified_bytes": (_HEAP, "Bytes in blocks whose free may have been lost."),
    "itt_heap_peak_bytes": (_HEAP, "The highest live bytes of any one running process."),
    "itt_heap_allocations_total": (_HEAP, "Allocations; a reallocation is one."),
    "itt_heap_allocated_bytes_total": (_HEAP, "Bytes allocated."),
    "itt_heap_frees_total": (_HEAP, "Frees of known blocks; a reallocation is one."),
    "itt_heap_failed_allocations_total": (_HEAP, "Allocations that returned NULL."),
    "itt_heap_temporary_allocations_total": (
        _HEAP,
        "Blocks that their thread freed before it allocated again.",
    ),
    "itt_heap_allocation_size_bytes": (_HEAP, "Sizes of allocations."),
    "itt_heap_lifetime_seconds": (_HEAP, "Lifetimes of freed blocks."),
    "itt_heap_site_live_bytes": ((*_HEAP, "site"), "Live bytes of the sites that hold most."),
    "itt_heap_anomalies_total": ((*_HEAP, "kind"), "Calls that do not fit the known blocks."),
    "itt_heap_complete": (_PROGRAM, "0 if a process's heap events have a gap, otherwise 1."),
    "itt_heap_sample_interval_bytes": (_PROGRAM, "Bytes between samples; 0 is exact."),
    "itt_events_lost_total": (_PROGRAM, "Heap events that the agent had to drop."),
    "itt_resident_bytes": (_PROGRAM, "Resident memory of the running processes."),
    "itt_processes": (_PROGRAM, "Running processes."),
    "itt_value": (_COUNTER, "An ITT counter's value, summed over running processes."),
    "itt_value_min": (_COUNTER, "An ITT counter's least value among running processes."),
    "itt_value_max": (_COUNTER, "An ITT counter's greatest value among running processes."),
    "itt_increments_total": (_COUNTER, "All that was added to an ITT counter."),
    "itt_decrements_total": (_COUNTER, "All that was taken from an ITT counter."),
    "itt_modules_loaded": (_SOURCE, "Modules that the running processes hold."),
    "itt_module_loads_total": (_SOURCE, "Module loads."),
    "itt_collector_events_total": ((), "Events that the daemon has folded."),
    "itt_collector_rejected_segments_total": ((), "Segments that the daemon could not read."),
}

# Classic histograms: prometheus_client writes a native one as a false 0 in this format.
_HISTOGRAM_BOUNDS: dict[str, tuple[float, ...]] = {
    "itt_heap_allocation_size_bytes": SIZE_BOUNDS,
    "itt_heap_lifetime_seconds": LIFETIME_BOUNDS,
}


def _histogram(name: str, values: dict[Labels, float]) -> Metric:
    label_names, help_text = METRICS[name]
    family = HistogramMetricFamily(name, help_text, labels=label_names)
    bounds = [*map(floatToGoString, _HISTOGRAM_BOUNDS[name]), "+Inf"]
    for labels in sorted({labels[:-1] for labels in values}):
        counts = itertools.accumulate(values[*labels, str(i)] for i in range(len(bounds)))
        family.add_metric(labels, list(zip(bounds, counts, strict=True)), values[*labels, "sum"])
    return family


def _plain(name: str, values: dict[Labels, float]) -> Metric:
    label_names, help_text = METRICS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, help_text, labels=label_names)
    for labels, value in sorted(values.items()):
        family.add_metric(labels, value)
    return family


class _Fixed(Collector):
    def __init__(self, series: Series) -> None:
        self._series = series

    def collect(self) -> Iterator[Metric]:
        for name in METRICS:
            if values := self._series.get(name):
                yield (_histogram if name in _HISTOGRAM_BOUNDS else _plain)(name, values)


def render(series: Series) -> bytes:
    return generate_latest(_Fixed(series))

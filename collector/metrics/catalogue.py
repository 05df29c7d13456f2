"""Every metric's name, labels and help."""

from collector.model import SPAN_BOUNDS
from collector.sites import LIFETIME_BOUNDS, SIZE_BOUNDS

Labels = tuple[str, ...]

_PROGRAM = ("program",)
_HEAP = ("program", "domain")
_COUNTER = ("program", "domain", "name")
_SPAN = ("program", "kind", "domain", "name")
_SOURCE = ("program", "source")
_ESTIMATE = " An estimate where itt_heap_sample_interval_bytes is not 0."

METRICS: dict[str, tuple[Labels, str]] = {
    "itt_heap_live_bytes": (_HEAP, "Bytes allocated and not yet freed." + _ESTIMATE),
    "itt_heap_live_blocks": (_HEAP, "Blocks allocated and not yet freed." + _ESTIMATE),
    "itt_heap_unverified_bytes": (_HEAP, "Bytes in blocks whose free may have been lost."),
    "itt_heap_peak_bytes": (
        _HEAP,
        "The highest live bytes of any one running process." + _ESTIMATE,
    ),
    "itt_heap_allocations_total": (_HEAP, "Allocations; a reallocation is one."),
    "itt_heap_allocated_bytes_total": (_HEAP, "Bytes allocated."),
    "itt_heap_frees_total": (_HEAP, "Frees of known blocks; a reallocation is one."),
    "itt_heap_failed_allocations_total": (_HEAP, "Allocations that returned NULL."),
    "itt_heap_temporary_allocations_total": (
        _HEAP,
        "Blocks that their thread freed before it allocated again." + _ESTIMATE,
    ),
    "itt_heap_allocation_size_bytes": (_HEAP, "Sizes of allocations." + _ESTIMATE),
    "itt_heap_lifetime_seconds": (_HEAP, "Lifetimes of freed blocks." + _ESTIMATE),
    "itt_heap_site_live_bytes": (
        (*_HEAP, "site"),
        "Live bytes of the sites that hold most." + _ESTIMATE,
    ),
    "itt_heap_suspect_bytes": (
        (*_HEAP, "site"),
        "Bytes that a leak suspect has gained and still holds." + _ESTIMATE,
    ),
    "itt_heap_task_live_bytes": (
        (*_HEAP, "task"),
        "Live bytes by the ITT task that allocated them." + _ESTIMATE,
    ),
    "itt_heap_lost_bytes": (
        _PROGRAM,
        "Bytes that no pointer reaches, by the latest scan of each running process.",
    ),
    "itt_heap_scan_timestamp_seconds": (_PROGRAM, "When a running process was last scanned."),
    "itt_heap_anomalies_total": ((*_HEAP, "kind"), "Calls that do not fit the known blocks."),
    "itt_heap_records_total": ((*_PROGRAM, "kind"), "Leak and growth records asked for."),
    "itt_heap_record_bytes": ((*_HEAP, "kind"), "Unfreed bytes in the latest record." + _ESTIMATE),
    "itt_heap_record_blocks": (
        (*_HEAP, "kind"),
        "Unfreed blocks in the latest record." + _ESTIMATE,
    ),
    "itt_heap_record_complete": ((*_PROGRAM, "kind"), "0 if a latest record is incomplete."),
    "itt_paused_processes": (_PROGRAM, "Running processes that are paused or detached."),
    "itt_heap_complete": (_PROGRAM, "0 if a process's heap figures are incomplete, otherwise 1."),
    "itt_heap_frees_unseen": (_PROGRAM, "1 if malloc's live bytes may include freed blocks."),
    "itt_heap_sample_interval_bytes": (_PROGRAM, "Mean bytes between samples; 0 is exact."),
    "itt_events_lost_total": (_PROGRAM, "Heap events that the agent had to drop."),
    "itt_resident_bytes": (
        _PROGRAM,
        "Resident memory of the running processes. A page that they share counts once.",
    ),
    "itt_memory_bytes": ((*_PROGRAM, "part"), "The same resident memory, by what it is used for."),
    "itt_untracked_bytes": (_PROGRAM, "Resident memory that is in no block of an allocator."),
    "itt_overflows_total": ((*_PROGRAM, "limit"), "How often a process met one of its limits."),
    "itt_processes": (_PROGRAM, "Running processes."),
    "itt_value": (_COUNTER, "An ITT counter's value, summed over running processes."),
    "itt_value_min": (_COUNTER, "An ITT counter's least value among running processes."),
    "itt_value_max": (_COUNTER, "An ITT counter's greatest value among running processes."),
    "itt_increments_total": (_COUNTER, "All that was added to an ITT counter."),
    "itt_decrements_total": (_COUNTER, "All that was taken from an ITT counter."),
    "itt_span_duration_seconds": (_SPAN, "Durations of tasks, frames, regions, events and waits."),
    "itt_spans_open": (_SPAN, "Spans that have begun and not ended."),
    "itt_span_anomalies_total": ((*_PROGRAM, "kind"), "Begins and ends that do not pair up."),
    "itt_event_starts_total": ((*_PROGRAM, "name"), "Starts of ITT events, ended or not."),
    "itt_markers_total": (_COUNTER, "ITT markers."),
    "itt_modules_loaded": (_SOURCE, "Modules that the running processes hold."),
    "itt_module_loads_total": (_SOURCE, "Module loads."),
    "itt_collector_events_total": ((), "Events that the daemon has processed."),
    "itt_collector_rejected_segments_total": ((), "Segments that the daemon could not read."),
    "itt_collector_unobserved_processes_total": (
        ("cause",),
        "Processes that had events but no segment, so that nothing is known of them.",
    ),
    "itt_collector_lost_events_total": ((), "Events that any agent had to drop."),
    "itt_collector_drain_lag_seconds": ((), "The age of the oldest unread event, at most."),
    "itt_collector_overflows_total": (("limit",), "How often the daemon met one of its limits."),
    "itt_collector_resident_bytes": ((), "The daemon's resident memory."),
    "itt_collector_memory_limit_bytes": ((), "The memory that the daemon keeps within."),
    "itt_collector_shm_free_bytes": ((), "Free space in /dev/shm."),
    "itt_collector_scrape_duration_seconds": ((), "How long the previous scrape took."),
}

# These are classic histograms. In the text format, prometheus_client would write a native one as 0.
HISTOGRAM_BOUNDS: dict[str, tuple[float, ...]] = {
    "itt_heap_allocation_size_bytes": SIZE_BOUNDS,
    "itt_heap_lifetime_seconds": LIFETIME_BOUNDS,
    "itt_span_duration_seconds": SPAN_BOUNDS,
}


def is_total(metric: str, labels: Labels) -> bool:
    """Whether saved state may hold this total for a program.

    `labels` lack the program's name. For a histogram they end with the bucket's index.
    """
    names = METRICS[metric][0] if metric in METRICS else ()
    if metric in HISTOGRAM_BOUNDS:
        return len(labels) == len(names)
    return metric.endswith("_total") and names[:1] == _PROGRAM and len(labels) == len(names) - 1

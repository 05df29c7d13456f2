"""Works out what a process's figures lack, and why, from its segment's header and its ledger."""

from collector import layout, model
from collector.engine import EMPTY_HEAP, Ledger
from collector.layout import SegmentHeader, Table
from collector.sites import ANOMALY_KINDS

# The tables whose refusals are reported under the table's name. A thread that gets no ring of
# events is reported under `threads`. One that gets no cell uses a shared one, and loses nothing.
_LIMITED_TABLES = [table for table in Table if table not in (Table.EVENTS, Table.CELLS)]


def collection(header: SegmentHeader) -> str:
    """Whether the process is being recorded now: "on", "paused" or "detached"."""
    if header.flags & layout.SEGMENT_DETACHED:
        return "detached"
    return "paused" if header.paused else "on"


def python_coverage(header: SegmentHeader) -> str | None:
    """What is recorded of the process's Python interpreter; see `Process.python`."""
    by_flag = {
        layout.SEGMENT_PYTHON_OBJECTS: model.PYTHON_OBJECTS,
        layout.SEGMENT_PYTHON_UNKNOWN_ALLOCATOR: model.PYTHON_UNKNOWN_ALLOCATOR,
        layout.SEGMENT_PYTHON_FRAMES: model.PYTHON_FRAMES,
        layout.SEGMENT_PYTHON_UNKNOWN_BUILD: model.PYTHON_UNKNOWN_BUILD,
    }
    return next((name for flag, name in by_flag.items() if header.flags & flag), None)


def _shim_is_bypassed(header: SegmentHeader, ledger: Ledger) -> bool:
    # malloc never hands out a live block, so a duplicate proves that a free went unseen. In sampled
    # mode the agent finds that out itself.
    anomalies = ledger.heaps.get(layout.MALLOC_HEAP, EMPTY_HEAP).figures.anomalies
    duplicates = not header.sample_bytes and anomalies[ANOMALY_KINDS.index("duplicate_allocation")]
    return bool(
        header.flags & layout.SEGMENT_SHIM_BYPASSED
        or (header.flags & layout.SEGMENT_SHIM and duplicates)
    )


def incomplete_reasons(header: SegmentHeader, ledger: Ledger, damaged: bool) -> tuple[str, ...]:
    """Why the live heap may be wrong. A sampled one is in the segment, and needs no events."""
    is_stopped = header.flags & layout.SEGMENT_STOPPED_BY_SECCOMP
    from_events = {
        "events_lost": ledger.lost_events,
        "daemon_restarted": ledger.resumed,
        "block_limit": ledger.refused_blocks,
    }
    from_samples = {"sample_limit": header.tables[Table.SAMPLES].refused}
    reasons = (from_samples if header.sample_bytes else from_events) | {
        "paused": header.flags & layout.SEGMENT_SKIPPED_PAUSE,
        "thread_ignored": header.flags & layout.SEGMENT_SKIPPED_THREAD,
        "detached": header.detachments[0] and not is_stopped,
        "seccomp": is_stopped,
        "shim_bypassed": _shim_is_bypassed(header, ledger),
        "segment_damaged": damaged,
    }
    return tuple(reason for reason, applies in reasons.items() if applies)


def has_partial_history(header: SegmentHeader, ledger: Ledger) -> bool:
    """Whether a sampled process's histograms and shares of the peak lack some samples."""
    misses_events = ledger.has_gap or ledger.refused_blocks or ledger.refused_sites
    return bool(header.sample_bytes and misses_events)


def overflows(header: SegmentHeader, ledger: Ledger) -> dict[str, int]:
    """How often the process met each limit, by the names that docs/production.md lists."""
    counts = {table.name.lower(): header.tables[table].refused for table in _LIMITED_TABLES} | {
        "threads": header.tables[Table.LANES].refused + header.tables[Table.EVENTS].refused,
        "name_length": header.cut_names,
        "stack_depth": header.cut_stacks,
        "shared_memory": header.refused_memory,
        "daemon_blocks": ledger.refused_blocks,
        "daemon_sites": ledger.refused_sites,
        "daemon_accesses": ledger.refused_accesses,
        "generated_code": header.unnamed_generated_frames,
        "thread_names": header.unnamed_threads,
        "histogram_bins": header.refused_bins,
        "seccomp": header.forbidden_calls,
        "python_lines": header.unnamed_python_lines,
        "sample_bytes_variable": int(bool(header.flags & layout.SEGMENT_BAD_SAMPLE_BYTES)),
        "max_wait_variable": int(bool(header.flags & layout.SEGMENT_BAD_MAX_WAIT_MS)),
    }
    return {limit: count for limit, count in counts.items() if count}

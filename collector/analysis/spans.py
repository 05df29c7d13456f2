"""Names the tasks that stand for functions, and counts the anomalies of spans.

A program can begin a task with a function's address in place of a name (__itt_task_begin_fn). Such
a span has a `location`, and the address serves as its name until its symbols have been read.
"""

from collections import Counter

from collector.analysis.stacks import short_function
from collector.model import SPAN_ANOMALY_KINDS, Process, Span


def has_unnamed_functions(process: Process) -> bool:
    return any(span.location is not None for span in process.spans)


def function_names(process: Process) -> dict[str | None, str]:
    """Maps the address that names a task to its function, where the symbols have been read."""
    names: dict[str | None, str] = {}
    for span in process.spans:
        if (
            span.location is not None
            and (symbols := process.locations[span.location].symbols) is not None
        ):
            function = symbols[-1].function if symbols else None
            names[span.name] = short_function(function) if function else span.name
    return names


def with_function_names(process: Process) -> Process:
    """The process with tasks renamed after their functions, in its spans, sites and records."""
    if not (names := function_names(process)):
        return process
    spans = tuple(
        s._replace(name=names[s.name], location=None) if s.name in names else s
        for s in process.spans
    )
    sites = process.sites.with_tasks_renamed(names)
    records = (
        record._replace(
            parts=tuple(p._replace(task=names.get(p.task, p.task)) for p in record.parts)
        )
        for record in process.records
    )
    return process._replace(spans=spans, sites=sites, records=tuple(records))


def occurrences(span: Span) -> int:
    """How often a span happened. An ITT event needs no end, so it counts from its start."""
    return span.ended + (span.open + span.unfinished if span.kind == "event" else 0)


def unfinished(span: Span, process: Process) -> int:
    """How many instances of a span miss their end. When a process ends, its open ones count."""
    if span.kind == "event":
        return 0
    return span.unfinished + (0 if process.running else span.open)


def span_anomalies(process: Process) -> Counter[str]:
    """The count of each kind of anomaly, including the kinds whose count is 0."""
    counts = Counter(dict.fromkeys(SPAN_ANOMALY_KINDS, 0))
    counts.update(dict(zip(SPAN_ANOMALY_KINDS, process.span_anomalies, strict=False)))
    counts["unfinished"] = sum(unfinished(span, process) for span in process.spans)
    return counts

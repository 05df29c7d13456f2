"""What follows from a process's spans: the names of their functions, and their anomalies."""

from collections import Counter

from collector.analysis.stacks import short_function
from collector.model import SPAN_ANOMALY_KINDS, Process, Span


def has_unnamed_functions(process: Process) -> bool:
    return any(span.location is not None for span in process.spans)


def function_names(process: Process) -> dict[str | None, str]:
    """By the addresses that stand in for them, of the tasks whose functions have been looked up."""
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


def unfinished(span: Span, process: Process) -> int:
    return span.unfinished + (0 if process.running else span.open)


def span_anomalies(process: Process) -> Counter[str]:
    counts = Counter(dict.fromkeys(SPAN_ANOMALY_KINDS, 0))
    counts.update(dict(zip(SPAN_ANOMALY_KINDS, process.span_anomalies, strict=False)))
    counts["unfinished"] = sum(unfinished(span, process) for span in process.spans)
    return counts

"""A line per process. It needs no sites."""

from collector.analysis.selection import hidden_note
from collector.base.text import age, counted, fit, printable, size, table
from collector.model import Process, Report

_NAME_WIDTH = 24
_UNKNOWN = "-"
HEADINGS = ["PID", "PROGRAM", "STATE", "RESIDENT", "LIVE", "BLOCKS", "DOMAIN", "NOTES"]
ALIGNMENTS = "><<>>><<"


def _state(process: Process, now: float) -> str:
    if process.ended_at is not None:
        return f"ended {age(now - process.ended_at)} ago"
    return f"up {age(now - process.started_at)}"


def _notes(process: Process) -> list[str]:
    notes = []
    if not process.complete:
        notes.append(f"INCOMPLETE: {printable(', '.join(process.incomplete_reasons))}")
    if process.running and process.collection != "on":
        notes.append(f"now {fit(process.collection, _NAME_WIDTH)}")
    if process.sample_bytes:
        notes.append(f"sampled at {size(process.sample_bytes)}")
    if process.exited is False:
        notes.append("no exit()")
    return notes


def row(process: Process, now: float) -> list[str]:
    """The figures are of its largest domain, since one domain can lie inside another."""
    heaps = [heap for heap in process.heaps if heap.figures.allocations]
    figures, notes = [_UNKNOWN] * 3, _notes(process)
    if heaps:
        domain, held, *_ = max(
            heaps, key=lambda h: h.figures.live_bytes + h.figures.unverified_bytes
        )
        about = "~" * bool(process.sample_bytes)
        others = f" +{len(heaps) - 1}" * (len(heaps) > 1)
        figures = [
            about + size(held.live_bytes),
            f"{about}{held.live_blocks:,}",
            (fit(domain, _NAME_WIDTH) or "(unnamed)") + others,
        ]
        if held.unverified_bytes:
            notes.append(f"{about}{size(held.unverified_bytes)} unverified")
    else:
        notes.append("no heap events")
    return [
        str(process.visible_pid or process.pid),
        fit(process.program, _NAME_WIDTH),
        _state(process, now),
        size(process.resident_bytes) if process.resident_bytes else _UNKNOWN,
        *figures,
        "; ".join(notes),
    ]


def in_order(report: Report) -> list[Process]:
    """The running ones by program, then the ended ones from the latest."""
    running = sorted((p for p in report.processes if p.running), key=lambda p: (p.program, p.pid))
    ended = (process for process in report.processes if not process.running)
    return running + sorted(ended, key=lambda process: -(process.ended_at or 0))


def render(report: Report, most_ended: int | None) -> str:
    processes = in_order(report)
    running = sum(process.running for process in processes)
    shown = processes if most_ended is None else processes[: running + most_ended]
    lines = table([HEADINGS, *(row(process, report.taken_at) for process in shown)], ALIGNMENTS)
    if hidden := len(processes) - len(shown):
        lines.append(
            f"and {counted(hidden, 'more process', 'more processes')} that ended; see --all"
        )
    if note := hidden_note(report):
        lines.append(note)
    return "\n".join(lines) + "\n"

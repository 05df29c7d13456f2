"""The table of processes that `status` and `top` show. It needs no sites, so it is cheap."""

from collector.analysis.scopes import scopes_of
from collector.analysis.selection import hidden_note
from collector.base.text import age, counted, fit, printable, size, table
from collector.model import Process, Report
from collector.views.unobserved import unobserved_notes

_NAME_WIDTH = 24
_UNKNOWN = "-"
HEADINGS = ["PID", "PROGRAM", "STATE", "RESIDENT", "LIVE", "BLOCKS", "DOMAIN", "NOTES"]
ALIGNMENTS = "><<>>><<"


def _state(process: Process, now: float) -> str:
    if process.last_seen_at is not None:
        return f"last seen {age(now - process.last_seen_at)} ago"
    if process.ended_at is not None:
        return f"ended {age(now - process.ended_at)} ago"
    return f"{'attached' if process.attached_at else 'up'} {age(now - process.started_at)}"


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
    """The cells of one process's row.

    They show the built-in domains added up, or an annotated domain if that holds more.
    """
    scopes = [scope for scope in scopes_of(process) if scope.total("allocations")]
    figures, notes = [_UNKNOWN] * 3, _notes(process)
    if scopes:
        scope, estimate_mark = scopes[0], "~" * scopes[0].is_estimated
        others = sum(len(each.heaps) == 1 for each in scopes) - len(scope.heaps)
        figures = [
            estimate_mark + size(scope.live_bytes),
            f"{estimate_mark}{scope.total('live_blocks'):,}",
            (fit(scope.name, _NAME_WIDTH) or "(unnamed)") + f" +{others}" * bool(others),
        ]
        if unverified := scope.total("unverified_bytes"):
            notes.append(f"{estimate_mark}{size(unverified)} unverified")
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
    """The running processes by program, and then the ended ones, latest first."""
    running = sorted((p for p in report.processes if p.running), key=lambda p: (p.program, p.pid))
    ended = (process for process in report.processes if not process.running)
    return running + sorted(
        ended, key=lambda process: -(process.last_seen_at or process.ended_at or 0)
    )


def render(report: Report, most_ended: int | None) -> str:
    """The whole table, with at most `most_ended` ended processes, or all of them if it is None."""
    processes = in_order(report)
    running = sum(process.running for process in processes)
    shown = processes if most_ended is None else processes[: running + most_ended]
    lines = table([HEADINGS, *(row(process, report.taken_at) for process in shown)], ALIGNMENTS)
    if hidden := len(processes) - len(shown):
        lines.append(
            f"and {counted(hidden, 'more process', 'more processes')} that ended; see --all"
        )
    lines += unobserved_notes(report.unobserved_processes)
    if note := hidden_note(report):
        lines.append(note)
    return "\n".join(lines) + "\n"

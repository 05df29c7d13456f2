"""The rows of the table at the top: each program's totals, its workers, and the ended processes."""

from typing import NamedTuple

from collector.analysis.suspects import has_suspect
from collector.analysis.whole_program import odd_workers, totals, with_workers
from collector.base.text import size
from collector.model import Process, Report
from collector.views.text import status

# The table is drawn anew at each refresh, which would be slow with every post-mortem in it.
_MOST_POST_MORTEMS = 100
_SUSPECT = "has a suspect"
_PID, _LIVE, _NOTES = map(status.HEADINGS.index, ("PID", "LIVE", "NOTES"))


class Entry(NamedTuple):
    id: str
    cells: list[str]  # by status.HEADINGS
    is_plain_worker: bool = False  # it is in its program's totals, and does not differ
    differs: bool = False
    is_suspected: bool = False  # a running program, or its only process, that has a leak suspect


def _row(process: Process, now: float, note: str | None) -> list[str]:
    cells = status.row(process, now)
    cells[_NOTES] = "; ".join(filter(None, (note, cells[_NOTES])))
    return cells


def _worker(process: Process, now: float, oddity: str | None) -> Entry:
    cells = _row(process, now, oddity)
    cells[_PID] = "! " * bool(oddity) + cells[_PID]
    return Entry(process.id, cells, is_plain_worker=not oddity, differs=bool(oddity))


def _program(workers: list[Process], now: float) -> list[Entry]:
    total, odd = totals(workers), odd_workers(workers)
    suspected = [worker.id for worker in workers if has_suspect(worker)]
    # Where most workers have a suspect, that is how the program is, and none of them differs.
    is_common = 2 * len(suspected) > len(workers)
    odd |= dict.fromkeys([] if is_common else suspected, _SUSPECT)
    cells = _row(total, now, _SUSPECT * is_common)
    cells[_PID] = f"all {len(workers)}"
    in_order = sorted(workers, key=lambda worker: worker.id not in odd)
    whole = Entry(total.id, cells, is_suspected=bool(suspected))
    return [whole, *(_worker(each, now, odd.get(each.id)) for each in in_order)]


def _post_mortem(process: Process, now: float) -> Entry:
    cells = status.row(process, now)
    cells[_LIVE] = "~" * bool(process.sample_bytes) + size(process.post_mortem_bytes or 0)
    cells[_NOTES] = "saved post-mortem"
    return Entry(process.id, cells)


def entries(report: Report) -> list[Entry]:
    processes, now = status.in_order(report), report.taken_at
    programs, listed = with_workers(processes), []
    for process in processes:
        if process.running and (workers := programs.get(process.program)):
            listed += _program(workers, now) if process is workers[0] else []
        elif process.post_mortem_bytes is None:
            cells = _row(process, now, _SUSPECT * has_suspect(process))
            is_suspected = process.running and has_suspect(process)
            listed.append(Entry(process.id, cells, is_suspected=is_suspected))
    saved = [process for process in processes if process.post_mortem_bytes is not None]
    return listed + [_post_mortem(process, now) for process in saved[:_MOST_POST_MORTEMS]]


def first_suspected(listed: list[Entry]) -> str | None:
    """The id of the first running program that has a leak suspect. `top` opens on it."""
    return next((entry.id for entry in listed if entry.is_suspected), None)

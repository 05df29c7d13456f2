"""The work that a daemon does for all its processes in turn, within a bounded time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from collector.analysis.resident import counted_once
from collector.engine import SiteDetail
from collector.parts import ProgramTotal
from collector.reading.history import sites_per_history
from collector.reading.target import Target

# In a larger program, a new process makes only its parent be read again.
_MOST_READ_AGAIN = 16


def _by_program(targets: Iterable[Target]) -> Iterable[list[Target]]:
    programs: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        programs[target.program].append(target)
    return programs.values()


def _read_newcomers(program: list[Target], most_again: int) -> None:
    """A new process shares pages with the others of its program, which changes their readings."""
    newcomers = {target for target in program if not target.meter.was_tried}
    parents = {target.segment.header.parent_pid for target in newcomers}
    for target in program if newcomers else ():
        is_affected = len(program) <= most_again or target.segment.header.pid in parents
        if target in newcomers or (is_affected and target.meter.is_quick):
            target.read_parts()


def read_parts_of_newcomers(targets: Sequence[Target]) -> None:
    for program in _by_program(targets):
        _read_newcomers(program, _MOST_READ_AGAIN)


def survey_all(targets: Sequence[Target], history_bytes: int) -> None:
    for program in _by_program(targets):
        _read_newcomers(program, 0)
        sizes = [target.measure_resident_bytes() for target in program]
        total, most_sites = sum(filter(None, sizes)), sites_per_history(history_bytes, len(targets))
        with_point = [
            target
            for target, size in zip(program, sizes, strict=True)
            if target.survey(size, total, most_sites, len(targets))
        ]
        readings = map(Target.memory_of_size, program, sizes) if with_point else ()
        if len(residents := [memory.resident for memory in readings if memory]) > 1:
            whole = ProgramTotal(counted_once(residents), len(residents))
            for target in with_point:
                target.history.note_program(whole)


def judge_those_due(targets: Iterable[Target], seconds: float) -> None:
    """Judges the leak suspects that have waited longest, until so much CPU time is spent."""
    now, began = time.monotonic(), time.thread_time()
    for target in sorted(targets, key=lambda target: target.suspicion.due_at):
        if target.suspicion.due_at > now or time.thread_time() - began > seconds:
            return
        target.suspicion.judge(target.snapshot(SiteDetail.NONE))

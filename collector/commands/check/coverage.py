"""Finds out whether a check saw enough to pass, and what else its reader should know."""

import os
import re
from collections.abc import Container, Iterator

from collector.analysis.resident import growth_of
from collector.base.text import counted, size
from collector.base.times import AFTER_WARM_UP
from collector.commands.check.endings import Ending
from collector.commands.run import diagnosis
from collector.model import Process
from collector.namespace import SHM_FOLDER, is_shm_full
from collector.views.caveats import python_gaps
from collector.views.runtime_hints import runtime_hints

# The gaps that a program asked for itself. They get a note; any other gap rules out a pass.
_DELIBERATE = {
    "paused": "{} paused collection. What it allocated meanwhile is not checked.",
    "thread_ignored": "{} had a thread ignored. That thread's allocations are not checked.",
}
_LOSSES = {
    "events_lost": "lost some events",
    "detached": "detached from the collector, and its calls went unseen",
    "block_limit": "had more live blocks than the daemon holds (see --max-memory)",
    "shim_bypassed": "can allocate and free without the agent seeing it, as under RTLD_DEEPBIND",
    "segment_damaged": "damaged the memory that it shares with the daemon",
}
_PYTHON = re.compile(r"/(?:lib)?python\d[^/]*$")
_LISTED = 8
_NOTABLE_UNCHECKED_BYTES = 4 << 20
_UNCHECKED_PARTS = {
    "shared": "shared memory",
    "files": "mapped files",
    "heap_free": "free heap",
    "other": "memory that the agent did not see mapped",
    "unread": "memory that was too new to have been examined",
}


def _allocated(process: Process) -> bool:
    return any(heap.figures.allocations for heap in process.heaps)


def _names(processes: list[Process]) -> str:
    names = sorted({process.program for process in processes})
    return ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)


def losses(judged: list[Process]) -> Iterator[str]:
    """The ways in which the record of the judged processes is incomplete."""
    for process in judged:
        for reason in process.incomplete_reasons:
            if reason not in _DELIBERATE:
                yield f"{process.program} {_LOSSES.get(reason, f'is incomplete: {reason}')}"
        if process.sample_bytes:
            yield f"{process.program} was sampled, since the command set ITT_COLLECTOR_SAMPLE_BYTES"
    if is_shm_full():
        yield f"{SHM_FOLDER} is full, so some processes may not have been seen"


def absences(
    everyone: list[Process],
    judged: list[Process],
    command: list[str],
    programs: list[str],
    *,
    malloc: bool,
) -> Iterator[str]:
    """Explains each program that ran, or was meant to, and from which no heap event came."""
    heard = set(map(diagnosis.executable_of, filter(_allocated, everyone)))
    suspects = set(map(diagnosis.executable_of, judged))
    if not programs:
        suspects |= diagnosis.programs_named_in(command)
    causes = diagnosis.obstacles(sorted(suspects - heard), malloc=malloc)
    yield from causes
    for program in programs:
        if not any(process.is_named(program) and _allocated(process) for process in judged):
            others = f"; there were: {_names(everyone)}" * bool(everyone)
            yield f"no heap events were seen from a program named {program}{others}"
    if causes or programs or any(map(_allocated, judged)):
        return
    if judged:
        yield f"no heap events were seen from {_names(judged)}"
    elif everyone:
        yield (
            f"only shells and system tools were seen ({_names(everyone)}). The program is static, "
            "setuid or lost its environment; or name it with --program"
        )
    else:
        yield f"no events were seen: {diagnosis.why_no_events(command[0], malloc=malloc)}"


def unfinished(
    judged: list[Process], ends: dict[str, Ending], scanned: Container[str]
) -> Iterator[str]:
    """Objects if no judged process came to an end at which its blocks can be counted.

    A launcher that calls exec on a static program looks like that, and must not pass for it.
    """
    regular = (Ending.EXITED, Ending.REPLACED)
    if judged and not any(ends[p.id] in regular or p.id in scanned for p in judged):
        yield f"{_names(judged)} never reached exit(), where leaks are counted"


def _unchecked_growth(judged: list[Process]) -> Iterator[str]:
    """Warns of the process whose memory grew most in a part that no limit covers."""
    gains = []
    for process in judged:
        if process.memory and (growth := growth_of(process, AFTER_WARM_UP)):
            unread = max(0, min(process.memory.unread_bytes, growth.total))
            by_part = growth.by_part | {"unread": unread, "other": growth.by_part["other"] - unread}
            gains += [(by_part[part], part, process.program) for part in _UNCHECKED_PARTS]
    gained, part, program = max(gains, default=(0, "", ""))
    if gained > _NOTABLE_UNCHECKED_BYTES:
        yield f"{program} grew by {size(gained)} in {_UNCHECKED_PARTS[part]}; no limit covers that."


def _about_python(judged: list[Process], command: list[str], limits_growth: bool) -> Iterator[str]:
    yield from python_gaps(judged)
    left_out = [
        p for p in judged if not p.python and any(_PYTHON.search(m.path) for m in p.modules)
    ]
    allocators = re.findall(r"PYTHONMALLOC=(\w+)", " ".join(command))
    if left_out and not (allocators or [os.environ.get("PYTHONMALLOC", "")])[-1].startswith(
        "malloc"
    ):
        yield "Python's objects of up to 512 bytes were not recorded, so they are not checked."
    if not limits_growth and (left_out or any(process.python for process in judged)):
        yield (
            "Python's objects that pile up stay reachable, so they are not lost. --max-growth, "
            "with --warmup, is the limit that finds them."
        )


def notes(
    everyone: list[Process], judged: list[Process], command: list[str], limits_growth: bool
) -> Iterator[str]:
    """What was left unchecked, though that does not change the verdict."""
    for reason, text in _DELIBERATE.items():
        if affected := [process for process in judged if reason in process.incomplete_reasons]:
            yield text.format(_names(affected))
    ids = {process.id for process in judged}
    if judged and (others := [p for p in everyone if p.id not in ids and _allocated(p)]):
        count = counted(len(others), "process", "processes")
        yield f"Not checked: {count} of {_names(others)}. --program picks the programs to check."
    yield from _unchecked_growth(judged)
    yield from runtime_hints(judged)
    yield from _about_python(judged, command, limits_growth)

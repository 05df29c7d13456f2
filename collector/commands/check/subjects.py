"""Picks the processes that a check is about, from among the shells and tools around them.

Those seldom free anything at exit, so judging them would fail every script. Their events must not
let a check pass either, when the program itself went unseen.
"""

import posixpath
import re

from collector.commands.run.diagnosis import executable_of, file_run_by, programs_named_in
from collector.model import Process

_WRAPPER = re.compile(
    r"(?:a|ba|da|k|z|c|tc|fi|mk)?sh|busybox|env|g?make|ninja|[cx]make|ctest|cargo|timeout|time|nice"
    r"|nohup|setsid|stdbuf|xargs|taskset|setarch|flock|unshare|chrt|ionice|numactl"
)
_SYSTEM_FOLDER = re.compile(r"(?:/usr)?/(?:s?bin|lib(?:exec|64)?)/")


def subjects(processes: list[Process], command: list[str], programs: list[str]) -> list[Process]:
    if programs:
        return [process for process in processes if process.program in programs]
    paths = {process.id: executable_of(process) for process in processes}
    others = [p for p in processes if not _WRAPPER.fullmatch(posixpath.basename(paths[p.id]))]
    itself = file_run_by(command[0])
    own = [p for p in others if paths[p.id] == itself or not _SYSTEM_FOLDER.match(paths[p.id])]
    if own:
        return own
    named = {file_run_by(program) for program in programs_named_in(command, on_path=True)}
    return [process for process in others if paths[process.id] in named]

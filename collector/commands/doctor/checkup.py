"""`doctor` without a PID: checks the installation, this shell, /dev/shm and the daemon.

It also lists the processes that have our variables but that the daemon does not see.
"""

import contextlib
import os

from collector import namespace
from collector.analysis.selection import hidden_note
from collector.base.errors import UserError
from collector.base.text import counted
from collector.commands.doctor import variables
from collector.commands.doctor.findings import RESTART, Findings, fine, note, problem
from collector.commands.doctor.process_info import ProcessInfo
from collector.commands.doctor.surroundings import ask_daemon, shared_memory
from collector.environment import agent_path
from collector.model import Report
from collector.namespace import SHM_FOLDER, Namespace

_LISTED = 10


def _meant_to_report(space: Namespace) -> list[ProcessInfo]:
    """The processes whose variables name the agent and this namespace."""
    found = []
    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        with contextlib.suppress(OSError, UserError):
            target = ProcessInfo(pid)
            name = target.environment.get(namespace.VARIABLE) or namespace.DEFAULT
            if name == space.name and variables.named_agents(target.environment):
                found.append(target)
    return found


def _processes(space: Namespace, report: Report) -> Findings:
    running = [process for process in report.processes if process.running]
    if running:
        yield fine(f"it sees {counted(len(running), 'running process', 'running processes')}")
    else:
        yield note("it sees no running process", f"start one: {RESTART}")
    if hidden := hidden_note(report):
        yield note(hidden)
    known: set[object] = {process.visible_pid or process.pid for process in running}
    known |= {os.getpid(), (space.daemon() or {}).get("pid")}
    for target in [each for each in _meant_to_report(space) if each.pid not in known][:_LISTED]:
        yield note(
            f"{target.name} has the variables, and is not seen",
            f"ask why: itt-collector doctor {target.pid}",
        )


def checkup(space: Namespace) -> Findings:
    try:
        yield fine(f"the agent is {agent_path()}")
    except UserError as error:
        yield problem(str(error), "install itt-collector again")
    yield from variables.stale_paths(os.environ, str)
    yield from variables.allocator_in_front(os.environ)
    yield from shared_memory(str(SHM_FOLDER))
    if SHM_FOLDER.is_dir() and not SHM_FOLDER.stat().st_mode & 0o002:
        yield note(f"not every user may write in {SHM_FOLDER}", f"chmod 1777 {SHM_FOLDER}")
    daemon = ask_daemon(space)
    yield daemon.finding
    if daemon.report:
        yield from _processes(space, daemon.report)

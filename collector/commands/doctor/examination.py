"""Follows the way from a process to the daemon, and names each place where it breaks."""

import os
import re
from pathlib import PurePath

from collector import namespace
from collector.base.text import counted, size
from collector.commands.doctor import variables
from collector.commands.doctor.findings import RESTART, Findings, fine, note, problem, user_name
from collector.commands.doctor.process_info import Patient
from collector.commands.doctor.surroundings import Visit, serve_command, shared_memory, visit_daemon
from collector.commands.run import program_file
from collector.environment import ITT_VARIABLE
from collector.model import Process
from collector.namespace import SHM_FOLDER, Namespace
from collector.views.caveats import caveats

_LEAST_FILE_SIZE_LIMIT = 300 << 10
_WITH_SHIM = f"restart it with the malloc shim: {RESTART}"


def _agent_of(patient: Patient) -> str | None:
    named = map(os.path.basename, variables.named_agents(patient.environment))
    names = {variables.AGENT_NAME, *named}
    for path in patient.mapped_files:
        # After an upgrade the mapped file is gone, and only its name can tell.
        if PurePath(path).name in names and (
            path.endswith(f"/collector/{variables.AGENT_NAME}")
            or program_file.is_agent(patient.sees(path))
        ):
            return path
    return None


def _has_shim(patient: Patient) -> bool:
    paths = variables.preloads(patient.environment)
    return any(variables.is_meant_as_agent(path, patient.environment) for path in paths)


def _has_itt(patient: Patient) -> bool:
    libraries = (path for path in patient.mapped_files if re.search(r"\.so\b|\.node$", path))
    files = [f"{patient.folder}/exe", *map(patient.sees, libraries)]
    return any(program_file.has_itt(file) and not program_file.is_agent(file) for file in files)


def _unreadable_agent(patient: Patient) -> Findings:
    for path in filter(os.path.isabs, variables.named_agents(patient.environment)):
        for part in (*map(str, reversed(PurePath(path).parents)), path):
            access = os.R_OK if part == path else os.X_OK
            if os.path.exists(at := patient.sees(part)) and not patient.may(os.stat(at), access):
                yield problem(
                    f"{user_name(patient.users[-1])} has no permission for {part}, so the process "
                    "cannot read the agent",
                    "install itt-collector where that user can read it, and restart the program",
                )
                return


def _why_not_loaded(patient: Patient) -> Findings:
    environment = patient.environment
    if not variables.named_agents(environment):
        yield problem(
            f"{ITT_VARIABLE} is not set in it, and LD_PRELOAD does not name the agent",
            f"restart it with them: {RESTART} (sudo, systemd and Docker do not pass on a shell's "
            "variables)",
        )
    elif found := [*variables.stale_paths(environment, patient.sees), *_unreadable_agent(patient)]:
        yield from found
    elif _has_shim(patient):
        yield problem(
            "LD_PRELOAD names the agent, but the loader refused it",
            "its reason is at the start of the program's stderr",
        )
    elif _has_itt(patient):
        yield problem(
            "it has ITT annotations, but has made no ITT call yet, so the agent is not loaded",
            f"give it work; or {_WITH_SHIM}",
        )
    else:
        yield problem("it has no ITT annotations, and the malloc shim is not preloaded", _WITH_SHIM)


def _allocator(patient: Patient) -> Findings:
    """What would keep the shim from seeing its heap."""
    yield from variables.allocator_in_front(patient.environment)
    program = f"{patient.folder}/exe"
    if obstacle := program_file.obstacle_to_the_shim(program, patient.executable):
        yield problem(*obstacle)


def _its_shared_memory(patient: Patient) -> Findings:
    path = patient.sees(str(SHM_FOLDER))
    if os.path.isdir(path) and not os.path.samefile(path, SHM_FOLDER):
        yield problem(
            f"it has a private {SHM_FOLDER}, which a daemon out here cannot see",
            "share the daemon's (Docker: --ipc=host; systemd: BindPaths=/dev/shm), or run the "
            "daemon beside it",
        )
    elif not patient.segment:
        yield from shared_memory(path)
        if os.path.isdir(path) and not patient.may(os.stat(path), os.W_OK | os.X_OK):
            yield problem(
                f"{user_name(patient.users[-1])} has no permission to write in {SHM_FOLDER}",
                f"chmod 1777 {SHM_FOLDER}, and restart the program",
            )


def _why_no_segment(patient: Patient) -> Findings:
    """For a process that has the agent, and for which no other cause was found."""
    limit = patient.file_size_limit
    if limit is not None and limit < _LEAST_FILE_SIZE_LIMIT:
        yield problem(
            f"its limit on file sizes, {size(limit)}, leaves no room for shared memory",
            "raise it (ulimit -f; systemd's LimitFSIZE), and restart the program",
        )
        return
    yield problem(
        "it has recorded nothing: it has not allocated since it started or forked, or "
        f"{SHM_FOLDER} was full when it first did",
        "give it work and ask again; if that does not help, restart it",
    )
    if patient.status.get("Seccomp") == "2":
        yield note(
            "it runs under a seccomp filter, which may refuse the agent's system calls",
            "allow those that docs/production.md lists",
        )


def _why_not_listed(segment: re.Match[str], visit: Visit) -> Findings:
    try:
        owner = os.stat(SHM_FOLDER / PurePath(segment[0]).name).st_uid
    except FileNotFoundError:
        yield problem(
            f"its file in {SHM_FOLDER} was removed before this daemon found it",
            "restart the program; if it recurs at logout, set RemoveIPC=no in logind.conf",
        )
        return
    if visit.user not in (None, 0, owner):
        yield problem(
            f"the daemon runs as {user_name(visit.user or 0)}, and has no permission to read the "
            f"shared memory of {user_name(owner)}",
            "run the daemon as root" + f", or as {user_name(owner)}" * bool(owner),
        )
    else:
        yield problem(
            f"the daemon has not taken up {segment[0]}",
            "see its log: the agent may be of a newer release, or the daemon at a limit",
        )


def _what_is_seen(patient: Patient, process: Process) -> Findings:
    domains = [heap.domain for heap in process.heaps if heap.figures.allocations]
    yield fine(f"the daemon sees it as {process.program} ({process.id})")
    if process.collection != "on":
        yield problem(
            f"collection is {process.collection}",
            f"itt-collector resume {patient.pid}"
            + " (only if it called __itt_enable_attach)" * (process.collection == "detached"),
        )
    elif domains:
        yield fine(f"it has {counted(len(domains), 'heap domain')}: {', '.join(domains[:8])}")
    elif not _has_shim(patient):
        yield note("it has made ITT calls, but none about a heap", _WITH_SHIM)
    yield from map(note, caveats([process]))
    if program_file.is_go(f"{patient.folder}/exe"):
        yield note("Go's own heap does not go through malloc; only cgo's blocks are seen")


def _daemon(patient: Patient, ours: Namespace, *, is_reachable: bool) -> Findings:
    segment = patient.segment
    name = segment["space"] if segment else patient.environment.get(namespace.VARIABLE)
    is_set_up = segment or variables.named_agents(patient.environment)
    space = Namespace(name or namespace.DEFAULT) if is_set_up else ours
    if ".run-" in space.name:
        if space.daemon() is not None:
            yield note("it runs under `itt-collector run` or `check`, whose daemon is private")
        else:
            yield problem("it outlived the `run` that started it", f"restart it: {RESTART}")
        return
    if space.name != ours.name:
        served = space.daemon() is not None
        yield problem(
            f"it reports to the namespace {space.name}, and this shell looks at {ours.name}",
            f"export {namespace.VARIABLE}={space.name}"
            if served
            else f"restart it with {namespace.VARIABLE}={ours.name}; or {serve_command(space)}",
        )
        return
    visit = visit_daemon(space)
    yield visit.finding
    if segment and visit.report and is_reachable:
        listed = [process for process in visit.report.processes if process.id == segment["id"]]
        yield from (
            _what_is_seen(patient, listed[0]) if listed else _why_not_listed(segment, visit)
        )


def _examine(patient: Patient, ours: Namespace) -> Findings:
    if patient.is_privileged:
        yield problem(*program_file.privileged(patient.name))
        return
    if obstacle := program_file.obstacle_to_loading(f"{patient.folder}/exe", patient.executable):
        yield problem(*obstacle)
        return
    agent = _agent_of(patient)
    found = [fine(f"the agent is loaded: {agent}")] if agent else list(_why_not_loaded(patient))
    if _has_shim(patient) or not agent:
        found += _allocator(patient)
    in_memory = list(_its_shared_memory(patient))
    in_name = list(variables.bad_namespace(patient.environment))
    found += in_memory + in_name
    if agent and not patient.segment and not any(each.is_problem for each in found):
        found += _why_no_segment(patient)
    yield from found
    if not in_name:
        is_reachable = not any(each.is_problem for each in in_memory)
        yield from _daemon(patient, ours, is_reachable=is_reachable)


def examine(patient: Patient, ours: Namespace) -> Findings:
    if "VmSize" not in patient.status:
        yield problem("it has ended, or is a thread of the kernel", "name a running program's PID")
        return
    try:
        yield from _examine(patient, ours)
    except PermissionError:
        yield problem(
            f"there is no permission to look into it; it runs as {user_name(patient.users[1])}",
            f"ask as root: sudo itt-collector doctor {patient.pid}",
        )
    except (FileNotFoundError, ProcessLookupError):
        yield problem("it ended while it was examined", "start it again, and ask with its new PID")

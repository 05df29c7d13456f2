"""`doctor PID`: checks each step between one process and the daemon, and reports what fails.

The steps are: the program can load the agent, it has loaded it, the agent has made a segment in
the daemon's /dev/shm, a daemon serves that namespace, and the daemon lists the process.
"""

import os
import re
from pathlib import PurePath

from collector import namespace
from collector.base.text import counted, size
from collector.commands.doctor import variables
from collector.commands.doctor.findings import RESTART, Findings, fine, note, problem, user_name
from collector.commands.doctor.process_info import ProcessInfo
from collector.commands.doctor.surroundings import (
    DaemonStatus,
    ask_daemon,
    serve_command,
    shared_memory,
)
from collector.commands.run import program_file
from collector.environment import ITT_VARIABLE, LEAST_FILE_SIZE_LIMIT, preloads
from collector.model import Process
from collector.namespace import SHM_FOLDER, Namespace
from collector.views.caveats import caveats

_WITH_SHIM = f"restart it with the malloc shim: {RESTART}"
_ATTACHED_AGENT = "attached_agent.so"


def _agent_of(target: ProcessInfo) -> str | None:
    """The path of the agent that the process has loaded, if any."""
    named = map(os.path.basename, variables.named_agents(target.environment))
    names = {variables.AGENT_NAME, *named}
    for path in target.loaded_files:
        # After an upgrade the mapped file is gone, and only its name can tell.
        if PurePath(path).name in names and (
            path.endswith(f"/collector/{variables.AGENT_NAME}")
            or program_file.is_agent(target.sees(path))
        ):
            return path
    return None


def _are_variables_lost(target: ProcessInfo) -> bool:
    """Whether we cannot tell if it was started with our variables."""
    return target.has_overwritten_environment and not variables.named_agents(target.environment)


def _has_shim(target: ProcessInfo) -> bool:
    """Whether the agent was preloaded, which is what makes it see malloc."""
    if _are_variables_lost(target):
        # Only LD_PRELOAD can have loaded the agent into a program without ITT annotations.
        return bool(_agent_of(target)) and not _has_itt(target)
    paths = preloads(target.environment)
    return any(variables.is_meant_as_agent(path, target.environment) for path in paths)


def _has_itt(target: ProcessInfo) -> bool:
    libraries = (path for path in target.mapped_files if re.search(r"\.so\b|\.node$", path))
    files = [f"{target.folder}/exe", *map(target.sees, libraries)]
    return any(program_file.has_itt(file) and not program_file.is_agent(file) for file in files)


def _unreadable_agent(target: ProcessInfo) -> Findings:
    for path in filter(os.path.isabs, variables.named_agents(target.environment)):
        for part in (*map(str, reversed(PurePath(path).parents)), path):
            access = os.R_OK if part == path else os.X_OK
            if os.path.exists(at := target.sees(part)) and not target.may(os.stat(at), access):
                yield problem(
                    f"{user_name(target.users[-1])} has no permission for {part}, so the process "
                    "cannot read the agent",
                    "install itt-collector where that user can read it, and restart the program",
                )
                return


def _unexecutable_agent(target: ProcessInfo) -> Findings:
    for path in variables.named_agents(target.environment):
        if os.path.exists(at := target.sees(path)) and os.statvfs(at).f_flag & os.ST_NOEXEC:
            yield problem(
                f"it may not run code from {path}: for this process, that is mounted noexec",
                "if systemd's NoExecPaths does that, run `itt-collector install-service --target "
                "SERVICE`; otherwise install the agent elsewhere; then restart the program",
            )


def _was_attached(target: ProcessInfo) -> bool:
    return any(_ATTACHED_AGENT in path for path in target.mapped_files)


def _attach_or(target: ProcessInfo, restart: str) -> str:
    return f"attach to it: itt-collector attach {target.pid}; or {restart}"


def _why_not_loaded(target: ProcessInfo) -> Findings:
    environment = target.environment
    if _are_variables_lost(target):
        cause = "has loaded no ITT library" if _has_itt(target) else "has no ITT annotations"
        yield problem(
            f"it {cause}, and the malloc shim is not preloaded", _attach_or(target, _WITH_SHIM)
        )
        yield note(
            "it has written its title over its environment, so doctor cannot check the variables "
            "that it was started with",
            "compare them with `itt-collector env --malloc`, and look at the start of its stderr",
        )
    elif not variables.named_agents(environment):
        yield problem(
            f"{ITT_VARIABLE} is not set in it, and LD_PRELOAD does not name the agent",
            _attach_or(
                target,
                f"restart it with them: {RESTART} (sudo, systemd and Docker do not pass on a "
                "shell's variables)",
            ),
        )
    elif found := [
        *variables.stale_paths(environment, target.sees),
        *_unreadable_agent(target),
        *_unexecutable_agent(target),
    ]:
        yield from found
    elif _has_shim(target):
        yield problem(
            "LD_PRELOAD names the agent, but the loader refused it",
            "its reason is at the start of the program's stderr",
        )
    elif _has_itt(target):
        yield problem(
            "it has ITT annotations, but has made no ITT call yet, so the agent is not loaded",
            f"give it work; or {_WITH_SHIM}",
        )
    else:
        yield problem(
            "it has no ITT annotations, and the malloc shim is not preloaded",
            _attach_or(target, _WITH_SHIM),
        )


def _allocator(target: ProcessInfo) -> Findings:
    """Allocators that take the calls of malloc before the shim can see them."""
    yield from variables.allocator_in_front(target.environment)
    program = f"{target.folder}/exe"
    if obstacle := program_file.obstacle_to_the_shim(program, target.executable):
        yield problem(*obstacle)


def _its_shared_memory(target: ProcessInfo) -> Findings:
    path = target.sees(str(SHM_FOLDER))
    if os.path.isdir(path) and not os.path.samefile(path, SHM_FOLDER):
        yield problem(
            f"it has a private {SHM_FOLDER}, which a daemon out here cannot see",
            "share the daemon's (Docker: --ipc=host; systemd: BindPaths=/dev/shm), or run the "
            "daemon beside it",
        )
    elif not target.segment:
        yield from shared_memory(path)
        if os.path.isdir(path) and not target.may(os.stat(path), os.W_OK | os.X_OK):
            yield problem(
                f"{user_name(target.users[-1])} has no permission to write in {SHM_FOLDER}",
                f"chmod 1777 {SHM_FOLDER}, and restart the program",
            )


def _why_no_segment(target: ProcessInfo) -> Findings:
    """The remaining causes for a process that has loaded the agent but has no segment."""
    limit = target.file_size_limit
    if limit is not None and limit < LEAST_FILE_SIZE_LIMIT:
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
    if target.status.get("Seccomp") == "2":
        yield note(
            "it runs under a seccomp filter, which may refuse the agent's system calls",
            "allow those that docs/production.md lists",
        )


def _why_not_listed(segment: re.Match[str], daemon: DaemonStatus) -> Findings:
    """Why a daemon that answers does not list a process that has a segment."""
    try:
        owner = os.stat(SHM_FOLDER / PurePath(segment[0]).name).st_uid
    except FileNotFoundError:
        yield problem(
            f"its file in {SHM_FOLDER} was removed before this daemon found it",
            "restart the program; if it recurs at logout, set RemoveIPC=no in logind.conf",
        )
        return
    if daemon.report and daemon.report.hidden_processes and owner != os.geteuid():
        yield problem(
            f"its figures belong to {user_name(owner)}, and the daemon hides them from you",
            "ask as root, or have the daemon started with `--reader` and your user name",
        )
    elif daemon.user not in (None, 0, owner):
        yield problem(
            f"the daemon runs as {user_name(daemon.user or 0)}, and has no permission to read the "
            f"shared memory of {user_name(owner)}",
            "run the daemon as root" + f", or as {user_name(owner)}" * bool(owner),
        )
    else:
        yield problem(
            f"the daemon has not opened {segment[0]}",
            "see its log: the agent may be of a newer release, or the daemon at a limit",
        )


def _what_is_seen(target: ProcessInfo, process: Process) -> Findings:
    domains = [heap.domain for heap in process.heaps if heap.figures.allocations]
    yield fine(f"the daemon sees it as {process.program} ({process.id})")
    if process.attached_at and process.collection == "detached":
        yield problem("it has been detached", f"itt-collector attach {target.pid}")
    elif process.collection != "on":
        yield problem(
            f"collection is {process.collection}",
            f"itt-collector resume {target.pid}"
            + " (only if it called __itt_enable_attach)" * (process.collection == "detached"),
        )
    elif domains:
        yield fine(f"it has {counted(len(domains), 'heap domain')}: {', '.join(domains[:8])}")
    elif not (process.attached_at or _has_shim(target)):
        yield note("it has made ITT calls, but none about a heap", _WITH_SHIM)
    yield from map(note, caveats([process]))
    if program_file.is_go(f"{target.folder}/exe"):
        yield note("Go's own heap does not go through malloc; only cgo's blocks are seen")


def _daemon(target: ProcessInfo, ours: Namespace, *, is_reachable: bool) -> Findings:
    """Checks the daemon's side. `is_reachable` says that the process can use its /dev/shm."""
    segment = target.segment
    name = segment["space"] if segment else target.environment.get(namespace.VARIABLE)
    is_set_up = segment or variables.named_agents(target.environment)
    space = Namespace(name or namespace.DEFAULT) if is_set_up else ours
    if ".run-" in space.name:
        if space.daemon() is not None:
            yield note("it runs under `itt-collector run` or `check`, whose daemon is private")
        elif _was_attached(target):
            yield problem("its `attach --for` was killed", f"itt-collector detach {target.pid}")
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
    daemon = ask_daemon(space)
    yield daemon.finding
    if segment and daemon.report and is_reachable:
        listed = [process for process in daemon.report.processes if process.id == segment["id"]]
        yield from (
            _what_is_seen(target, listed[0]) if listed else _why_not_listed(segment, daemon)
        )


def _examine(target: ProcessInfo, ours: Namespace) -> Findings:
    if target.segment and _was_attached(target):
        yield fine("the agent was loaded by `itt-collector attach`")
        yield from _daemon(target, ours, is_reachable=True)
        return
    if target.is_privileged:
        yield problem(*program_file.privileged(target.name))
        return
    if obstacle := program_file.obstacle_to_loading(f"{target.folder}/exe", target.executable):
        yield problem(*obstacle)
        return
    agent = _agent_of(target)
    found = [fine(f"the agent is loaded: {agent}")] if agent else list(_why_not_loaded(target))
    if _has_shim(target) or not agent:
        found += _allocator(target)
    in_memory = list(_its_shared_memory(target))
    in_name = list(variables.bad_namespace(target.environment))
    found += in_memory + in_name
    if agent and not target.segment and not any(each.is_problem for each in found):
        found += _why_no_segment(target)
    yield from found
    if not in_name:
        is_reachable = not any(each.is_problem for each in in_memory)
        yield from _daemon(target, ours, is_reachable=is_reachable)


def examine(target: ProcessInfo, ours: Namespace) -> Findings:
    if "VmSize" not in target.status:
        yield problem("it has ended, or is a thread of the kernel", "name a running program's PID")
        return
    try:
        yield from _examine(target, ours)
    except PermissionError:
        yield problem(
            f"there is no permission to look into it; it runs as {user_name(target.users[1])}",
            f"ask as root: sudo itt-collector doctor {target.pid}",
        )
    except (FileNotFoundError, ProcessLookupError):
        yield problem("it ended while it was examined", "start it again, and ask with its new PID")

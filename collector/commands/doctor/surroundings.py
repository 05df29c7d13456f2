"""Checks the two things that every process needs: room in /dev/shm, and a daemon."""

import contextlib
import os
from typing import NamedTuple

from collector import namespace
from collector.base.errors import UserError, reason
from collector.base.text import size
from collector.client import loading
from collector.commands.doctor.findings import Finding, Findings, fine, problem
from collector.commands.doctor.process_info import ProcessInfo
from collector.model import Report
from collector.namespace import SHM_FOLDER, SMALLEST_SEGMENT, Namespace


def shared_memory(path: str) -> Findings:
    """Checks a /dev/shm. `path` leads to ours, or to the one that some process sees."""
    try:
        room = os.statvfs(path)
    except OSError as error:
        yield problem(
            f"{SHM_FOLDER} cannot be used: {reason(error)}", f"mount a tmpfs at {SHM_FOLDER}"
        )
        return
    free, total = room.f_bavail * room.f_frsize, room.f_blocks * room.f_frsize
    if room.f_flag & os.ST_RDONLY:
        yield problem(f"{SHM_FOLDER} is read-only", f"mount -o remount,rw {SHM_FOLDER}")
    elif (total and free - total // 2 < SMALLEST_SEGMENT) or (room.f_files and not room.f_favail):
        yield problem(
            f"{SHM_FOLDER} is full: {size(free)} of {size(total)} is free, and the agent always "
            "leaves half of it to other programs",
            "remove files there, or enlarge it (mount -o remount,size=1G; Docker's --shm-size), "
            "and restart the program",
        )
    else:
        yield fine(f"{SHM_FOLDER} has {size(free) if room.f_blocks else 'unlimited room'} free")


def served_namespaces() -> list[str]:
    with contextlib.suppress(OSError):
        names = sorted(lock.stem for lock in SHM_FOLDER.glob("*.daemon"))
        return [name for name in names if ".run-" not in name and _is_served(name)]
    return []


def _is_served(name: str) -> bool:
    with contextlib.suppress(UserError):
        return Namespace(name).daemon() is not None
    return False


def serve_command(space: Namespace) -> str:
    setting = f"{namespace.VARIABLE}={space.name} " * (space.name != namespace.DEFAULT)
    return f"{setting}itt-collector serve"


class DaemonStatus(NamedTuple):
    """The result of asking a namespace's daemon for its list of processes."""

    finding: Finding
    report: Report | None = None  # None if it did not answer
    user: int | None = None  # the daemon's, if known


def _daemon_process(about: dict[str, object]) -> ProcessInfo | None:
    """The process that a daemon's lock file names, or None if it is in another PID namespace."""
    with contextlib.suppress(UserError, OSError, ValueError):
        process = ProcessInfo(int(str(about.get("pid"))))
        return process if b"serve" in (process.folder / "cmdline").read_bytes() else None
    return None


def ask_daemon(space: Namespace) -> DaemonStatus:
    if (about := space.daemon()) is None:
        fix = f"start one: {serve_command(space)}"
        if others := served_namespaces()[:8]:
            fix += f"; or set {namespace.VARIABLE} to one that is served: {', '.join(others)}"
        return DaemonStatus(problem(f"no daemon serves the namespace {space.name}", fix))
    process, url = _daemon_process(about), str(about.get("url"))
    if process and process.status["State"][:1] in "Tt":
        return DaemonStatus(
            problem(f"the daemon is stopped (pid {process.pid})", f"kill -CONT {process.pid}")
        )
    user = process.users[-1] if process else None
    try:
        report = loading.load_brief(url)
    except UserError as error:
        fix = "see the daemon's log; if it is in a container, run doctor in that container"
        return DaemonStatus(problem(f"a daemon holds the namespace, but {error}", fix), None, user)
    return DaemonStatus(fine(f"a daemon serves the namespace {space.name} at {url}"), report, user)

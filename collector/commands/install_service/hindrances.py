"""Reasons, apart from its sandbox, why a service would start normally and yet not report."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from collector.base import install_paths
from collector.commands.install_service import existing
from collector.commands.install_service.existing import Service, words_of
from collector.commands.run import program_file
from collector.environment import ITT_VARIABLE, LEAST_FILE_SIZE_LIMIT

_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "ctr", "systemd-nspawn")


def _overridden(service: Service, variable: str) -> Iterator[str]:
    """Where the service sets or clears `variable` with more force than our drop-in."""
    places = [
        f"the Environment line of {each.file.name}"
        for each in service.assignments
        if each.key == "Environment"
        and each.is_after_ours
        and existing.variable_in(each.value, variable) is not None
    ]
    places += [
        f"EnvironmentFile={value}"
        for value in service.values("EnvironmentFile")
        if re.search(rf"(?m)^\s*{variable}\s*=", existing.environment_file(service.root, value))
    ]
    if any(variable in words_of(value) for value in service.values("UnsetEnvironment")):
        places.append("UnsetEnvironment")
    if re.search(rf"\b{variable}=|\benv +(-i?|--ignore-environment) ", service.last("ExecStart")):
        places.append("ExecStart")
    for place in places:
        yield (
            f"it sets or clears {variable} in {place}, which outranks ours; "
            f"put {install_paths.AGENT} first in the variable there"
        )


def _in_program(service: Service, *, malloc: bool) -> Iterator[str]:
    name = next(iter(words_of(service.last("ExecStart"))), "").lstrip("@-:+!|")
    if os.path.basename(name) in _CONTAINER_TOOLS:
        yield "it starts a container, which gets neither its variables nor the agent"
        return
    root = install_paths.under(service.root, Path(service.last("RootDirectory")))
    path = str(existing.resolved(root, install_paths.under(root, Path(name))))
    if not os.path.isfile(path):
        return
    obstacle = program_file.obstacle_to_loading(path, name)
    if malloc:
        obstacle = obstacle or program_file.obstacle_to_the_shim(path, name)
    if service.last("User") not in ("", "root", "0") and _gains_privileges(service, path):
        obstacle = program_file.privileged(name)
    if obstacle:
        yield f"{obstacle.cause}; {obstacle.fix}"


def _gains_privileges(service: Service, path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.getxattr(path, "security.capability"):
            return True
    ignores_bits = service.last("NoNewPrivileges").lower() in ("yes", "true", "on", "1")
    return bool(os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID)) and not ignores_bits


def _in_limits(service: Service) -> Iterator[str]:
    limit = re.fullmatch(r"([0-9]+)(K?)(:.*)?", service.last("LimitFSIZE"))
    if limit and int(limit[1]) * (1024 if limit[2] else 1) < LEAST_FILE_SIZE_LIMIT:
        yield f"LimitFSIZE={limit[0]} leaves no room for its file in /dev/shm; raise the limit"
    for key in ("AppArmorProfile", "SELinuxContext"):
        if service.last(key):
            yield f"its {key} must let it map {install_paths.AGENT} and create files in /dev/shm"


def hindrances(service: Service, *, malloc: bool) -> Iterator[str]:
    """Each cause, with its fix. None of them harms the service, so they are only warnings."""
    yield from _overridden(service, "LD_PRELOAD" if malloc else ITT_VARIABLE)
    yield from _in_program(service, malloc=malloc)
    yield from _in_limits(service)
    with contextlib.suppress(OSError):
        agent = install_paths.under(service.root, install_paths.AGENT)
        if os.statvfs(next(filter(Path.exists, agent.parents))).f_flag & os.ST_NOEXEC:
            yield f"{agent.parent} is on a file system that is mounted noexec; remount it"

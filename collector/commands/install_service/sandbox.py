"""Works out what a service's systemd sandbox must allow so that the agent works in it.

The agent needs three things: its own file, which must be visible and executable; the machine's
/dev/shm, which must be writable; and a few system calls. Where a directive takes one of them
away, a line in our drop-in usually gives back just that. Where none can, the service is refused.
"""

import re
import subprocess
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from collector.base import install_paths
from collector.commands.install_service.existing import Service, words_of
from collector.namespace import SHM_FOLDER

# Every system call that the agent makes. A test compares this with the agent's source.
AGENT_SYSTEM_CALLS = frozenset(
    """
    clock_gettime close exit_group fchmod flock fstat ftruncate futex getcpu getcwd getdents64
    geteuid getpid getppid gettid madvise mmap mprotect mremap munlock munmap newfstatat openat
    prctl pread64 prlimit64 process_vm_readv read readlinkat renameat2 rt_sigaction rt_sigprocmask
    statfs tgkill unlinkat write
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
# The whole folder, because an upgrade replaces the file, and a mount would keep the old one.
_AGENT_FOLDER = PurePosixPath(install_paths.AGENT.parent)
_SHM = PurePosixPath(SHM_FOLDER)
_BINDS = ("BindPaths", "BindReadOnlyPaths")


class Allowance(NamedTuple):
    """Lines for the drop-in that make an exception in the sandbox."""

    lines: tuple[str, ...]
    purpose: str  # completes "the drop-in ..."


class Refusal(NamedTuple):
    """A directive that keeps the agent out, and that the drop-in cannot or should not undo."""

    cause: str


Outcome = Allowance | Refusal


class _Rule(NamedTuple):
    """One path that a directive lists."""

    key: str
    path: PurePosixPath
    source: str  # for a bind mount, what is mounted there

    def __str__(self) -> str:
        return f"{self.key}={self.path}"


def _rules(service: Service, *keys: str) -> Iterator[_Rule]:
    for key in keys:
        for word in (word for value in service.values(key) for word in words_of(value)):
            source, _, rest = word.lstrip("-+").partition(":")
            is_mount = key in (*_BINDS, "MountImages")
            path = (is_mount and rest.partition(":")[0]) or source
            yield _Rule(key, PurePosixPath(path), source)


def _deciding_rule(service: Service, path: PurePosixPath, *keys: str) -> _Rule | None:
    """The rule that applies to `path`: the nearest above it, or on a tie that of the first key."""
    above = (rule for rule in _rules(service, *keys) if path.is_relative_to(rule.path))
    return max(above, key=lambda rule: len(rule.path.parts), default=None)


def _visibility(service: Service, path: PurePosixPath, bind: str, what: str) -> Iterator[Outcome]:
    """Checks that the service sees the machine's own `path`. `bind` is the directive to add."""
    if closed := _deciding_rule(service, path, "InaccessiblePaths"):
        yield Refusal(f"{closed} hides {what}, and systemd allows no exception below it; narrow it")
        return
    line = f"{bind}=-{path.parent if path.suffix else path}"
    rule = _deciding_rule(service, path, *_BINDS, "MountImages", "TemporaryFileSystem")
    if rule and rule.key in _BINDS and PurePosixPath(rule.source) == rule.path:
        return
    root = next(filter(service.last, ("RootImage", "RootDirectory")), None)
    if rule and (rule.key != "TemporaryFileSystem" or rule.path == path):
        yield Refusal(f"{rule} mounts something else over {what}; remove it, or add {line}")
    elif not rule and root == "RootImage":
        # The image may be read-only, and the service would not start without a mount point.
        yield Refusal(f"its RootImage lacks {what}; make the folder inside its root and add {line}")
    elif rule or root:
        yield Allowance((line,), f"mounts {what} inside its root, because of {rule or root}")


def _exception(
    service: Service, path: PurePosixPath, forbidding: tuple[str, ...], allowing: str, verb: str
) -> Iterator[Outcome]:
    """Checks a pair of directives of which one forbids, and the other makes exceptions."""
    rule = _deciding_rule(service, path, *forbidding, allowing)
    if not rule or rule.key == allowing:
        return
    folder = path.parent if path.suffix else path
    if rule.path.is_relative_to(folder):
        yield Refusal(f"{rule} does not let it {verb} {path}; remove that path")
    else:
        # "+" makes the path count from the service's own root.
        prefix = "-+" if service.last("RootDirectory") or service.last("RootImage") else "-"
        line = f"{allowing}={prefix}{folder}"
        yield Allowance((line,), f"lets it {verb} {folder}, because of {rule}")


def _calls_in(name: str) -> set[str]:
    """Expands a group such as @system-service. Raises OSError if systemd cannot be asked."""
    if not name.startswith("@"):
        return {name}
    listing = subprocess.run(["systemd-analyze", "syscall-filter", name], capture_output=True)
    members = re.findall(r"(?m)^\s+(@?[\w-]+)$", listing.stdout.decode(errors="replace"))
    return {call for member in members for call in _calls_in(member)}


def _forbidden_calls(filters: list[str]) -> set[str]:
    """The agent's calls that these values of SystemCallFilter forbid.

    The first value decides whether unlisted calls are allowed. Each value then allows the calls
    that it lists, or forbids them if it starts with "~".
    """
    forbidden = set() if filters[0].startswith("~") else AGENT_SYSTEM_CALLS - _calls_in("@default")
    for value in filters:
        names = (word.partition(":")[0] for word in words_of(value.removeprefix("~")))
        listed = {call for name in names for call in _calls_in(name)} & AGENT_SYSTEM_CALLS
        forbidden = forbidden | listed if value.startswith("~") else forbidden - listed
    return set(forbidden)


def _system_calls(service: Service) -> Iterator[Outcome]:
    if not (filters := service.values("SystemCallFilter")):
        return
    try:
        forbidden = _forbidden_calls(filters)
    except OSError:  # an image is being built on a machine without systemd
        forbidden = set(AGENT_SYSTEM_CALLS)
    if calls := " ".join(sorted(forbidden)):
        # Should the service lose its own filter, ours would be first, and would forbid every call
        # that it does not list. Forbidding an obsolete call beforehand prevents that.
        lines = "SystemCallFilter=~_sysctl", f"SystemCallFilter={calls}"
        yield Allowance(lines, f"allows the system calls {calls}, because of its SystemCallFilter")


def _file_systems(service: Service) -> Iterator[Outcome]:
    values = service.values("RestrictFileSystems")
    is_allowed = not values or values[0].startswith("~")
    for value in values:
        if {"tmpfs", "@temporary", "@known"} & set(words_of(value.removeprefix("~"))):
            is_allowed = not value.startswith("~")
    if not is_allowed:
        yield Refusal(f"RestrictFileSystems keeps it out of {_SHM}; allow tmpfs there")


def _outcomes(service: Service) -> Iterator[Outcome]:
    agent = _AGENT_FOLDER / install_paths.AGENT.name
    yield from _visibility(service, agent, "BindReadOnlyPaths", "the agent")
    yield from _exception(service, agent, ("NoExecPaths",), "ExecPaths", "run code from")
    yield from _visibility(service, _SHM, "BindPaths", f"the machine's {_SHM}")
    read_only = ("ReadOnlyPaths", "BindReadOnlyPaths")
    yield from _exception(service, _SHM, read_only, "ReadWritePaths", "write in")
    yield from _system_calls(service)
    yield from _file_systems(service)


def examine(service: Service) -> tuple[list[Allowance], list[Refusal]]:
    """What the drop-in must allow, and what keeps the agent out all the same."""
    outcomes = list(_outcomes(service))
    allowances = [outcome for outcome in outcomes if isinstance(outcome, Allowance)]
    refusals = [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
    for key in {line.partition("=")[0] for each in allowances for line in each.lines}:
        if service.is_reset_after_ours(key):
            refusals.append(
                Refusal(
                    f"a drop-in that systemd reads after {install_paths.DROP_IN_NAME} clears "
                    f"{key}; rename it so that it sorts first"
                )
            )
    return allowances, refusals

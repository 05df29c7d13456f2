"""The daemon's limit on memory: where it comes from, and how it is shared out."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from collector.base.values import LEAST_MEMORY

MOST_PROCESSES = 4096
# The daemon's own costs, each measured while it was making a report, and rounded up.
_BYTES_PER_ENDED_RECORD = 1 << 10
_BYTES_PER_PROCESS = 96 << 10
_INTERPRETER_BYTES = 72 << 20
# Descriptors for sockets, pipes and files. Each of the others can hold one segment open.
_OWN_DESCRIPTORS = 48

_CGROUPS = Path("/sys/fs/cgroup")


class Retention(NamedTuple):
    """Limits on the ended processes that are kept in memory. One is kept whatever its size."""

    processes: int
    records: int  # sites, locations and modules, which take most of the memory


class Budget(NamedTuple):
    """The daemon's limit on memory, divided among its uses."""

    memory_bytes: int  # the whole limit
    block_bytes: int  # for the engine's tables of live blocks
    site_bytes: int  # for the engine's figures by site
    processes: int  # how many running processes can be followed at once
    retention: Retention
    history_bytes: int = 0  # for the running processes' histories
    reply_bytes: int = 0  # for the reports that are being made or sent


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of our cgroup and of each one above it, under cgroups v1 or v2."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            own = PurePosixPath(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):
                    yield int((_CGROUPS / controllers / folder / name).read_text())


def usual_memory(share_of_machine: float) -> int:
    """The limit when --max-memory is not given."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    # Take only part of each outer limit. The symbol worker shares our cgroup, and mapped segments
    # and threads' stacks use address space without using memory.
    limits = [int(machine * share_of_machine), *(limit * 3 // 4 for limit in _cgroup_limits())]
    for kind, parts in ((resource.RLIMIT_DATA, 2), (resource.RLIMIT_AS, 4)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit // parts)
    return max(LEAST_MEMORY, min(limits))


def share_out(memory_bytes: int, most_retained: Retention) -> Budget:
    spare = memory_bytes - _INTERPRETER_BYTES
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - _OWN_DESCRIPTORS
    records = min(most_retained.records, spare // 8 // _BYTES_PER_ENDED_RECORD)
    return Budget(
        memory_bytes,
        block_bytes=spare // 2,
        site_bytes=spare // 8,
        reply_bytes=spare // 16,
        history_bytes=spare // 16,
        processes=max(1, min(MOST_PROCESSES, descriptors, spare // 8 // _BYTES_PER_PROCESS)),
        retention=most_retained._replace(records=records),
    )

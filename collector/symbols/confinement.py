"""Limits what the symbol worker and the downloads of debug files can do.

Any user can make the worker parse a file, by running it under the agent. So the worker gives up
its privileges first, and a bug in a parser gains that user nothing.
"""

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
from pathlib import Path

_NOBODY = 65534
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
# The daemon must get the processor first: a target may be waiting for it to read events.
_NICENESS = 10

_libc = ctypes.CDLL(None, use_errno=True)


def _call_with_capabilities(function: str) -> list[int]:
    """Calls capget or capset with empty capability sets, and returns the sets after the call."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if _libc[function](header, sets) != 0:
        raise OSError(ctypes.get_errno(), f"{function} failed")
    return list(sets)


def is_privileged() -> bool:
    return os.geteuid() == 0 or any(_call_with_capabilities("capget"))


def die_with(lifeline: int) -> None:
    """Has the kernel kill this process when the daemon closes the other end of this pipe, or dies.

    A pipe in asynchronous mode signals its owner when its last writer closes it, and F_SETSIG
    makes that signal SIGKILL. This works while the worker is busy or stopped, and the daemon needs
    no right to signal it.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def lower_priority() -> None:
    os.nice(_NICENESS)
    # If the cgroup runs out of memory, the OOM killer should take the worker and not the daemon.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def confine(*, may_write: bool = False) -> None:
    """Drops all privilege. Import everything first: our own files may be unreadable afterwards."""
    if os.geteuid() == 0:
        # A container may lack that user, or the right to become it.
        with contextlib.suppress(OSError):
            os.setgroups([])
            os.setresgid(_NOBODY, _NOBODY, _NOBODY)
            os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    if is_privileged():
        _call_with_capabilities("capset")  # this empties the ambient set too
    for option, value in ((_PR_SET_NO_NEW_PRIVS, 1), (_PR_SET_DUMPABLE, 0)):
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    for limit in (resource.RLIMIT_NPROC, resource.RLIMIT_CORE):
        resource.setrlimit(limit, (0, 0))
    if not may_write:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

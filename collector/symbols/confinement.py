"""Takes from the worker all that parsing does not need, since any user can hand it a file."""

import contextlib
import ctypes
import os
import resource
from pathlib import Path

_NOBODY = 65534
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
# Names can wait; the drain, and so the target, cannot.
_NICENESS = 10

_libc = ctypes.CDLL(None, use_errno=True)


def _call_with_capabilities(function: str) -> list[int]:
    """Passes empty sets, and returns what they hold afterwards."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if _libc[function](header, sets) != 0:
        raise OSError(ctypes.get_errno(), f"{function} failed")
    return list(sets)


def is_privileged() -> bool:
    return os.geteuid() == 0 or any(_call_with_capabilities("capget"))


def give_way() -> None:
    os.nice(_NICENESS)
    # Under a limit that we share with the daemon, we are the one to be killed.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def confine() -> None:
    """Afterwards the installation may be unreadable, so everything must have been imported."""
    if os.geteuid() == 0:
        # A container may lack that user, or the right to become it.
        with contextlib.suppress(OSError):
            os.setgroups([])
            os.setresgid(_NOBODY, _NOBODY, _NOBODY)
            os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    if is_privileged():
        _call_with_capabilities("capset")  # the ambient set goes with the permitted one
    for option, value in ((_PR_SET_NO_NEW_PRIVS, 1), (_PR_SET_DUMPABLE, 0)):
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    for limit in (resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC, resource.RLIMIT_CORE):
        resource.setrlimit(limit, (0, 0))

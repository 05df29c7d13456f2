"""Runs the scan in a second process, which tidies up even if the command is killed.

A scan has steps that it should finish: restarting the calls that its stop interrupted, and having
the target reap its forked copy. The worker is in a session of its own, so neither Ctrl-Z nor a
signal to the command's process group reaches it. When the command dies the worker gets SIGTERM,
which it holds off until those steps are done.
"""

import contextlib
import ctypes
import os
import resource
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from collector.base.errors import UserError, say
from collector.tracee.status import read_status

CANNOT_TELL = 4
_SET_PARENT_DEATH_SIGNAL = 1
# Of the memory that is free, the share that the worker may take.
_SHARE_OF_ROOM = 0.9


def limit_memory(room: int) -> None:
    """Makes an allocation fail before it can bring the kernel to kill something for memory."""
    used = int(read_status(os.getpid())["VmData"].split()[0]) << 10
    limit, ceiling = (
        used + int(max(room, 0) * _SHARE_OF_ROOM),
        resource.getrlimit(resource.RLIMIT_DATA)[1],
    )
    if ceiling == resource.RLIM_INFINITY or limit < ceiling:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))


def _work(parent: int, scan: Callable[[], int]) -> NoReturn:
    status = CANNOT_TELL
    try:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGTERM))
        with contextlib.suppress(OSError):  # if memory runs out, this is the process to kill
            Path("/proc/self/oom_score_adj").write_text("1000")
        # Only the tracer's own thread holds signals off, so NumPy must not start others.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        if os.getppid() == parent:
            status = scan()
    except UserError as error:
        say(str(error))
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def run(scan: Callable[[], int]) -> int:
    """Returns the exit status that `scan` returns in the worker."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the status would be lost
    parent = os.getpid()
    if not (worker := os.fork()):
        _work(parent, scan)
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    except KeyboardInterrupt:
        os.kill(worker, signal.SIGTERM)
        os.waitpid(worker, 0)
        raise
    if status < 0:
        raise UserError(f"the scan was ended by {signal.strsignal(-status)!r}", CANNOT_TELL)
    return status

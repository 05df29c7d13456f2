"""Finds the folder in /proc through which a running process can be read.

/proc/PID describes the process's main thread. If that thread calls pthread_exit, the process goes
on, but the folder shows a zombie: its maps, statm, environ and cmdline are empty, and its exe and
root lead nowhere. The folder of any other thread still has all of them.
"""

import contextlib
import os
from pathlib import Path


def _has_memory(thread: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/statm", "rb", buffering=0) as statm:
        return statm.read(2) not in (b"", b"0 ")
    return False


def live_thread(pid: int) -> int:
    """The id of the process's oldest thread that has not ended, or `pid` if there is none."""
    if not _has_memory(pid):
        with contextlib.suppress(OSError):
            return next(filter(_has_memory, map(int, os.listdir(f"/proc/{pid}/task"))), pid)
    return pid


def live_folder(pid: int) -> Path:
    """/proc/PID, or another thread's folder if the main thread has ended."""
    return Path(f"/proc/{live_thread(pid)}")

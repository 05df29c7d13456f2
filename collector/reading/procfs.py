"""What /proc says of a segment's process."""

import contextlib
import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from collector.base.threads import live_folder, live_thread
from collector.namespace import exclusive_lockers

if TYPE_CHECKING:  # `run` imports this module before it has loaded the engine
    from collector.ring import Segment

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_PARENT_FIELD, _START_FIELD = 4, 22


def pid_of_segment(file_name: str, inode: int, claimed_pid: int) -> int | None:
    """The process's PID as we see it. In a container, the PID in its header is a different one."""
    number, name = f" {inode} ".encode(), file_name.encode()

    def maps_segment(pid: int) -> bool:
        with contextlib.suppress(OSError), (live_folder(pid) / "maps").open("rb") as maps:
            return any(number in line and name in line for line in maps)
        return False

    if maps_segment(claimed_pid):
        return claimed_pid
    return next(filter(maps_segment, exclusive_lockers(inode)), None)


def visible_pid(segment: "Segment") -> int | None:
    return pid_of_segment(segment.file_name, segment.inode, segment.header.pid)


def _number_in_stat(pid: int, field: int) -> int | None:
    """Fields are numbered as in proc(5). The second is a name, which may hold blanks."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[field - 3])
    return None


def parent_of(pid: int) -> int | None:
    """The parent's PID from the kernel. The one in a segment's header could be forged."""
    return _number_in_stat(pid, _PARENT_FIELD)


def identity(pid: int) -> tuple[int, int] | None:
    """The PID with its start in clock ticks. Exec keeps both, and no later process has the same."""
    ticks = _number_in_stat(pid, _START_FIELD)
    return None if ticks is None else (pid, ticks)


def forked_at(pid: int) -> float:
    """The Unix time at which the process got its PID. Infinity if it has gone."""
    if not (found := identity(pid)):
        return math.inf
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted_at + found[1] / os.sysconf("SC_CLK_TCK")


def _resident_pages(thread: int) -> int:
    try:
        with open(f"/proc/{thread}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1])
    except (OSError, IndexError):
        return 0


def resident_bytes(pid: int) -> int | None:
    return (_resident_pages(pid) or _resident_pages(live_thread(pid))) * _PAGE_BYTES or None

"""What /proc says of a segment's process."""

import contextlib
import os
from pathlib import Path

from collector.base.threads import live_folder, live_thread
from collector.namespace import exclusive_lockers
from collector.ring import Segment

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")


def _maps_segment(pid: int, segment: Segment) -> bool:
    inode, name = f" {segment.inode} ".encode(), segment.file_name.encode()
    with contextlib.suppress(OSError), (live_folder(pid) / "maps").open("rb") as maps:
        return any(inode in line and name in line for line in maps)
    return False


def visible_pid(segment: Segment) -> int | None:
    """The process's PID as we see it. In a container, the PID in its header is a different one."""
    pid: int = segment.header.pid
    if _maps_segment(pid, segment):
        return pid
    lockers = exclusive_lockers(segment.inode)
    return next((pid for pid in lockers if _maps_segment(pid, segment)), None)


def parent_of(pid: int) -> int | None:
    """The parent's PID from the kernel. The one in a segment's header could be forged."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def resident_bytes(pid: int) -> int | None:
    try:
        with open(f"/proc/{live_thread(pid)}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE_BYTES or None
    except (OSError, IndexError):
        return None

"""Finds a segment's process in /proc, where its own PID may name another or none."""

import contextlib
import os
import re
from pathlib import Path

from collector.ring import Segment

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")


def _maps_segment(pid: int, segment: Segment) -> bool:
    inode, name = f" {segment.inode} ".encode(), segment.file_name.encode()
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/maps").open("rb") as maps:
        return any(inode in line and name in line for line in maps)
    return False


def _lockers(segment: Segment) -> list[int]:
    """The kernel gives these PIDs as our namespace sees them."""
    with contextlib.suppress(OSError):
        lock = rf"FLOCK +\w+ +WRITE +(\d+) \w+:\w+:{segment.inode} "
        return list(map(int, re.findall(lock, Path("/proc/locks").read_text())))
    return []


def visible_pid(segment: Segment) -> int | None:
    pid: int = segment.header.pid
    if _maps_segment(pid, segment):
        return pid
    return next((pid for pid in _lockers(segment) if _maps_segment(pid, segment)), None)


def resident_bytes(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE_BYTES or None
    except (OSError, IndexError):
        return None

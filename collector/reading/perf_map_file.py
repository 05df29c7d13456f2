"""Finds and opens a process's perf map, /tmp/perf-PID.map.

Both the folder and the PID are as the process sees them, which in a container or under systemd's
PrivateTmp is not as the daemon does. Any user can write to /tmp, and a file there can outlive its
process, so a file counts only if it is the process's own.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from collector.base.threads import live_folder
from collector.reading.procfs import forked_at
from collector.ring import Segment, SegmentError

# Files get their times from a coarse clock, and a map may be written just before the first event.
_CLOCK_SLACK_SECONDS = 2.0


def _tmp_folders(pid: int | None) -> Iterator[Path]:
    """The places where the process's /tmp may be. The last two are for a process that has ended."""
    own_root = [live_folder(pid) / "root"] if pid else []
    for root in (*own_root, Path("/"), Path("/proc/1/root")):
        yield root / "tmp"
        # The kernel would follow an absolute link from our root, and not from that one.
        with contextlib.suppress(OSError):
            yield root / str((root / "tmp").readlink()).lstrip("/")


class PerfMapFile:
    """Holds the folder and the file open, so that they can be read after the process's end."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._folder: int | None = None
        self._earliest: float = segment.header.started_unix_ns / 1e9
        self.descriptor: int | None = None

    def _find_folder(self, pid: int | None) -> int | None:
        header = self._segment.current_header()
        if pid:
            self._earliest = min(self._earliest, forked_at(pid))
        for path in _tmp_folders(pid):
            with contextlib.suppress(OSError):
                folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
                status = os.fstat(folder)
                if (status.st_dev, status.st_ino) == (header.tmp_device, header.tmp_inode):
                    return folder
                os.close(folder)
        return None

    def _is_its_own(self, status: os.stat_result) -> bool:
        """A process that began as root may have made the file then."""
        is_public = status.st_uid == 0 and status.st_mode & stat.S_IROTH
        return (
            stat.S_ISREG(status.st_mode)
            and bool(status.st_uid == self._segment.owner or is_public)
            and status.st_mtime >= self._earliest - _CLOCK_SLACK_SECONDS
        )

    def refresh(self, pid: int | None) -> bool:
        """Opens the file if it is new, and returns whether it was. `pid` is in our namespace."""
        with contextlib.suppress(OSError, SegmentError), contextlib.ExitStack() as stack:
            if self._folder is None:
                self._folder = self._find_folder(pid)
            if self._folder is None:
                return False
            # O_PATH opens nothing yet, so a device or a pipe under that name has no effect.
            name = f"perf-{self._segment.header.pid}.map"
            pin = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._folder)
            stack.callback(os.close, pin)
            former = self.descriptor
            if not self._is_its_own(os.fstat(pin)) or (
                former is not None and os.path.sameopenfile(pin, former)
            ):
                return False
            # Without O_NONBLOCK, the file's owner could make us wait by holding a lease on it.
            self.descriptor = os.open(f"/proc/self/fd/{pin}", os.O_RDONLY | os.O_NONBLOCK)
            if former is not None:
                os.close(former)
            return True
        return False

    def close(self) -> None:
        for descriptor in (self._folder, self.descriptor):
            if descriptor is not None:
                os.close(descriptor)
        self._folder = self.descriptor = None

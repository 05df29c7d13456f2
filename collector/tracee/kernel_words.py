"""Finds the pointers that a process has handed to the kernel, and may keep nowhere else.

An event loop often registers a connection's address with epoll and forgets it until the next
event. A POSIX timer carries a pointer in the same way.
"""

import contextlib
import os
import re
from pathlib import Path

import numpy as np

from collector.tracee.ranges import Words

_EPOLL_DATA = re.compile(rb"data: *([0-9a-f]+)")
_TIMER_VALUE = re.compile(rb"signal: \d+/([0-9a-f]+)")


class KernelWords:
    """Looks through the descriptors when it is made, so that `read` is quick during a stop."""

    def __init__(self, pid: int) -> None:
        self._files = [(f"/proc/{pid}/timers", _TIMER_VALUE)]
        # The requests that are in flight in an io_uring carry pointers that /proc does not show.
        self.has_io_uring = False
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                kind = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                self.has_io_uring |= kind == "anon_inode:[io_uring]"
                if kind == "anon_inode:[eventpoll]":
                    self._files.append((f"/proc/{pid}/fdinfo/{descriptor}", _EPOLL_DATA))

    def read(self) -> Words:
        found: list[bytes] = []
        for path, pattern in self._files:
            with contextlib.suppress(FileNotFoundError):
                found += pattern.findall(Path(path).read_bytes())
        return np.array([int(digits, 16) for digits in found], np.uint64).view(np.int64)

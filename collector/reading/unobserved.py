"""Reads how many processes had events but got no segment.

Such a process adds one to a count in a small file that all of its user's processes share. See
agent/segment/unobserved.h for the agent's side.
"""

import contextlib
import os
from ctypes import sizeof

from collector import namespace
from collector.layout import Unobserved, UnobservedCounts

# Any user can write anything to their own file, and the sum must stay exact as a float.
_LARGEST_COUNT = 1 << 40


def _counts_in(file_name: str) -> list[int]:
    """All zeros if the file is unreadable, or if the agent has only begun to make it."""
    with contextlib.suppress(OSError, ValueError), namespace.opened(file_name) as descriptor:
        data = os.pread(descriptor, sizeof(UnobservedCounts), 0)
        return [min(n, _LARGEST_COUNT) for n in UnobservedCounts.from_buffer_copy(data).processes]
    return [0] * len(Unobserved)


def unobserved_processes(space: namespace.Namespace) -> tuple[int, ...]:
    """The number of such processes, of all users, for each cause in `layout.Unobserved`."""
    files = list(map(_counts_in, space.unobserved_files()))
    return tuple(sum(counts[cause] for counts in files) for cause in Unobserved)

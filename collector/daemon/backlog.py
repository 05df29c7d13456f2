"""The segments whose processes had ended before the daemon could open them.

A program can fork short-lived children far faster than the daemon can read their segments, and
each segment takes memory in /dev/shm until it is removed. So the queue has a limit, past which
segments are removed unread.
"""

import contextlib
import os
import threading
from collections import defaultdict
from typing import NamedTuple

from collector import namespace
from collector.layout import SEGMENT_FORKED, SegmentHeader


class EndedSegment(NamedTuple):
    made_at: float
    file_name: str
    process_id: str
    user: int
    # Higher for a segment that is more likely to matter: whether the process was started by exec
    # and not only forked, and then the segment's size.
    worth: tuple[bool, int]


def if_ended(file_name: str, process_id: str) -> EndedSegment | None:
    """None if the segment's process still runs, or the file cannot be read."""
    with contextlib.suppress(OSError), namespace.opened(file_name) as descriptor:
        if not namespace.is_locked(descriptor):
            status, field = os.fstat(descriptor), SegmentHeader.flags
            flags = int.from_bytes(os.pread(descriptor, field.size, field.offset), "little")
            worth = not flags & SEGMENT_FORKED, status.st_blocks
            return EndedSegment(status.st_ctime, file_name, process_id, status.st_uid, worth)
    return None


class Backlog:
    """A queue, oldest first. One thread may add to it while another takes from it."""

    def __init__(self, most_segments: int) -> None:
        self._most_segments = most_segments
        self._segments: dict[str, EndedSegment] = {}  # by process id
        self._lock = threading.Lock()
        self.arrivals = 0

    def __len__(self) -> int:
        return len(self._segments)

    def __contains__(self, process_id: str) -> bool:
        return process_id in self._segments

    def _take_out_surplus(self) -> list[EndedSegment]:
        """The least valuable segments of the users who have most. It takes an eighth more than it
        must, so that a steady flood does not make us sort the queue for each new segment."""
        by_user: dict[int, list[EndedSegment]] = defaultdict(list)
        for segment in sorted(self._segments.values(), key=lambda s: s.worth, reverse=True):
            by_user[segment.user].append(segment)
        count = len(self._segments) - self._most_segments * 7 // 8
        surplus = (max(by_user.values(), key=len).pop() for _ in range(count))
        return [self._segments.pop(segment.process_id) for segment in surplus]

    def add(self, segments: list[EndedSegment]) -> int:
        """Returns how many segments it had to remove unread."""
        with self._lock:
            self.arrivals += len(segments)
            self._segments.update((segment.process_id, segment) for segment in sorted(segments))
            surplus = self._take_out_surplus() if len(self) > self._most_segments else []
        for segment in surplus:
            namespace.remove(segment.file_name)
        return len(surplus)

    def take(self) -> EndedSegment | None:
        with self._lock:
            return self._segments.pop(next(iter(self._segments))) if self._segments else None

    def put_back(self, segment: EndedSegment) -> None:
        with self._lock:
            self._segments = {segment.process_id: segment} | self._segments

"""Finds the blocks that a forked child has inherited, which its own ledger does not list.

Those blocks may hold the only pointers to the child's own, so a scan takes them as roots. They are
read from the ledgers of the child's ancestors; engine/departures.h says how those remember them.
"""

from collections.abc import Callable, Iterable

from collector.layout import Ancestor
from collector.reading.target import Target

# For ancestors that have ended. Past it the oldest are forgotten.
_MOST_KEPT_BYTES = 512 << 20


class Inheritance:
    def __init__(self, running_targets: Callable[[bool], Iterable[Target]]) -> None:
        """`running_targets(True)` must first retire every process that has ended."""
        self._running_targets = running_targets
        self._of_ended: dict[int, bytes] = {}  # by the inode of the segment
        self._kept_bytes = 0

    def keep(self, target: Target) -> None:
        """Keeps what an ended process has passed on, since its children may outlive it."""
        if (blocks := target.segment.engine.reader.blocks_between()) is None:
            return
        self._of_ended[target.segment.inode] = blocks
        self._kept_bytes += len(blocks)
        while self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept_bytes -= len(self._of_ended.pop(next(iter(self._of_ended))))

    def blocks_of(self, ancestor: Ancestor) -> bytes | None:
        """At least the blocks that it had at the fork, packed. None if they are not known."""
        for is_second_try in (False, True):
            for target in self._running_targets(is_second_try):
                if target.segment.inode == ancestor.segment_inode:
                    reader = target.segment.engine.reader
                    reader.drain()
                    blocks = reader.blocks_between(ancestor.before_fork, ancestor.after_fork)
                    if blocks is not None:
                        return blocks
            if (blocks := self._of_ended.get(ancestor.segment_inode)) is not None:
                return blocks
        return None

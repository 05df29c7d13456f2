"""Finds out whether a new process may share a name with one of another user; see program_names.py.

It goes only by what the kernel says, since a segment's header could be forged.
"""

from collections import deque
from collections.abc import Iterable

from collector.reading import procfs
from collector.reading.target import Target
from collector.storage.fair_shares import is_trusted

_REMEMBERED_LAUNCHERS = 1024


def may_have_been_a_launcher(target: Target) -> bool:
    """Whether it is a privileged process that has already gone without an exit, as by an exec."""
    segment = target.segment
    return is_trusted(segment.owner) and not (segment.header.exit_stamp or segment.is_alive())


class Relatives:
    def __init__(self) -> None:
        # The latest privileged processes, with their names. Any may change its user and call exec.
        self._launchers: deque[tuple[object, str]] = deque(maxlen=_REMEMBERED_LAUNCHERS)

    def note(self, named: Target) -> None:
        # Looking for the PID of a process that has ended would read all of /proc/locks, in vain.
        may_launch = is_trusted(named.segment.owner) and named.segment.is_alive()
        pid = named.visible_pid if may_launch else None
        if identity := pid and procfs.identity(pid):
            self._launchers.append((identity, named.program))

    def have_name(self, target: Target, others: Iterable[Target], name: str) -> bool:
        """Whether the target's parent or child has this name, or it had it before an exec."""
        if not (pid := target.visible_pid):
            return False
        bearers = {other.visible_pid for other in others if other.program == name} - {None}
        return (
            procfs.parent_of(pid) in bearers
            or pid in map(procfs.parent_of, filter(None, bearers))
            or (procfs.identity(pid), name) in tuple(self._launchers)
        )

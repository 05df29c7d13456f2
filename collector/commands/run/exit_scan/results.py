"""What the scan of one process at its exit has found, before any symbol or rule is applied."""

from typing import TYPE_CHECKING, NamedTuple

from collector.arrays import Array

if TYPE_CHECKING:
    from collector.reachability.marker import Graph


class Unreached(NamedTuple):
    """The blocks that no root reaches, as columns with a row for each."""

    sizes: Array
    slots: Array  # of the sites that allocated them
    seconds: Array  # from the process's start to their allocation
    # If the block is glibc's record of a thread that ended and was never joined, the size of that
    # thread's stack. Otherwise 0.
    stack_bytes: Array
    graph: "Graph"  # which of them points to which


class ExitScan(NamedTuple):
    taken_at: float
    paused_seconds: float
    unreached: Unreached | None = None  # None if every block is reachable
    # Why some blocks that seem reachable may be lost all the same. The unreached ones are certain.
    doubt: str | None = None


class Failure(NamedTuple):
    cause: str  # a clause about the process, such as "it is traced by gdb"


Result = ExitScan | Failure

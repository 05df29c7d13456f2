"""How each process ended. Only what is unfreed at exit() is a leak."""

from enum import Enum, auto

from collector.model import Process

# An image that starts later than this is another process, which was given the same PID.
_EXEC_SECONDS = 10


class Ending(Enum):
    EXITED = auto()
    REPLACED = auto()  # by exec
    ABRUPT = auto()  # a signal, _exit, or exec of something that the agent cannot enter
    RUNNING = auto()


def endings(processes: list[Process]) -> dict[str, Ending]:
    """By id. `processes` are oldest first; under `check`, every image is among them."""
    found: dict[str, Ending] = {}
    later: dict[int, Process] = {}
    for process in reversed(processes):
        if process.running:
            found[process.id] = Ending.RUNNING
        elif process.exited:
            found[process.id] = Ending.EXITED
        else:
            successor = later.get(process.pid)
            is_exec = successor and successor.started_at < (process.ended_at or 0) + _EXEC_SECONDS
            found[process.id] = Ending.REPLACED if is_exec else Ending.ABRUPT
        later[process.pid] = process
    return found

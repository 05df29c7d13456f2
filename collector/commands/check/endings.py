"""Tells how each process ended. A process that was cut off had no chance to free its blocks.

A call of exec starts a new process, as far as the agent is concerned, with the same PID.
"""

from enum import Enum, auto

from collector.model import Process

# A process that starts later than this after another with the same PID did not come from its exec.
_EXEC_SECONDS = 10


class Ending(Enum):
    EXITED = auto()  # by exit(), or by returning from main
    REPLACED = auto()  # by exec
    ABRUPT = auto()  # by a signal, by _exit, or by exec of a program that cannot load the agent
    RUNNING = auto()


def endings(processes: list[Process]) -> dict[str, Ending]:
    """The ending of each process, by its id. `processes` must be all of them, oldest first."""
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

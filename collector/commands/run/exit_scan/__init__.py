"""Scans each process of a command for lost blocks, at the moment that it exits.

The agent makes an exiting process wait. One thread here listens for such processes, and starts a
thread for each, which stops the process's other threads, marks its blocks and lets it go.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING

from collector.base.errors import reason
from collector.base.threads import live_folder
from collector.commands.run.exit_scan.handshake import IS_SUPPORTED, Arrivals, Doorbell, Hold
from collector.commands.run.exit_scan.results import Failure, Result
from collector.namespace import Namespace
from collector.reading import procfs
from collector.tracee import status
from collector.tracee.errors import TraceError
from collector.tracee.registers import Thread
from collector.tracee.threads import stop

if TYPE_CHECKING:
    from collector.commands.run.exit_scan.ledgers import Ledgers
    from collector.server import Daemon

__all__ = ["IS_SUPPORTED", "VARIABLE", "ExitScanner", "variables"]

# Holds our PID, and asks the agent to wait at exit. It is between us and the agent only.
VARIABLE = "ITT_COLLECTOR_SCANNER"
# Well below the time after which a waiting process checks whether we are still alive.
_HEARTBEAT_SECONDS = 0.05
_STOP_SECONDS = 10
_GIL_TURN_SECONDS = 0.0002


def variables() -> dict[str, str]:
    """What to add to the environment of a command whose processes are to be scanned."""
    return {VARIABLE: str(os.getpid())}


def _gain_access(hold: Hold, pid: int) -> None:
    """Opening a process's memory needs the same right as tracing it, so that serves as a test."""
    for is_last_try in (False, True):
        try:
            (live_folder(pid) / "mem").open("rb").close()
            return
        except PermissionError as error:
            # In another PID namespace, our PID would name a stranger.
            if is_last_try or pid != hold.header().pid:
                raise TraceError(status.why_tracing_is_refused(pid)) from error
            hold.ask_to_allow_tracing()


@contextlib.contextmanager
def _other_threads_stopped(pid: int) -> Iterator[list[Thread]]:
    """A process with one thread is already still, so it is not traced at all."""
    if len(status.thread_ids(pid)) == 1:
        yield []
        return
    with stop(pid, _STOP_SECONDS) as stopped:
        yield stopped.threads


class ExitScanner:
    def __init__(self, space: Namespace, is_wanted: Callable[[str], bool]) -> None:
        """Starts to listen. `is_wanted` picks the processes to scan, by their executable's path."""
        self.results: dict[str, Result] = {}  # by the id of the process
        self._is_wanted = is_wanted
        self._ledgers: Ledgers | None = None
        self._has_ledgers, self._is_closing = threading.Event(), False
        self._doorbell, self._arrivals = Doorbell(space), Arrivals(space)
        self._scans: dict[Hold, threading.Thread] = {}
        self._listener = threading.Thread(target=self._listen, name="exits", daemon=True)
        # Until they are stopped, a process's other threads run on among its destroyed objects. So
        # the listener must not wait long for the GIL while the main thread loads the daemon.
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        self._listener.start()

    def _listen(self) -> None:
        while not self._is_closing or self._scans:
            self._doorbell.wait(_HEARTBEAT_SECONDS)
            for hold in [] if self._is_closing else self._arrivals.take_waiting():
                # A thread for each, because a tracer's end is what frees a thread that is stuck.
                self._scans[hold] = threading.Thread(target=self._serve, args=(hold,), daemon=True)
                self._scans[hold].start()
            for hold, thread in list(self._scans.items()):
                if thread.is_alive():
                    hold.show_progress()
                else:
                    hold.close()
                    del self._scans[hold]

    def _scan(self, hold: Hold) -> Result | None:
        began = time.monotonic()
        try:
            claimed_pid = hold.header().pid
            pid = procfs.pid_of_segment(hold.file_name, hold.inode, claimed_pid)
            if pid is None:
                raise TraceError(status.why_tracing_is_refused(claimed_pid))
            if not self._is_wanted(os.readlink(live_folder(pid) / "exe")):
                return None
            _gain_access(hold, pid)
            with _other_threads_stopped(pid) as threads:
                self._has_ledgers.wait()
                result = self._ledgers.scan(hold.id, pid, threads) if self._ledgers else None
                if not hold.is_waiting():
                    raise TraceError("it was ended, or stopped waiting, during the scan")
        except TraceError as error:
            return Failure(str(error))
        except OSError as error:
            return Failure(f"it cannot be read: {reason(error)}")
        except MemoryError:
            return Failure("there is not enough memory for the scan")
        return result and result._replace(paused_seconds=time.monotonic() - began)

    def _serve(self, hold: Hold) -> None:
        try:
            if result := self._scan(hold):
                self.results[hold.id] = result
        finally:
            hold.release()
            if self._is_closing:
                self._doorbell.ring()

    def _close(self) -> None:
        """Finishes the scans that are under way. A later exit waits until the daemon has gone."""
        self._is_closing = True
        while self._listener.is_alive():
            self._doorbell.ring()
            self._listener.join(0.001)
        self._arrivals.close()
        self._doorbell.close()

    def prepare(self, daemon: "Daemon") -> None:
        """Must be called on the daemon's event loop, before the daemon runs."""
        from collector.commands.run.exit_scan.ledgers import Ledgers

        self._ledgers = Ledgers(daemon)

    @contextlib.asynccontextmanager
    async def scanning(self) -> AsyncIterator[None]:
        """To be entered while the daemon runs. Until then, a process that exits has to wait."""
        import asyncio  # loading it would delay the start of the command

        self._has_ledgers.set()
        try:
            yield
        finally:
            await asyncio.to_thread(self._close)

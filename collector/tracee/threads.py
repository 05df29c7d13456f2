"""Stops every thread of a process with ptrace, and lets them go again.

The kernel lets a process's threads go by itself when their tracer dies, so nothing here can leave
one stopped. No signal is ever sent to the process, and one that job control had stopped stays so.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator

from collector.tracee import kernel, registers, status
from collector.tracee.errors import TraceError
from collector.tracee.kernel import Request
from collector.tracee.registers import Thread

# Events are looked at, but not consumed. If this process died after consuming the news of a
# signal, the signal would be lost.
_PEEK = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_FOR_ALL
_ALL_SIGNALS = signal.valid_signals()
_SHORTEST_SLEEP, _LONGEST_SLEEP, _SECONDS_BETWEEN_LOOKS = 1e-5, 5e-4, 0.01
# How long a thread that runs needs to stop, even on a busy machine.
_GRACE_SECONDS = 0.5


def next_event(thread_id: int, deadline: float) -> int | None:
    """Waits until a traced thread stops. Returns None if it has ended instead.

    The result has the signal in its low byte and the ptrace event above that. Raises
    TimeoutError at the deadline, which is in the time of `time.monotonic`.
    """
    sleep, next_look = _SHORTEST_SLEEP, time.monotonic() + _SECONDS_BETWEEN_LOOKS
    while True:
        try:
            news = os.waitid(os.P_PID, thread_id, _PEEK)
        except ChildProcessError:
            return None
        if news:
            return news.si_status if news.si_code == os.CLD_TRAPPED else None
        if time.monotonic() > next_look:
            # A main thread that ends before the others is not reported until they have all ended.
            if status.read_status(thread_id).get("State", "Z")[0] == "Z":
                return None
            next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(sleep)
        sleep = min(sleep * 1.5, _LONGEST_SLEEP)


def wait_for_interruption(thread_id: int, deadline: float) -> int | None:
    """Like `next_event` after Request.INTERRUPT, but passes on the signals that arrive first."""
    while (event := next_event(thread_id, deadline)) is not None:
        if event >> 8 == kernel.EVENT_STOP:
            break
        # Any stop cancels the request to interrupt, so it is made again.
        kernel.ptrace(Request.INTERRUPT, thread_id)
        kernel.ptrace(Request.CONT, thread_id, 0, event if event < signal.NSIG else 0)
    return event


class StoppedProcess:
    """The threads of one process that this thread traces. Use `stop` to get one."""

    def __init__(self, pid: int, timeout: float) -> None:
        self.pid = pid
        self.stopped_at = time.monotonic()
        self.deadline = self.stopped_at + timeout
        # Those that job control had stopped before we came. They must not run.
        self.suspended: set[int] = set()
        self._threads: dict[int, Thread] = {}
        self._traced: list[int] = []

    @property
    def threads(self) -> list[Thread]:
        return list(self._threads.values())

    def stop_threads(self, wanted: Callable[[], list[int]]) -> None:
        """Asks for the list again until it has no new thread, since running ones may start more."""
        seen: set[int] = set()
        while new := [thread_id for thread_id in wanted() if thread_id not in seen]:
            seen.update(new)
            for thread_id in [thread_id for thread_id in new if self._interrupt(thread_id)]:
                self._collect(thread_id)
        if not self._threads:
            raise TraceError("it has ended")

    def run_briefly(self, thread_id: int) -> None:
        """Lets one thread run for some microseconds, to get it out of an awkward place."""
        if thread_id not in self.suspended:
            with contextlib.suppress(ProcessLookupError):
                kernel.ptrace(Request.CONT, thread_id)
                time.sleep(_SHORTEST_SLEEP)
                kernel.ptrace(Request.INTERRUPT, thread_id)
            self._collect(thread_id)
            known = set(self._threads)
            self.stop_threads(lambda: [i for i in status.thread_ids(self.pid) if i not in known])

    def _interrupt(self, thread_id: int) -> bool:
        try:
            kernel.ptrace(Request.SEIZE, thread_id, 0, kernel.OPTION_MARK_SYSCALL_STOPS)
            self._traced.append(thread_id)
            kernel.ptrace(Request.INTERRUPT, thread_id)
        except OSError as error:
            if status.has_ended(thread_id):
                return False
            raise TraceError(status.why_tracing_is_refused(thread_id)) from error
        return True

    def _collect(self, thread_id: int, deadline: float | None = None) -> None:
        """Waits for an interrupted thread, and reads its registers."""
        self._threads.pop(thread_id, None)
        try:
            event = wait_for_interruption(thread_id, deadline or self.deadline)
            if event is None:
                return self._reap(thread_id)
            if event & 0xFF == signal.SIGTRAP:
                registers.restart_interrupted_call(thread_id)
            else:
                self.suspended.add(thread_id)
            self._threads[thread_id] = registers.read_thread(thread_id)
        except ProcessLookupError:
            self._reap(thread_id)
        except TimeoutError as error:
            state = status.read_status(thread_id).get("State", "unknown")
            raise TraceError(
                f"its thread {thread_id} did not stop in time; its state is {state}"
            ) from error

    def _reap(self, thread_id: int) -> None:
        """A traced thread that ends stays a zombie until its tracer has waited for it."""
        is_our_child = status.read_status(thread_id).get("PPid") == str(os.getpid())
        # The exit status of our own child belongs to the code that started it.
        if thread_id != self.pid or not is_our_child:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, thread_id, os.WEXITED | os.WNOHANG | kernel.WAIT_FOR_ALL)

    def release(self) -> None:
        # The main thread goes first. While it is traced, a signal that the process ignores is
        # queued all the same, and would interrupt the calls of the threads that already run.
        traced = sorted(self._traced, key=lambda thread_id: thread_id != self.pid)
        for thread_id in [thread_id for thread_id in traced if thread_id in self._threads]:
            self._detach(thread_id)
        # After a failure, some threads have been interrupted but their calls not yet restarted.
        deadline = time.monotonic() + _GRACE_SECONDS
        late = [thread_id for thread_id in traced if thread_id not in self._threads]
        for patience in (time.monotonic(), deadline):
            for thread_id in [thread_id for thread_id in late if thread_id not in self._threads]:
                with contextlib.suppress(TraceError):
                    self._collect(thread_id, patience)
                self._detach(thread_id)

    def _detach(self, thread_id: int) -> None:
        try:
            kernel.ptrace(Request.DETACH, thread_id)
        except ProcessLookupError:
            self._reap(thread_id)


@contextlib.contextmanager
def signals_held_off() -> Iterator[None]:
    """Ctrl-C must not cut a step short, and Ctrl-Z must not leave a process waiting for us."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def stop(pid: int, timeout: float, only_thread: int | None = None) -> Iterator[StoppedProcess]:
    """Keeps a process stopped, or one of its threads, for the length of a `with` block.

    The tracer is the calling thread, so the whole block must run in it. A thread that is stuck
    in the kernel can be neither stopped nor let go: the kernel lets it go when the calling thread
    ends, which should therefore be soon after a TraceError.
    """
    with signals_held_off():
        stopped = StoppedProcess(pid, timeout)
        try:
            stopped.stop_threads(lambda: [only_thread] if only_thread else status.thread_ids(pid))
            yield stopped
        finally:
            stopped.release()

"""Calls a function in a stopped x86-64 thread, in a way that survives the tracer's death.

As in system_calls.py, the function's return address is the C library's `rt_sigreturn` routine, and
above it lies a signal frame with the thread's whole state. Left alone, the thread restores itself.

Normally the tracer restores it, which is more faithful: a sleep then keeps its deadline, and a
signal that has arrived meanwhile interrupts the call that the thread was in.
"""

import signal
import time
from collections.abc import Callable

from collector.tracee import kernel, registers, system_calls, threads
from collector.tracee.errors import TraceError
from collector.tracee.kernel import Request
from collector.tracee.memory import ProcessMemory

_DIRECTION_FLAG = 1 << 10
# From the top of the stack. A function expects its return address at an odd multiple of 8.
_XSAVE_DEPTH, _FRAME_DEPTH = 4096, 4096 + 520
_POLL_SECONDS, _PATIENCE_SECONDS = 1e-4, 10


def _run_until(thread_id: int, is_done: Callable[[], bool]) -> bool:
    """Leaves the thread stopped. Returns False if it was not done in time."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    kernel.ptrace(Request.CONT, thread_id)
    while not (has_finished := is_done()) and time.monotonic() < deadline:
        try:
            event = threads.next_event(thread_id, time.monotonic() + _POLL_SECONDS)
        except TimeoutError:
            continue
        if event is None:
            raise ProcessLookupError
        # If job control has stopped the process, the thread joins it when we let go.
        kernel.ptrace(Request.CONT, thread_id, 0, event if event < signal.NSIG else 0)
    kernel.ptrace(Request.INTERRUPT, thread_id)
    if threads.wait_for_interruption(thread_id, time.monotonic() + _PATIENCE_SECONDS) is None:
        raise ProcessLookupError
    return has_finished


class FunctionCaller(system_calls.Caller):
    def call_function(
        self, function: int, argument: int, stack: range, is_done: Callable[[], bool]
    ) -> bool:
        """Runs `function` on `stack`, with all signals blocked, until it has done its work.

        The function should then wait a little before it returns. The result is False if it has
        returned all the same, and the thread has gone on: no further call may then be made.
        """
        thread_id, memory = self.thread_id, ProcessMemory(self.thread_id)
        saved = registers.read_x86(thread_id)
        vectors = kernel.get_register_set(thread_id, registers.X86_EXTENDED)
        mask = kernel.ptrace_get(Request.GETSIGMASK, thread_id, len(system_calls.ALL_SIGNALS))
        frame_at, xsave_at = stack.stop - _FRAME_DEPTH, stack.stop - _XSAVE_DEPTH
        frame = self._frame(system_calls.about_to_restart(saved, memory), mask, xsave_at)
        memory.write(frame_at, frame.ljust(xsave_at - frame_at, b"\0") + self._xsave_area)

        # After each of these steps, the thread can be left alone.
        calling = {"rip": function, "rdi": argument, "rsp": frame_at, "orig_rax": -1}
        calling["eflags"] = saved["eflags"] & ~_DIRECTION_FLAG
        registers.write_x86(thread_id, saved | calling)
        kernel.ptrace_set(Request.SETSIGMASK, thread_id, system_calls.ALL_SIGNALS)
        if not _run_until(thread_id, is_done):
            registers.restart_interrupted_call(thread_id)
            raise TraceError(
                f"its thread {thread_id} did not finish our call within {_PATIENCE_SECONDS} s; "
                "it goes back to its own work when it has"
            )
        if registers.read_x86(thread_id)["rsp"] not in stack:
            registers.restart_interrupted_call(thread_id)
            return False
        kernel.set_register_set(thread_id, registers.X86_EXTENDED, vectors)
        kernel.ptrace_set(Request.SETSIGMASK, thread_id, mask)
        registers.write_x86(thread_id, saved)
        return True

"""Makes a stopped process fork, so that its memory can be read while it runs on.

The child shares the process's pages until the process writes to them, so the process pauses only
while its page tables are copied. The child never returns to the program's code. It is made with
no exit signal, so the process is not told of it, and `wait` does not return it.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

from collector.base.room import Room
from collector.base.threads import live_thread
from collector.tracee import kernel, maps, status, system_calls, threads
from collector.tracee.errors import TraceError
from collector.tracee.kernel import Request
from collector.tracee.maps import Mapping
from collector.tracee.system_calls import Caller, Routines

_CLONE, _WAIT4, _CLOSE_RANGE = 56, 61, 436
# With a table of descriptors of its own, the child would keep open what the process closes.
_CLONE_FILES = 0x400
_CLOSE_RANGE_UNSHARE, _LAST_DESCRIPTOR = 2, 2**32 - 1
_FIRST_TO_BE_KILLED = "1000"
_PATIENCE_SECONDS, _SHORT_STOP_SECONDS, _REAPING_TRIES = 60, 1, 20
_STRICT_OVERCOMMIT = 2
# The child's page tables and the like, as a share of the memory, and at the least.
_OVERHEAD_SHARE, _OVERHEAD_BYTES = 1 / 32, 8 << 20
# Under userfaultfd a fork waits for one of the threads that we have stopped. A write to a shared
# huge page needs a spare one, and one to a locked page would bring a real-time program a fault.
_FLAGS_AGAINST = {
    **dict.fromkeys(("um", "uw", "ui"), "it uses userfaultfd"),
    "ht": "it has private huge pages",
    "lo": "it has locked its memory",
}


def bytes_at_worst(mappings: list[Mapping]) -> int:
    """What the child costs if the process rewrites every page while the child lives."""
    private = sum(mapping.written_bytes for mapping in mappings if not mapping.is_shared)
    return int(private * (1 + _OVERHEAD_SHARE)) + _OVERHEAD_BYTES


def _starts_new_pid_namespace(pid: int) -> bool:
    """Its first child there would be the namespace's init, whose death closes the namespace."""
    try:
        return not os.path.samefile(f"/proc/{pid}/ns/pid", f"/proc/{pid}/ns/pid_for_children")
    except FileNotFoundError:
        return os.path.lexists(f"/proc/{pid}/ns/pid_for_children")


def obstacle(pid: int, mappings: list[Mapping], room: Room) -> str | None:
    """Why a fork could harm this process, or None if it could not."""
    flags = frozenset().union(*(each.flags for each in mappings if not each.is_shared))
    causes = {
        "it runs under seccomp, or with a shadow stack": not system_calls.may_make_calls(pid),
        "its cgroup's memory limit is not visible from here": not room.is_known,
        "its cgroup has memory.oom.group set": room.dies_as_group,
        "it has no room for a forked copy": room.least < bytes_at_worst(mappings),
        "it is near its limit on processes": not room.has_spare_tasks,
        "vm.overcommit_memory is 2": status.kernel_setting("vm/overcommit_memory")
        == _STRICT_OVERCOMMIT,
        "it has pinned pages for a device": status.read_status(pid).get("VmPin", "0")[0] != "0",
        "its children go to another PID namespace": _starts_new_pid_namespace(pid),
        **{_FLAGS_AGAINST[flag]: True for flag in sorted(flags & _FLAGS_AGAINST.keys())},
    }
    return next((cause for cause, applies in causes.items() if applies), None)


class ForkedCopy:
    """A stopped child of the process. Use `fork` to get one, and call `discard` at the end."""

    def __init__(self, caller: Caller, pid: int, pid_in_namespace: int) -> None:
        self.pid, self._pid_in_namespace, self._caller = pid, pid_in_namespace, caller
        self.has_descriptors = True

    def drop_descriptors(self) -> None:
        """Otherwise they would stay open if the process ended. Linux 5.9 brought the call."""
        result = self.make_system_call(_CLOSE_RANGE, 0, _LAST_DESCRIPTOR, _CLOSE_RANGE_UNSHARE)
        self.has_descriptors = result < 0

    def make_system_call(self, number: int, *arguments: int) -> int:
        return self._caller.call_in_child(self.pid, number, *arguments).result

    def discard(self, parent: int, routines: Routines) -> float:
        """Kills the child, and has the process reap it. Returns for how long that stopped it.

        Only a parent can reap a child, so one of its threads is stopped once more for the call.
        """
        # Until its tracer has waited for it, the PID cannot come to name another process.
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitid(os.P_PID, self.pid, os.WEXITED | kernel.WAIT_FOR_ALL)
        paused = 0.0
        for _ in range(_REAPING_TRIES):
            if status.read_status(self.pid).get("PPid") != str(parent):
                break
            began = time.monotonic()
            with contextlib.suppress(TraceError, OSError):
                self._reap(parent, routines)
            paused += time.monotonic() - began
            if time.monotonic() - began > _SHORT_STOP_SECONDS:
                break
        return paused

    def _reap(self, parent: int, routines: Routines) -> None:
        thread = live_thread(parent)
        mappings = maps.read_mappings(thread)
        if not system_calls.may_make_calls(thread):
            return
        with threads.stop(parent, _SHORT_STOP_SECONDS, only_thread=thread) as stopped:
            if caller := system_calls.choose_caller(stopped, mappings, routines):
                caller.call(_WAIT4, self._pid_in_namespace, 0, os.WNOHANG | kernel.WAIT_FOR_ALL)


def fork(caller: Caller) -> ForkedCopy | None:
    """None if the kernel refuses, as it does at a limit on processes."""
    options = kernel.OPTION_MARK_SYSCALL_STOPS
    kernel.ptrace(Request.SETOPTIONS, caller.thread_id, 0, options | kernel.OPTION_TRACE_CLONE)
    result, child = caller.call(_CLONE, _CLONE_FILES, caller.exit_stack)
    kernel.ptrace(Request.SETOPTIONS, caller.thread_id, 0, options)
    if child is None:
        return None
    with contextlib.suppress(OSError):
        Path(f"/proc/{child}/oom_score_adj").write_text(_FIRST_TO_BE_KILLED)
    with contextlib.suppress(OSError):  # whoever reads the child will find that it has gone
        threads.next_event(child, time.monotonic() + _PATIENCE_SECONDS)
        kernel.ptrace(Request.SETOPTIONS, child, 0, options | kernel.OPTION_KILL_WITH_TRACER)
    return ForkedCopy(caller, child, result)

"""The steps of attaching the agent to a process, and of detaching it."""

import contextlib
import ctypes
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from collector.base.errors import UserError, reason
from collector.commands.attach import protocol
from collector.commands.attach.borrowing import PATIENCE_SECONDS, Borrower
from collector.commands.attach.protocol import Action, Result
from collector.commands.attach.runtime import RESTART_INSTEAD, Runtime, own_malloc_refusal
from collector.environment import packaged_agent
from collector.tracee import kernel, status
from collector.tracee.errors import TraceError

# Where glibc keeps a thread's list of robust mutexes, from the start of its control block.
_ROBUST_LIST_OFFSET = 0x2E0
_FAILURES = {
    Result.OWN_MALLOC: own_malloc_refusal(),
    Result.CANNOT_PATCH: f"the system forbids changing its bindings of malloc; {RESTART_INSTEAD}",
    Result.NO_SEGMENT: (
        "it cannot make a file in its /dev/shm, which must be writable and at least half free"
    ),
    Result.ALREADY_STARTED: "another `attach` has just attached to it",
}


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns each way in which tracing can fail into a message for the user."""
    try:
        yield
    except (ProcessLookupError, FileNotFoundError) as error:
        raise UserError(f"cannot {action}: it has ended") from error
    except TimeoutError as error:
        raise UserError(f"cannot {action}: its thread did not stop in time") from error
    except OSError as error:
        raise UserError(f"cannot {action}: {reason(error)}") from error
    except TraceError as error:
        raise UserError(f"cannot {action}: {error}") from error


class Attachment:
    """One process, which may or may not have the agent. Every method can raise TraceError."""

    def __init__(self, pid: int, *, trusts_seccomp: bool = False) -> None:
        self.pid = int(status.read_status(pid).get("Tgid", pid))
        self.runtime = Runtime(self.pid)
        self._trusts_seccomp = trusts_seccomp
        self.longest_hold = 0.0

    def variables(self) -> dict[str, str] | None:
        """Those that it was attached with, or None if it is not attached now."""
        found = self.runtime.status()
        if not found or not found.is_started:
            return None
        entries = bytes(found.variables).decode(errors="replace").split("\0")
        return {name: value for name, _, value in (e.partition("=") for e in entries if e)}

    def _request(self, action: Action, image: bytes = b"", **fields: object) -> None:
        request, borrower = self.runtime.blank_request(), Borrower(self.runtime)
        for name, value in {"action": action, **fields}.items():
            setattr(request, name, value)
        borrower.check_confinement(is_trusted=self._trusts_seccomp)
        answer = borrower.run(request, image)
        self.longest_hold = max(self.longest_hold, borrower.longest_hold)
        if answer.result == Result.NOT_LOADED:
            cause = answer.message.decode(errors="replace")
            raise TraceError(
                f"it cannot load the agent ({cause!r}); it needs glibc 2.28 or later, and either "
                f"a /proc or read access to {packaged_agent().parent}"
            )
        if answer.result != Result.DONE:
            raise TraceError(_FAILURES[answer.result])

    def _load(self) -> None:
        """A real path is preferred, because debuggers and profilers can open it too."""
        library, path = packaged_agent().with_name("attached_agent.so"), b""
        with contextlib.suppress(OSError):
            if library.samefile(f"/proc/{self.runtime.thread_id}/root{library}"):
                path = bytes(library)
        self._request(Action.LOAD, library.read_bytes(), path=path)
        self.runtime = Runtime(self.pid)

    def _is_ready(self, thread_id: int, agent: protocol.Status) -> bool:
        """Whether a thread has the agent's thread-local storage, and is not using a session."""
        try:
            robust_list = kernel.robust_list(thread_id)
        except ProcessLookupError:
            return True
        if not robust_list:  # it has not begun, or is the kernel's
            return True
        memory, block = self.runtime.memory, robust_list - _ROBUST_LIST_OFFSET
        return (
            memory.read(block, 8) == block.to_bytes(8, "little")
            and any(memory.read(block + agent.fast_state_offset, 8))
            and not any(memory.read(block + agent.open_calls_offset, 2))
        )

    def _wait_for_threads(self) -> None:
        """While the agent is stopped, a thread that has left it once cannot enter a session again.

        A thread that was being created while the library was loaded can lack its storage.
        """
        if not (agent := self.runtime.status()):
            raise TraceError("it has started another program")
        waiting, deadline = status.thread_ids(self.pid), time.monotonic() + PATIENCE_SECONDS
        while waiting := [each for each in waiting if not self._is_ready(each, agent)]:
            if time.monotonic() > deadline:
                raise TraceError(
                    f"its thread {waiting[0]} was not ready for the agent within "
                    f"{PATIENCE_SECONDS} s; try again, or {RESTART_INSTEAD}"
                )
            time.sleep(0.001)

    def attach(self, variables: Mapping[str, str]) -> None:
        self.runtime.check_supported()
        if not self.runtime.status():
            self._load()
        self._wait_for_threads()
        text = "".join(f"{name}={value}\0" for name, value in variables.items()).encode()
        entries = (ctypes.c_ubyte * protocol.TEXT_BYTES)(*text)
        self._request(Action.START, variables=entries)

    def detach(self) -> None:
        """The segment stays, so that the daemon goes on showing what was recorded."""
        self._request(Action.STOP)

    def undo_if_unfinished(self) -> None:
        """A child that was forked while its parent was being attached has hooks, but no session."""
        if (found := self.runtime.status()) and found.is_started and not found.is_recording:
            self.detach()

    def release(self) -> None:
        """After `detach`, frees the segment and the memory that the agent used with it."""
        self._wait_for_threads()
        self._request(Action.RELEASE)


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for each in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            parent = Path(f"/proc/{each}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(each)
    found = [pid]
    for each in found:
        found += children.pop(each, ())
    return found[1:]


def attached_with(variables: dict[str, str], pids: list[int]) -> Iterator[int]:
    """Those of the processes that have inherited one attachment."""
    for pid in pids:
        with contextlib.suppress(TraceError, OSError):
            if Attachment(pid).variables() == variables:
                yield pid

"""Calls functions in a forked copy of a process, where a crash or a deadlock harms nobody."""

import contextlib
import mmap
import signal
import struct
import time
from collections.abc import Callable

from collector.tracee import kernel, maps, registers, threads
from collector.tracee.errors import TraceError
from collector.tracee.forked_copy import ForkedCopy
from collector.tracee.kernel import Request
from collector.tracee.memory import ProcessMemory

# Nothing is mapped at these two addresses, so a jump there stops the copy with SIGSEGV. A function
# returns to the first, and can be given the second as the address of a callback.
_RETURN, CALLBACK = 1, 2
_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_STACK_BYTES, _SCRATCH_BYTES = 1 << 20, 4096
_MMAP, _MPROTECT = 9, 10
# A lock that another thread held at the fork stays taken, and a call then never returns.
_PATIENCE_SECONDS, _LONGEST_CALL_SECONDS = 1, 20
_WORD = struct.Struct("q")


def _cut_off(copy: ForkedCopy) -> None:
    """Keeps the copy's code from changing anything that the process itself can see."""
    if copy.has_descriptors:
        raise TraceError("its copy shares its descriptors")
    for mapping in maps.read_mappings(copy.pid):
        size = mapping.end - mapping.start
        is_common = mapping.is_shared and mapping.is_writable
        if is_common and copy.make_system_call(_MPROTECT, mapping.start, size, mmap.PROT_READ) < 0:
            raise TraceError("its copy shares memory with it")


class CopyCalls:
    """Any method raises TraceError if a call goes wrong. No further call may then be made."""

    def __init__(self, copy: ForkedCopy) -> None:
        self._pid, self.memory = copy.pid, ProcessMemory(copy.pid)
        _cut_off(copy)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        stack = copy.make_system_call(_MMAP, 0, _STACK_BYTES + _SCRATCH_BYTES, access, flags, -1)
        if stack < 0:
            raise TraceError("its copy has no room for a stack")
        # A page for the arguments that a function takes by address.
        self.scratch = stack + _STACK_BYTES
        self._registers = registers.read_x86(self._pid) | {"orig_rax": -1}

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.memory.read(address, _WORD.size), "little")

    def act_as(self, thread: registers.Thread) -> None:
        """Makes later calls use the thread-local variables of this thread of the original."""
        self._registers["fs_base"] = thread.thread_pointer

    def _run_to_fault(self, state: dict[str, int]) -> dict[str, int]:
        registers.write_x86(self._pid, state)
        kernel.ptrace(Request.CONT, self._pid)
        with contextlib.suppress(TimeoutError):
            if (
                threads.next_event(self._pid, time.monotonic() + _PATIENCE_SECONDS)
                == signal.SIGSEGV
            ):
                return registers.read_x86(self._pid)
        raise TraceError("a call in its copy did not return")

    def call(
        self, function: int, *arguments: int, callback: Callable[..., int] | None = None
    ) -> int:
        """`callback` gets the six arguments of each call of CALLBACK, and gives its result."""
        deadline = time.monotonic() + _LONGEST_CALL_SECONDS
        # A function expects its return address at an odd multiple of 8.
        stack_pointer = self.scratch - _WORD.size
        self.memory.write(stack_pointer, _WORD.pack(_RETURN))
        state = self._registers | dict(zip(_ARGUMENTS, arguments, strict=False))
        state = self._run_to_fault(state | {"rip": function, "rsp": stack_pointer})
        while callback and state["rip"] == CALLBACK and time.monotonic() < deadline:
            result = callback(*(state[name] for name in _ARGUMENTS))
            returned = {"rip": self.read_word(state["rsp"]), "rsp": state["rsp"] + _WORD.size}
            state = self._run_to_fault(state | returned | {"rax": result})
        if state["rip"] != _RETURN:
            raise TraceError("a call in its copy has failed")
        return state["rax"]

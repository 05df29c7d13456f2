"""Makes a system call in a stopped x86-64 thread, in a way that survives the tracer's death.

To make the call, the thread's registers must be changed. A tracer that is killed cannot put them
back, so the thread is first given the means to do that itself. Its whole state is written to its
stack in the form of a signal frame. It is then sent to the two instructions `syscall; ret` in the
C library, with the library's `rt_sigreturn` routine as the return address. Left alone, it makes the
call, returns into that routine, and the kernel restores it from the frame.

No code is written into the process. Normally the tracer stops the thread right after the call,
and restores the registers and the borrowed stack itself.
"""

import contextlib
import signal
import struct
import time
from typing import NamedTuple

from collector.tracee import kernel, registers, status, threads
from collector.tracee.kernel import Request
from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory
from collector.tracee.registers import Thread

_CALL_AND_RETURN = bytes.fromhex("0f05 c3")  # syscall; ret
_RETURN_FROM_SIGNAL = bytes.fromhex("48c7c00f000000 0f05")  # mov $15, %rax; syscall
_SEARCH_BYTES = 64 << 10
_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
_EXIT_GROUP, _RESTART_SYSCALL = 231, 219
# `mov $N, %eax; syscall` for the calls that restart_syscall can continue: poll and the two sleeps.
_CONTINUED_CALLS = {struct.pack("<BI2s", 0xB8, n, b"\x0f\x05"): n for n in (7, 35, 230)}
_CONTINUED_CALL_BYTES = 7
_RESTART_ALWAYS = -513
RESTART_RESULTS = (-512, _RESTART_ALWAYS, registers.RESTART_UNLESS_HANDLED, -516)
_SYSCALL_STOP = signal.SIGTRAP | 0x80
ALL_SIGNALS = b"\xff" * 8
_PATIENCE_SECONDS = 60

# The return address, then struct ucontext: flags, link, signal stack, registers and signal mask.
_FRAME = struct.Struct("<Q QQ QI4xQ 18q 4H 32x Q 64x 8s")
FRAME_REGISTERS = (
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rdi", "rsi", "rbp", "rbx", "rdx"),
    *("rax", "rcx", "rsp", "rip", "eflags"),
)
_FRAME_FLAGS = 7  # it has the extended registers and the stack segment
# rt_sigreturn ignores a signal stack whose flags are invalid, so the thread keeps the one it has.
_INVALID_STACK_FLAGS = 0x7F00
# In an XSAVE area: where the kernel's description of it lies, and the mask of the parts in use.
_XSAVE_DESCRIPTION, _XSAVE_PARTS, _XSAVE_SMALLEST = 464, 512, 576
_XSAVE_MAGIC, _XSAVE_END_MAGIC = 0x46505853, 0x46505845
_AMX_TILES, _AMX_TILES_BYTES = 1 << 18, 8192

# Where the two frames and the XSAVE area lie in the borrowed stack, and how much must be free.
_EXIT_FRAME_OFFSET, _FRAME_OFFSET, _XSAVE_OFFSET = 0, 512, 1024
BORROWED_BYTES, CLEARANCE_BYTES = 4 << 10, 32 << 10


class Routines(NamedTuple):
    """The addresses of the two pieces of the C library's code that a call needs."""

    call_and_return: int
    return_from_signal: int

    def are_in(self, memory: ProcessMemory) -> bool:
        codes = zip(self, (_CALL_AND_RETURN, _RETURN_FROM_SIGNAL), strict=True)
        return all(memory.read(address, len(code)) == code for address, code in codes)


def find_routines(memory: ProcessMemory, code: Mapping) -> Routines | None:
    found: dict[bytes, int] = {}
    for address in range(code.start, code.end, _SEARCH_BYTES):
        text = memory.read(address, min(_SEARCH_BYTES, code.end - address))
        for wanted in (_CALL_AND_RETURN, _RETURN_FROM_SIGNAL):
            if (offset := text.find(wanted)) >= 0:
                found.setdefault(wanted, address + offset)
        if len(found) == len(Routines._fields):
            return Routines(found[_CALL_AND_RETURN], found[_RETURN_FROM_SIGNAL])
    return None


def is_in_restartable_sequence(thread: Thread, memory: ProcessMemory) -> bool:
    """The kernel must abort such a sequence on resuming it, and would miss that after a call."""
    if thread.system_call:
        return False
    try:
        area = kernel.ptrace_get(Request.GET_RSEQ_CONFIGURATION, thread.id, 24)
    except OSError:
        return True  # kernels before 5.13 cannot tell
    address = int.from_bytes(area[:8], "little")
    return bool(address) and memory.read(address + 8, 8) != bytes(8)


def may_make_calls(thread_id: int) -> bool:
    """A seccomp filter may kill a process for any call, and a shadow stack for the return."""
    fields = status.read_status(thread_id)
    is_guarded = fields.get("Seccomp", "0") != "0" or "shstk" in fields.get(
        "x86_Thread_features", ""
    )
    return registers.IS_X86_64 and bool(fields) and not is_guarded


def xsave_area(thread_id: int) -> bytes | None:
    """The vector registers as a signal frame holds them. None if they are too large to borrow."""
    area = bytearray(kernel.get_register_set(thread_id, registers.X86_EXTENDED))
    parts = int.from_bytes(area[_XSAVE_PARTS:][:8], "little")
    if parts & _AMX_TILES:
        return None
    # The kernel refuses a size above the thread's own, which lacks room for unused AMX tiles.
    if int.from_bytes(area[_XSAVE_DESCRIPTION:][:8], "little") & _AMX_TILES:
        del area[-_AMX_TILES_BYTES:]
    size = len(area)
    description = struct.pack("<IIQI28x", _XSAVE_MAGIC, size + 4, parts | 3, size)
    area[_XSAVE_DESCRIPTION:_XSAVE_PARTS] = description
    area += struct.pack("<I", _XSAVE_END_MAGIC)
    return bytes(area) if _XSAVE_SMALLEST < len(area) <= BORROWED_BYTES - _XSAVE_OFFSET else None


def about_to_restart(saved: dict[str, int], memory: ProcessMemory) -> dict[str, int]:
    """The kernel restarts an interrupted call on resuming a thread, but not after rt_sigreturn."""
    number = saved["orig_rax"]
    if number < 0 or saved["rax"] not in RESTART_RESULTS:
        return saved
    # After an earlier stop, a sleep goes on as restart_syscall, which rt_sigreturn makes fail with
    # EINTR. So the original call is made again, if the code shows which one it was.
    if number == _RESTART_SYSCALL:
        code = memory.read(saved["rip"] - _CONTINUED_CALL_BYTES, _CONTINUED_CALL_BYTES)
        number = _CONTINUED_CALLS.get(code, number)
    return saved | {"rax": number, "rip": saved["rip"] - 2}


class Outcome(NamedTuple):
    result: int  # negative for an error
    child: int | None = None  # the PID, as we see it, of a process that the call has made


def _run_call(thread_id: int) -> Outcome:
    """Lets the thread run until its system call has returned."""
    deadline, child, is_inside, pending = time.monotonic() + _PATIENCE_SECONDS, None, False, 0
    while True:
        kernel.ptrace(Request.SYSCALL, thread_id, 0, pending)
        if (event := threads.next_event(thread_id, deadline)) is None:
            raise ProcessLookupError
        pending = event if event < signal.NSIG else 0  # only SIGSTOP, which cannot be blocked
        if event >> 8 == kernel.EVENT_CLONE:
            child = int.from_bytes(kernel.ptrace_get(Request.GETEVENTMSG, thread_id, 8), "little")
        elif event == _SYSCALL_STOP:
            is_inside = not is_inside
            result = registers.read_x86(thread_id)["rax"]
            if not is_inside and result != _RESTART_ALWAYS:
                return Outcome(result, child)


class Caller:
    """Makes system calls in one stopped thread. Use `choose_caller` to get one."""

    def __init__(self, thread_id: int, routines: Routines, stack: int, xsave_area: bytes) -> None:
        self.thread_id, self._routines, self._stack = thread_id, routines, stack
        self._xsave_area = xsave_area
        # A child that `clone` starts on this stack exits at once, unless it is being traced.
        self.exit_stack = stack + _EXIT_FRAME_OFFSET

    def _frame(self, saved: dict[str, int], mask: bytes, xsave_address: int) -> bytes:
        return _FRAME.pack(
            *(self._routines.return_from_signal, _FRAME_FLAGS, 0, 0, _INVALID_STACK_FLAGS, 0),
            *(saved[name] for name in FRAME_REGISTERS),
            *(saved["cs"], 0, 0, saved["ss"], xsave_address, mask),
        )

    def _set_up(self, saved: dict[str, int], number: int, *arguments: int) -> dict[str, int]:
        # With `orig_rax` at -1, the kernel does not take this for an interrupted call.
        call = {"rip": self._routines.call_and_return, "rax": number, "orig_rax": -1}
        return saved | call | dict(zip(_ARGUMENTS, (*arguments, *[0] * 6), strict=False))

    def call(self, number: int, *arguments: int) -> Outcome:
        thread_id, memory = self.thread_id, ProcessMemory(self.thread_id)
        saved = registers.read_x86(thread_id)
        mask = kernel.ptrace_get(Request.GETSIGMASK, thread_id, len(ALL_SIGNALS))
        exit_frame = self._frame(self._set_up(saved, _EXIT_GROUP), ALL_SIGNALS, 0)
        frame = self._frame(about_to_restart(saved, memory), mask, self._stack + _XSAVE_OFFSET)
        frames = exit_frame.ljust(_FRAME_OFFSET, b"\0") + frame
        borrowed = memory.read(self._stack, BORROWED_BYTES)
        memory.write(self._stack, frames.ljust(_XSAVE_OFFSET, b"\0") + self._xsave_area)

        # After each of these steps, the thread can be left alone.
        calling = self._set_up(saved, number, *arguments) | {"rsp": self._stack + _FRAME_OFFSET}
        registers.write_x86(thread_id, calling)
        kernel.ptrace_set(Request.SETSIGMASK, thread_id, ALL_SIGNALS)
        outcome = _run_call(thread_id)
        # Only from this kind of stop does the kernel restart the call that the thread was in.
        kernel.ptrace(Request.INTERRUPT, thread_id)
        kernel.ptrace(Request.CONT, thread_id)
        threads.wait_for_interruption(thread_id, time.monotonic() + _PATIENCE_SECONDS)
        kernel.ptrace_set(Request.SETSIGMASK, thread_id, mask)
        registers.write_x86(thread_id, saved)
        memory.write(self._stack, borrowed)
        return outcome

    def call_in_child(self, child: int, number: int, *arguments: int) -> Outcome:
        """For a stopped child that was started on `exit_stack`, and that will never run on."""
        registers.write_x86(child, self._set_up(registers.read_x86(child), number, *arguments))
        return _run_call(child)


def borrowable_stack(
    pid: int, stopped: list[Thread], mappings: list[Mapping], memory: ProcessMemory
) -> int | None:
    """The far end of the main thread's stack, if nothing is using it.

    The space just below a thread's stack pointer is not safe to use, because a coroutine's stack
    can be tiny and have other data right below it.
    """
    stack = next((mapping for mapping in mappings if mapping.path == "[stack]"), None)
    if not stack or len(borrowed := memory.read(stack.start, BORROWED_BYTES)) < BORROWED_BYTES:
        return None
    depths = [thread.stack_pointer - stack.start for thread in stopped if thread.id == pid]
    if depths and 0 <= depths[0] < stack.end - stack.start:
        return stack.start if depths[0] > CLEARANCE_BYTES else None
    is_main_thread_still = depths or status.has_ended(pid)
    return stack.start if is_main_thread_still and not any(borrowed) else None


def choose_caller(
    stopped: threads.StoppedProcess, mappings: list[Mapping], routines: Routines
) -> Caller | None:
    """The main thread, or the first other one if it has ended. None if a call would not be safe."""
    thread = min(stopped.threads, key=lambda thread: thread.id != stopped.pid)
    memory = ProcessMemory(thread.id)
    # The kernel's own workers, such as io_uring's, have no stack pointer.
    if not (thread.stack_pointer and may_make_calls(thread.id) and routines.are_in(memory)):
        return None
    stack = borrowable_stack(stopped.pid, stopped.threads, mappings, memory)
    if stack and not is_in_restartable_sequence(thread, memory):
        with contextlib.suppress(OSError):  # a processor without XSAVE
            area = xsave_area(thread.id)
            return Caller(thread.id, routines, stack, area) if area else None
    return None

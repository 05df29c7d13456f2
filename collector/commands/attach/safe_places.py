"""Judges whether a stopped thread can be borrowed to call dlopen and malloc.

It cannot if it may hold one of the locks that those take, or be halfway through changing what they
use. That rules out the loader, the allocator, and a signal handler that interrupted either.
The C library is usually stripped, so its functions cannot be told apart. A thread inside it is
therefore taken only while it waits in a system call that neither malloc nor the loader waits in.
"""

import enum
import errno
import functools
import itertools
import struct
from collections.abc import Callable

import numpy as np

from collector.commands.attach.runtime import Runtime
from collector.tracee import system_calls
from collector.tracee.call_stacks import Frame, Unwinder
from collector.tracee.maps import extent
from collector.tracee.memory import ProcessMemory

_WAITING_CALLS = {
    *(0, 19, 45, 47, 299, 42, 43, 288),  # read, readv, recvfrom, recv(m)msg, connect, accept(4)
    *(7, 271, 23, 270, 232, 281, 441),  # poll, ppoll, select, pselect, the epoll_waits
    *(34, 35, 230, 128, 130),  # pause, nanosleep, clock_nanosleep, sigtimedwait, sigsuspend
    *(61, 247, 65, 220, 70, 243),  # wait4, waitid, semop, semtimedop, msgrcv, mq_timedreceive
    *(72, 73, 208, 333, 426, 219),  # fcntl, flock, io_(p)getevents, io_uring_enter, restart_syscall
}
# write, writev, sendfile, sendto, sendmsg, sendmmsg and splice. A stop can make them return short.
SENDING_CALLS = {1, 20, 40, 44, 46, 307, 275}
_FUTEX, _FUTEX_OPERATION, _FUTEX_WAIT, _FUTEX_WAIT_BITSET = 202, 0x7F, 0, 9
# A thread starts with two frames of the C library, and a plain wrapper of a call has up to three.
_STARTING_FRAMES, _WRAPPER_FRAMES = 2, 3
_LOCK_IS_CONTENDED = 2  # the value that the C library's locks wait on
_MOST_SEARCHED_BYTES = 1 << 20
_SIGNAL_CONTEXT = struct.Struct("<40x18q")  # the general registers in a struct ucontext
_SYSCALL_INSTRUCTION = bytes.fromhex("0f05")
# A server's main loop takes its signals in these functions. They take no lock at any point.
_PLAIN_FUNCTIONS = (
    *("select", "pselect", "poll", "ppoll", "epoll_wait", "epoll_pwait", "accept", "accept4"),
    *("sigprocmask", "pthread_sigmask", "sigsuspend", "pause"),
)


class Safety(enum.IntEnum):
    UNSAFE = 0
    # The thread is in a signal handler that interrupted nothing delicate. Or its stack could not be
    # followed to its start, as in generated code or on a fiber, and no word in the rest of it leads
    # into an allocator or out of a signal handler.
    NOTHING_AGAINST = 1
    SAFE = 2


def _is_waiting(registers: dict[str, int], in_libc: list[Frame]) -> bool:
    number, libc_frames = registers["orig_rax"], len(in_libc)
    if registers["rax"] not in (*system_calls.RESTART_RESULTS, -errno.EINTR):
        return False
    if number == _FUTEX:
        # Conditions and semaphores wait in these ways. The C library's own locks do not.
        operation, expected = registers["rsi"] & _FUTEX_OPERATION, registers["rdx"] % 2**32
        is_condition = operation == _FUTEX_WAIT and (
            not expected or (expected != _LOCK_IS_CONTENDED and libc_frames == 1)
        )
        return is_condition or operation == _FUTEX_WAIT_BITSET
    return number in _WAITING_CALLS or (number in SENDING_CALLS and libc_frames <= _WRAPPER_FRAMES)


class Places:
    """Knows one process's code."""

    def __init__(self, runtime: Runtime, routines: system_calls.Routines) -> None:
        self.unwinder = Unwinder()
        self._libc, self._delicate = set(runtime.libc_code()), set(runtime.delicate_code())
        # Every main thread's stack has old addresses of the loader, and its locks are checked.
        self._allocators = extent(m for m in self._delicate if not m.file_name.startswith("ld-"))
        self._signal_return = routines.return_from_signal
        self._plain_functions = list(map(runtime.span, _PLAIN_FUNCTIONS))

    def _has_signs_of_danger(self, last: Frame, memory: ProcessMemory) -> bool:
        if not (stack := self.unwinder.mapping_at(last.stack_pointer)):
            return True
        data = memory.read(
            last.stack_pointer, min(stack.end - last.stack_pointer, _MOST_SEARCHED_BYTES)
        )
        words = np.frombuffer(data, np.int64, len(data) // 8)
        return bool((words == self._signal_return).any() or self._allocators.contains(words).any())

    def _judge_interrupted(self, signal_frame: Frame, memory: ProcessMemory) -> Safety:
        """A handler is as safe as the code that it interrupted.

        PostgreSQL forks some workers in a handler, and they run on top of it for life.
        """
        data = memory.read(signal_frame.stack_pointer, _SIGNAL_CONTEXT.size)
        saved = _SIGNAL_CONTEXT.unpack(data.ljust(_SIGNAL_CONTEXT.size, b"\0"))
        registers = dict(zip(system_calls.FRAME_REGISTERS, saved, strict=True))
        # The frame does not say which call was interrupted, so only two kinds are recognised. One
        # is a call of a plain function. The other has failed with EINTR, and is no wait for a lock.
        is_lock = registers["rdx"] % 2**32 == _LOCK_IS_CONTENDED
        is_after_call = memory.read((registers["rip"] - 2) % 2**64, 2) == _SYSCALL_INSTRUCTION
        was_waiting = is_after_call and registers["rax"] == -errno.EINTR and not is_lock

        def is_harmless(in_libc: list[Frame]) -> bool:
            is_plain = any(in_libc[-1].address in code for code in self._plain_functions)
            return (is_plain or was_waiting) and len(in_libc) <= _WRAPPER_FRAMES

        if registers["rsp"] <= signal_frame.stack_pointer:
            return Safety.UNSAFE  # on another stack, or damaged
        safety = self._judge(registers, memory, is_harmless)
        return min(safety, Safety.NOTHING_AGAINST)

    def judge(self, registers: dict[str, int], memory: ProcessMemory) -> Safety:
        """Raises TablesNeeded."""
        return self._judge(registers, memory, functools.partial(_is_waiting, registers))

    def _judge(
        self,
        registers: dict[str, int],
        memory: ProcessMemory,
        may_be_in_libc: Callable[[list[Frame]], bool],
    ) -> Safety:
        """`may_be_in_libc` is given the innermost frames that are the C library's."""
        frames = self.unwinder.frames(registers, memory)
        own = list(itertools.takewhile(lambda f: f.address != self._signal_return, frames))
        for frame in own:
            if not frame.code or frame.code.path == "[vdso]" or frame.code in self._delicate:
                return Safety.UNSAFE
        groups = itertools.groupby(own, lambda frame: frame.code in self._libc)
        runs = [(is_libc, len(list(run))) for is_libc, run in groups]
        if not runs or (runs[0][0] and not may_be_in_libc(own[: runs[0][1]])):
            return Safety.UNSAFE
        if len(own) < len(frames):
            is_callback = any(is_libc for is_libc, _ in runs[1:])
            return (
                Safety.UNSAFE if is_callback else self._judge_interrupted(frames[len(own)], memory)
            )
        # The main thread's outermost frame is the executable's entry point.
        outer = runs[1:-1] if len(runs) > 2 and runs[-1] == (False, 1) else runs[1:]
        is_whole = bool(outer) and outer[-1] == (True, _STARTING_FRAMES)
        # Any other frame of the C library has called back, as exit and fork call their handlers.
        if any(is_libc for is_libc, _ in outer[:-1]) or (
            outer and outer[-1] > (True, _STARTING_FRAMES)
        ):
            return Safety.UNSAFE
        if is_whole:
            return Safety.SAFE
        is_doubtful = self._has_signs_of_danger(frames[-1], memory)
        return Safety.UNSAFE if is_doubtful else Safety.NOTHING_AGAINST

"""A stopped thread's registers. This is the only module that knows how processors lay them out."""

import contextlib
import errno
import os
from typing import NamedTuple

from collector.arrays import np
from collector.tracee import kernel
from collector.tracee.errors import TraceError
from collector.tracee.ranges import WORD_BYTES, Words

IS_X86_64 = os.uname().machine == "x86_64"
# A function may keep data this far below the stack pointer.
RED_ZONE_BYTES = 128

# The sets of registers, as <elf.h> numbers them.
GENERAL, _FLOATING_POINT, X86_EXTENDED, _ARM_TLS = 1, 2, 0x202, 0x401
# The order of x86-64's general registers in struct user_regs_struct.
X86_NAMES = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
    *("ds", "es", "fs", "gs"),
)
_ARM_STACK_POINTER, _ARM_INSTRUCTION_POINTER, _ARM_REGISTERS = 31, 32, 34

# The result by which a call asks the kernel to run it again, unless a signal handler runs first.
RESTART_UNLESS_HANDLED = -514
# Most blocking calls restart by themselves after a stop. These fail with EINTR instead, some only
# on a socket that has a timeout; see signal(7). None has had any effect when it fails that way.
_X86_CALLS_THAT_A_STOP_FAILS = {
    *(0, 1, 19, 20, 327, 328),  # read, write, readv, writev, preadv2, pwritev2
    *(40, 275, 42, 43, 288),  # sendfile, splice, connect, accept, accept4
    *(44, 46, 307, 45, 47, 299),  # sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg
    *(65, 220, 128),  # semop, semtimedop, rt_sigtimedwait
    *(232, 281, 441),  # epoll_wait, epoll_pwait, epoll_pwait2
    *(208, 333, 426),  # io_getevents, io_pgetevents, io_uring_enter
}


class Thread(NamedTuple):
    id: int
    stack_pointer: int
    instruction_pointer: int
    thread_pointer: int  # the address of the C library's control block for the thread
    registers: Words  # the general and the vector ones
    # The number and the first argument of the system call that it is in, on x86-64 only.
    system_call: tuple[int, int] | None = None


def _read_set(thread_id: int, kind: int) -> Words:
    data = kernel.get_register_set(thread_id, kind)
    return np.frombuffer(data, np.int64, len(data) // WORD_BYTES)


def read_x86(thread_id: int) -> dict[str, int]:
    values = _read_set(thread_id, GENERAL).tolist()
    if len(values) != len(X86_NAMES):
        raise TraceError("it is not a 64-bit program")
    return dict(zip(X86_NAMES, values, strict=True))


def write_x86(thread_id: int, registers: dict[str, int]) -> None:
    values = np.array([registers[name] for name in X86_NAMES], np.int64)
    kernel.set_register_set(thread_id, GENERAL, values.tobytes())


def _vector_registers(thread_id: int) -> Words:
    if IS_X86_64:
        with contextlib.suppress(OSError):  # a processor without XSAVE lacks this set
            return _read_set(thread_id, X86_EXTENDED)
    return _read_set(thread_id, _FLOATING_POINT)


def read_thread(thread_id: int) -> Thread:
    vectors = _vector_registers(thread_id)
    if IS_X86_64:
        named = read_x86(thread_id)
        call = (named["orig_rax"], named["rdi"]) if named["orig_rax"] >= 0 else None
        words = np.append(list(named.values()), vectors[vectors != 0])
        return Thread(thread_id, named["rsp"], named["rip"], named["fs_base"], words, call)
    general = _read_set(thread_id, GENERAL)
    if os.uname().machine != "aarch64" or len(general) != _ARM_REGISTERS:
        raise TraceError("only x86-64 and aarch64 programs can be traced")
    return Thread(
        thread_id,
        int(general[_ARM_STACK_POINTER]),
        int(general[_ARM_INSTRUCTION_POINTER]),
        int(_read_set(thread_id, _ARM_TLS)[0]),
        np.append(general, vectors),
    )


def restart_interrupted_call(thread_id: int) -> None:
    """Keeps a thread from seeing an EINTR that only our stop caused.

    If a real signal is pending too, its handler runs and the call fails as it should. This is
    not possible on aarch64, where the call's result has overwritten its first argument.
    """
    if not IS_X86_64:
        return
    registers = read_x86(thread_id)
    if registers["rax"] == -errno.EINTR and registers["orig_rax"] in _X86_CALLS_THAT_A_STOP_FAILS:
        write_x86(thread_id, registers | {"rax": RESTART_UNLESS_HANDLED})

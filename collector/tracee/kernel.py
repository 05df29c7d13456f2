"""The system calls for tracing that Python's library lacks. Each raises OSError when it fails."""

import ctypes
import enum
import os

from collector.tracee.ranges import Words


class Request(enum.IntEnum):
    """The requests of ptrace(2), without their prefix PTRACE_."""

    CONT = 7
    DETACH = 17
    SYSCALL = 24
    SETOPTIONS = 0x4200
    GETEVENTMSG = 0x4201
    GETREGSET = 0x4204
    SETREGSET = 0x4205
    SEIZE = 0x4206
    INTERRUPT = 0x4207
    GETSIGMASK = 0x420A
    SETSIGMASK = 0x420B
    SECCOMP_GET_FILTER = 0x420C
    GET_RSEQ_CONFIGURATION = 0x420F


OPTION_MARK_SYSCALL_STOPS, OPTION_TRACE_CLONE, OPTION_KILL_WITH_TRACER = 1, 1 << 3, 1 << 20
EVENT_CLONE, EVENT_STOP = 3, 128
WAIT_FOR_ALL = 0x40000000  # __WALL: also threads, and children that send no signal when they end
_LARGEST_REGISTER_SET = 1 << 15
_X86_GET_ROBUST_LIST = 274

_libc = ctypes.CDLL(None, use_errno=True)
for _function, _count in ((_libc.ptrace, 4), (_libc.process_vm_readv, 6), (_libc.syscall, 4)):
    _function.argtypes, _function.restype = [ctypes.c_ulong] * _count, ctypes.c_long
_Span = ctypes.c_ulong * 2  # struct iovec


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def ptrace(request: Request, thread_id: int, address: int = 0, data: int = 0) -> int:
    return _checked(_libc.ptrace(request, thread_id, address, data))


def ptrace_get(request: Request, thread_id: int, size: int) -> bytes:
    """For the requests that fill in a buffer."""
    buffer = ctypes.create_string_buffer(size)
    ptrace(request, thread_id, size, ctypes.addressof(buffer))
    return buffer.raw


def ptrace_set(request: Request, thread_id: int, value: bytes) -> None:
    buffer = ctypes.create_string_buffer(value)
    ptrace(request, thread_id, len(value), ctypes.addressof(buffer))


def get_register_set(thread_id: int, kind: int) -> bytes:
    """`kind` is the type of the ELF note in which a core file would hold these registers."""
    buffer = ctypes.create_string_buffer(_LARGEST_REGISTER_SET)
    span = _Span(ctypes.addressof(buffer), len(buffer))
    ptrace(Request.GETREGSET, thread_id, kind, ctypes.addressof(span))
    return ctypes.string_at(buffer, span[1])


def set_register_set(thread_id: int, kind: int, value: bytes) -> None:
    buffer = ctypes.create_string_buffer(value)
    span = _Span(ctypes.addressof(buffer), len(value))
    ptrace(Request.SETREGSET, thread_id, kind, ctypes.addressof(span))


def robust_list(thread_id: int) -> int:
    """The address of an x86-64 thread's list of robust mutexes, or 0. The thread may be running."""
    head, size = ctypes.c_ulong(), ctypes.c_ulong()
    _checked(_libc.syscall(_X86_GET_ROBUST_LIST, thread_id, *map(ctypes.addressof, (head, size))))
    return head.value


def read_process_memory(pid: int, address: int, into: Words) -> int:
    """Returns how many bytes were read, which are fewer than asked if a page is not readable."""
    ours, theirs = _Span(into.ctypes.data, into.nbytes), _Span(address, into.nbytes)
    return _checked(
        _libc.process_vm_readv(pid, ctypes.addressof(ours), 1, ctypes.addressof(theirs), 1, 0)
    )

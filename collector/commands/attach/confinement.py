"""Refuses a thread that the kernel could kill for what the agent and its loading do."""

import contextlib
import ctypes
import functools
import struct

from collector.commands.attach.runtime import RESTART_INSTEAD
from collector.tracee import kernel, status
from collector.tracee.errors import TraceError

# The calls of the agent, the loader, malloc and the bootstrap code, with their numbers on x86-64.
NEEDED_CALLS = {
    "read": 0, "write": 1, "close": 3, "fstat": 5, "mmap": 9, "mprotect": 10, "munmap": 11,
    "brk": 12, "rt_sigprocmask": 14, "rt_sigreturn": 15, "pread64": 17, "sched_yield": 24,
    "mremap": 25, "madvise": 28, "getpid": 39, "flock": 73, "ftruncate": 77, "getcwd": 79,
    "fchmod": 91, "geteuid": 107, "getppid": 110, "statfs": 137, "munlock": 150, "prctl": 157,
    "gettid": 186, "futex": 202, "getdents64": 217, "clock_gettime": 228, "tgkill": 234,
    "openat": 257, "newfstatat": 262, "unlinkat": 263, "readlinkat": 267, "ppoll": 271,
    "prlimit64": 302, "getcpu": 309, "process_vm_readv": 310, "renameat2": 316, "getrandom": 318,
    "memfd_create": 319,
}  # fmt: skip

_INSTRUCTION = struct.Struct("<HBBI")  # of classic BPF: its code, two jumps and a constant
_MOST_INSTRUCTIONS = 4096
_LOAD_WORD, _JUMP, _RETURN, _CLASS, _JUMP_CLASS, _RETURN_CLASS = 0x20, 0x05, 0x06, 7, 5, 6
_COMPARISONS = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__, 0x45: int.__and__}
_X86_64 = 0xC000003E
_FAIL, _LOG, _ALLOW = 0x0005, 0x7FFC, 0x7FFF  # the high half of a filter's result
_FILTER_MODE = "2"


def _actions(program: list[tuple[int, ...]], number: int) -> set[int | None]:
    """All that a filter may do with a call, whatever its arguments. None stands for unknown."""
    actions: set[int | None] = set()
    # For each instruction, the values that the accumulator can have there. Jumps only go forward.
    reached: dict[int, set[int | None]] = {0: {None}}
    for index, (code, if_true, if_false, constant) in enumerate(program):
        for value in reached.pop(index, ()):
            jumps = [0]
            if code & _CLASS == _RETURN_CLASS:
                actions.add(constant >> 16 if code == _RETURN else None)
                continue
            if code == _JUMP:
                jumps = [constant]
            elif code in _COMPARISONS and value is not None:
                jumps = [if_true if _COMPARISONS[code](value, constant) else if_false]
            elif code & _CLASS == _JUMP_CLASS:
                jumps = [if_true, if_false]
            else:
                value = {0: number, 4: _X86_64}.get(constant) if code == _LOAD_WORD else None
            for jump in jumps:
                reached.setdefault(index + 1 + jump, set()).add(value)
    return actions


@functools.cache
def dangerous_calls(code: bytes) -> list[str]:
    """The needed calls for which this filter may do worse than return an error."""
    program = list(_INSTRUCTION.iter_unpack(code))
    return [
        name
        for name, number in NEEDED_CALLS.items()
        # A borrowed thread has no other way back if the command is killed.
        if _actions(program, number) - {_ALLOW, _LOG, _ALLOW if name == "rt_sigreturn" else _FAIL}
    ]


def read_filters(thread_id: int) -> list[bytes]:
    """A stopped thread's filters. Empty if they cannot be read, which needs CAP_SYS_ADMIN."""
    filters: list[bytes] = []
    with contextlib.suppress(OSError):
        while True:
            buffer = ctypes.create_string_buffer(_MOST_INSTRUCTIONS * _INSTRUCTION.size)
            request = kernel.Request.SECCOMP_GET_FILTER
            length = kernel.ptrace(request, thread_id, len(filters), ctypes.addressof(buffer))
            filters.append(buffer.raw[: length * _INSTRUCTION.size])
    return filters


def is_filtered(thread_id: int) -> bool:
    """Raises TraceError for the kinds of confinement under which nothing can be done."""
    fields = status.read_status(thread_id)
    if "shstk" in fields.get("x86_Thread_features", ""):
        raise TraceError(f"it has a shadow stack, which forbids our calls; {RESTART_INSTEAD}")
    if fields.get("Seccomp", "0") not in ("0", _FILTER_MODE):
        raise TraceError("it is in seccomp's strict mode, which forbids all that the agent needs")
    return fields.get("Seccomp") == _FILTER_MODE


def check_filters(filters: list[bytes], *, is_trusted: bool) -> None:
    if not filters and not is_trusted:
        raise TraceError(
            "it has a seccomp filter, which may kill it for the agent's system calls, and reading "
            "the filter needs CAP_SYS_ADMIN; run this as root outside any container, or add "
            "--trust-seccomp if the filter only returns errors, as Docker's default does"
        )
    if names := sorted({name for code in filters for name in dangerous_calls(code)}):
        raise TraceError(
            f"its seccomp filter may kill it for calling {', '.join(names)}; allow that, or have "
            "the filter return an error (in systemd, SystemCallErrorNumber=EPERM)"
        )

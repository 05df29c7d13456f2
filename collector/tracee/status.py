"""Reads a thread's status from /proc, and explains why a process may not be traced."""

import contextlib
import os
import time
from pathlib import Path

_PTRACE_CAPABILITY = 1 << 19
_FLAGS_FIELD, _START_TIME_FIELD = 6, 19
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


def read_status(thread_id: int) -> dict[str, str]:
    """The fields of /proc/ID/status. Empty if there is no such thread."""
    try:
        text = Path(f"/proc/{thread_id}/status").read_bytes().decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return {}
    fields = (line.partition(":") for line in text.split("\n"))
    return {name: value.strip() for name, _, value in fields}


def has_ended(thread_id: int) -> bool:
    """True from the moment that a thread gives up its memory, which is before it is a zombie."""
    return "VmSize" not in read_status(thread_id)


def _stat_field(pid: int, index: int) -> int:
    """A field of /proc/PID/stat, counted from the one after the name, which may hold anything."""
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[index])


def is_forked_child(pid: int) -> bool:
    """Whether the process has not called exec since fork made it."""
    return bool(_stat_field(pid, _FLAGS_FIELD) & _FORKED_WITHOUT_EXEC)


def age_seconds(pid: int) -> float:
    started = _stat_field(pid, _START_TIME_FIELD) / os.sysconf("SC_CLK_TCK")
    return max(time.clock_gettime(time.CLOCK_BOOTTIME) - started, 0)


def thread_ids(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except (FileNotFoundError, ProcessLookupError):
        return []


def kernel_setting(name: str) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/proc/sys", name).read_text())
    return None


def why_tracing_is_refused(thread_id: int) -> str:
    """The cause and the fix, after the kernel has refused to trace or to read a thread."""
    theirs, ours = read_status(thread_id), read_status(os.getpid())
    if tracer := int(theirs.get("TracerPid", 0)):
        name = read_status(tracer).get("Name", "a debugger")
        return f"{name} (PID {tracer}) is tracing it, and a process can have only one tracer"
    scope = kernel_setting("kernel/yama/ptrace_scope") or 0
    if scope == 3:
        return "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot"
    if int(ours["CapEff"], 16) & _PTRACE_CAPABILITY:
        return "a security policy (seccomp, AppArmor or SELinux) forbids this command to trace it"
    fix = "run this with sudo"
    if os.geteuid() == 0:
        fix = "this needs CAP_SYS_PTRACE, which `--cap-add SYS_PTRACE` gives a container"
    for field, own_id, noun in (("Uid", os.getuid(), "user"), ("Gid", os.getgid(), "group")):
        if set(theirs.get(field, "").split()) - {str(own_id)}:
            return f"it runs as another {noun}; {fix}"
    if scope:
        return f"kernel.yama.ptrace_scope is {scope}, which restricts tracing; {fix}"
    return f"it has privileges, has changed its user, or has made itself undumpable; {fix}"

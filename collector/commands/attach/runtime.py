"""Finds what attaching needs in a process: its C library, its loader, its allocator and any agent.

All of this only reads the process, so a refusal from here leaves it untouched.
"""

import ctypes
import re
import struct
from pathlib import Path

from collector.commands.attach import protocol
from collector.tracee import maps, registers, status, system_calls
from collector.tracee.errors import TraceError
from collector.tracee.exports import Exports
from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory

RESTART_INSTEAD = "restart it with the variables that `itt-collector env` prints"
# Before glibc 2.34, the C library was several files.
_LIBC = re.compile(r"lib(c|pthread|dl|rt)(-[\d.]+)?\.so[\d.]*")
# A pthread_mutex_t: its lock word, its owner, and its kind, of which 1 means recursive.
_MUTEX = struct.Struct("<i4xi4xi20s")
_LOADER_STATE_BYTES = 8192
# Such a collector can suspend a thread inside malloc, and then wait for the borrowed thread, whose
# signals are blocked while it waits for malloc.
_SUSPENDING_COLLECTORS = ("GC_init", "mono_gc_collect")


def living_thread(pid: int) -> int:
    """The main thread may have ended, and then /proc/PID shows no memory."""
    threads = sorted(status.thread_ids(pid), key=lambda thread: thread != pid)
    if found := next((thread for thread in threads if not status.has_ended(thread)), None):
        return found
    raise TraceError("it has ended, or is a thread of the kernel" if threads else "no such process")


class Runtime:
    """One process's modules, as they were when this was made."""

    def __init__(self, pid: int) -> None:
        self.pid, self.thread_id = pid, living_thread(pid)
        if not registers.IS_X86_64:
            raise TraceError(f"attaching works only on x86-64; {RESTART_INSTEAD}")
        try:
            Path(f"/proc/{self.thread_id}/mem").open("rb").close()
        except PermissionError as error:
            raise TraceError(status.why_tracing_is_refused(self.thread_id)) from error
        self.mappings = maps.read_mappings(self.thread_id)
        self.memory = ProcessMemory(self.thread_id)
        self._exports = Exports(self.memory, self.mappings)

    def span(self, name: str) -> range:
        """Empty if the C library has no such symbol. Others' wrappers of it are passed over."""
        found = self._exports.spans(name)
        return next((span for module, span in found if _LIBC.fullmatch(module.file_name)), range(0))

    def address(self, name: str) -> int:
        """0 if the C library has no such symbol."""
        return self.span(name).start

    def _code_of(self, modules: list[Mapping]) -> list[Mapping]:
        files = {(module.inode, module.path) for module in modules}
        return [m for m in self.mappings if m.is_executable and (m.inode, m.path) in files]

    def _code_defining(self, *names: str) -> list[Mapping]:
        return self._code_of([m for name in names for m, _ in self._exports.definitions(name)])

    def libc_code(self) -> list[Mapping]:
        return self._code_of([m for m in self.mappings if _LIBC.fullmatch(m.file_name)])

    def delicate_code(self) -> list[Mapping]:
        """The loader, the agent, and any allocator outside the C library."""
        found = self._code_defining("_rtld_global", "malloc", "mallocx", "tc_malloc", "mi_malloc")
        return [code for code in found if not _LIBC.fullmatch(code.file_name)]

    def has_other_agent(self) -> bool:
        """Whether it loaded the agent by itself, through LD_PRELOAD or ITT."""
        attached = self._code_defining(protocol.STATUS_SYMBOL)
        with_itt = set(self._code_defining("__itt_api_init"))
        return bool(with_itt.intersection(self._code_defining("malloc")).difference(attached))

    def check_supported(self) -> None:
        if any("musl" in mapping.file_name for mapping in self.mappings):
            raise TraceError("it uses musl, and the agent needs glibc; run a build made for glibc")
        libcs = self._exports.definitions("gnu_get_libc_version")
        if not libcs or not self._exports.definitions("_rtld_global"):
            raise TraceError(
                "it is statically linked, or is no 64-bit program on glibc, so it cannot load the "
                "agent; link it dynamically"
            )
        if len(libcs) > 1:
            raise TraceError(f"it has loaded the C library twice; {RESTART_INSTEAD}")
        if self._exports.definitions("__sanitizer_get_allocated_size") or any(
            mapping.file_name.startswith("vgpreload") for mapping in self.mappings
        ):
            raise TraceError("it runs under a sanitizer or Valgrind; use a plain build")
        collectors = map(self._exports.definitions, _SUSPENDING_COLLECTORS)
        if any(collectors) and len(status.thread_ids(self.pid)) > 1:
            raise TraceError(
                "its garbage collector (Boehm's or Mono's) suspends threads by signals, which "
                f"could deadlock with loading the agent; {RESTART_INSTEAD}"
            )
        executable = Path(f"/proc/{self.thread_id}/exe").readlink().name.removesuffix(" (deleted)")
        if any(code.file_name == executable for code in self._code_defining("malloc")):
            raise TraceError(own_malloc_refusal())
        if not self.address("dlopen"):
            raise TraceError(f"its glibc is before 2.34 and it has no libdl; {RESTART_INSTEAD}")

    def routines(self) -> system_calls.Routines:
        for code in self._code_defining("gnu_get_libc_version"):
            if found := system_calls.find_routines(self.memory, code):
                return found
        raise TraceError(f"its C library lacks the code that a call needs; {RESTART_INSTEAD}")

    def loader_locks(self) -> tuple[int, int]:
        """glibc's layout is private, but these are the first two recursive mutexes in a row."""
        for _, start in self._exports.definitions("_rtld_global"):
            state = self.memory.read(start, _LOADER_STATE_BYTES)
            for offset in range(0, len(state) - 2 * _MUTEX.size, 8):
                pair = _MUTEX.iter_unpack(state[offset : offset + 2 * _MUTEX.size])
                if all(0 <= lock <= 2 and kind == 1 and not any(r) for lock, _, kind, r in pair):
                    return start + offset, start + offset + _MUTEX.size
        raise TraceError(f"its loader's locks were not found; {RESTART_INSTEAD}")

    def blank_request(self) -> protocol.Request:
        """A request with the addresses that every action needs."""
        load_lock, list_lock = self.loader_locks()
        # Both are thread-local, so only the distance between them means anything.
        errno, message = self.address("errno"), self.address("__libc_dlerror_result")
        return protocol.Request(
            errno_location=self.address("__errno_location"),
            dlopen=self.address("dlopen"),
            dlerror=self.address("dlerror"),
            try_lock=self.address("pthread_mutex_trylock"),
            unlock=self.address("pthread_mutex_unlock"),
            load_lock=load_lock,
            list_lock=list_lock,
            dlerror_offset=message - errno if errno and message else 0,
            serve=next((at for _, at in self._exports.definitions(protocol.SERVE_SYMBOL)), 0),
        )

    def status(self) -> protocol.Status | None:
        """That of the agent which an earlier `attach` loaded, if there is one."""
        for _, address in self._exports.definitions(protocol.STATUS_SYMBOL):
            size = ctypes.sizeof(protocol.Status)
            if len(data := self.memory.read(address, size)) < size:
                raise ProcessLookupError
            found = protocol.Status.from_buffer_copy(data)
            if not found.fast_state_offset:
                raise TraceError("another `attach` is still loading the agent into it; try again")
            if found.request_bytes != ctypes.sizeof(protocol.Request):
                raise TraceError("it holds the agent of another release; use that release")
            return found
        return None


def own_malloc_refusal() -> str:
    return (
        "its executable has a malloc of its own, whose calls cannot be hooked; link the allocator "
        "as a shared library, or annotate it with ITT"
    )

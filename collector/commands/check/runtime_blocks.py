"""The default suppressions: blocks that the C and C++ runtimes allocate once and keep.

A rule of LeakSanitizer's kind matches any frame, so `leak:dlopen` would also hide what a plugin's
constructor leaks. These look only at the frames between malloc and the program's own code.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from collector.analysis.stacks import Stacks, is_library_helper, short_function
from collector.analysis.suppressions import Suppression
from collector.commands.check.exports import Exports
from collector.model import Process

_LOADER = re.compile(r"ld(-[\w.-]+|64)?\.so")
_LIBC = re.compile(r"lib(?:c|dl|pthread|rt|anl|resolv|nss_\w+)[.-](?:so|\d)")
_OPENMP = re.compile(r"lib(?:gomp|omp|iomp5)[.-]")
_OTHER_RUNTIME = re.compile(r"lib(?:stdc\+\+|c\+\+|c\+\+abi|gcc_s|unwind|jemalloc|tcmalloc\w*)\.so")
_ITT_STATIC_PART = re.compile(r"__itt_\w+_init_\d|__itt_init_ittlib")
_STD = r"std::(?:__\w+::)?"
# More at one site is a loop, such as of threads that nobody joins.
_MOST_REPEATS = 1000
# libstdc++'s reserve for throwing when memory is short: up to GCC 12, and since.
_EXCEPTION_POOL_SIZES = (72_704, 73_728)


class _Rule(NamedTuple):
    name: str
    functions: str
    most_blocks: int | None = None
    # The function's own malloc is for the handle that the caller must release.
    is_for_callees: bool = False
    least_mean_size: int = 0


_RULES = (
    _Rule(
        "threads",
        rf"pthread_create|pthread_setspecific|tss_set|{_STD}j?thread::(?:j?thread|_S_make_state)",
        most_blocks=_MOST_REPEATS,
    ),
    _Rule("environment", "setenv|putenv", most_blocks=_MOST_REPEATS),
    _Rule(
        "exit and fork handlers",
        "__cxa_(?:atexit|at_quick_exit|thread_atexit(?:_impl)?)|on_exit|__register_atfork",
    ),
    _Rule(
        "stdio buffers",
        r"_IO_(?:file_doallocate|w?doallocbuf|w?default_pbackfail|switch_to_backup_area)"
        r"|register_printf_\w+|openlog|(?:__)?v?syslog(?:_chk)?",
    ),
    _Rule(
        "iostreams",
        rf"{_STD}ios_base::(?:sync_with_stdio|_M_grow_words|register_callback|Init::Init)",
    ),
    _Rule(
        "locales",
        r"setlocale|nl_langinfo(?:_l)?|fwide|\w*wprintf(?:_chk)?|f?(?:put|get)w(?:c|char|s)"
        r"(?:_unlocked)?|(?:__)?(?:mb\w*to\w+|wc\w*tomb\w*|c\d+rtomb|mbr?len|btowc|wctob)"
        r"|d?c?n?gettext|(?:bind_?)?textdomain(?:_codeset)?"
        rf"|{_STD}(?:locale|__use_cache|__\w+punct_cache|(?:num|money|time)_(?:put|get))::.*",
    ),
    _Rule("locales", "newlocale|iconv_open", is_for_callees=True),
    _Rule(
        "time zones",
        r"tzset|(?:local|gm|c)time(?:_r)?|mktime|timegm|(?:str|wcs)[fp]time(?:_l)?|getdate(?:_r)?",
    ),
    _Rule(
        "name services",
        r"[gs]et(?:pw|gr|sp|sg|host|serv|net|proto|rpc|alias|ut|fs|tty|login|mnt|usershell)"
        r"(?<!setmnt)\w*|getnameinfo|getpass|initgroups|ttyname|__nss_\w+|__resolv_context_get\w*"
        r"|(?:__)?res_(?:init|query|search)|__libc_allocate_once_slow",
    ),
    # The list of the machine's addresses. Each part of a result is much smaller.
    _Rule("name services", "getaddrinfo", least_mean_size=512, most_blocks=2),
    _Rule("static texts", r"strerror(?:_l)?|strsignal|dlerror|q?[ef]cvt"),
    _Rule("runtime start-up", "std::rt::lang_start_internal|std::io::stdio::std(?:in|out)"),
    _Rule("dynamic loader", r"dl(?:m?open|v?sym|close|info)"),
    _Rule("exceptions", r"_GLOBAL__sub_I_eh_alloc\.cc|__cxa_get_globals|_Unwind_Find_FDE"),
)
_PATTERNS = [(re.compile(rule.functions), rule) for rule in _RULES]
_ANY_RULE = re.compile("|".join(f"(?:{rule.functions})" for rule in _RULES))
_OPENMP_ALLOCATOR = re.compile(r"(?:omp|kmpc?|GOMP|__kmpc)_\w*alloc")


class _Step(NamedTuple):
    """One return address that is in a runtime's code."""

    module: str
    names: frozenset[str]
    is_in_library: bool  # and not in a template that was compiled into the program


def _is_runtime(module: str) -> bool:
    return any(kind.match(module) for kind in (_LOADER, _LIBC, _OPENMP, _OTHER_RUNTIME))


def _by_function(steps: list[_Step]) -> Iterator[_Rule]:
    for pattern, rule in _PATTERNS:
        named = [any(map(pattern.fullmatch, step.names)) for step in steps]
        if any(named) and not (rule.is_for_callees and named[0]):
            yield rule


def _by_module(steps: list[_Step]) -> str | None:
    steps = list(itertools.takewhile(lambda step: step.is_in_library, steps))
    if any(_LOADER.match(step.module) for step in steps):
        # Its own tables, or what a runtime's constructor allocated.
        return "dynamic loader" if _LOADER.match(steps[0].module) else "runtime start-up"
    is_for_the_program = any(_OPENMP_ALLOCATOR.fullmatch(n) for step in steps for n in step.names)
    if any(_OPENMP.match(step.module) for step in steps) and not is_for_the_program:
        return "OpenMP"
    return None


def _is_nameless_exception_pool(stacks: Stacks, stack: int, blocks: int, size: int) -> bool:
    """Where libstdc++ is linked in and stripped, its constructor is known only by what it does."""
    if blocks != 1 or size not in _EXCEPTION_POOL_SIZES:
        return False
    frames = stacks.frames(stack)
    return len(frames) > 1 and not frames[0].function and _is_runtime(frames[1].module or "")


class RuntimeRules:
    def __init__(self) -> None:
        self._exports: dict[tuple[bytes, int], Exports] = {}

    def _exported_names(self, process: Process, location_id: int) -> set[str]:
        index, offset, *_ = process.locations[location_id]
        module = process.modules[index or 0]
        if (key := (module.raw_path, module.file_mtime_ns)) not in self._exports:
            self._exports[key] = Exports(module, _ANY_RULE)
        return self._exports[key].names_at(offset or 0)

    def _steps(self, process: Process, stacks: Stacks, stack: int) -> Iterator[_Step]:
        for id_ in stacks.program_location_ids(stack):
            frames = stacks.frames_at(id_)
            module, names = frames[0].module or "", set()
            if _LIBC.match(module):
                names = self._exported_names(process, id_)
            for frame in frames:
                name = short_function(frame.function or "")
                # A runtime that is linked into the program has its names there.
                is_linked_in = name.startswith("_GLOBAL__sub_I_eh_alloc")
                if not (_is_runtime(module) or is_library_helper(frame) or is_linked_in):
                    yield _Step(module, frozenset(names), is_in_library=False)
                    return
                names = names | {name}
            yield _Step(module, frozenset(names), _is_runtime(module))

    def match(
        self, process: Process, stacks: Stacks, stack: int, blocks: int, size: int
    ) -> Suppression | None:
        """For a site of the domain `malloc`, with what it holds."""
        frames = (stacks.frames_at(id_)[-1] for id_ in stacks.location_ids(stack))
        caller = next((frame for frame in frames if not _is_runtime(frame.module or "")), None)
        if caller and _ITT_STATIC_PART.match(caller.function or ""):
            return Suppression("ITT handles", "default")
        if _is_nameless_exception_pool(stacks, stack, blocks, size):
            return Suppression("exceptions", "default")
        steps = list(self._steps(process, stacks, stack))
        for rule in _by_function(steps):
            if size >= rule.least_mean_size * blocks:
                is_once = rule.most_blocks is None or blocks <= rule.most_blocks
                return Suppression(rule.name, "default") if is_once else None
        name = _by_module(steps)
        return Suppression(name, "default") if name else None

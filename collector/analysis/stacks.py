"""Reads call stacks out of a process's call tree."""

import functools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from collector.layout import MAX_STACK_DEPTH
from collector.model import OTHER, Location, Process, Symbol

# The innermost function alone is usually the same wrapper, such as xmalloc, for every site.
_FUNCTIONS_PER_NAME = 3

_NO_SYMBOL = (Symbol(None, None, None),)

# Entry points stand between the program and the agent, so they are left out of every stack.
_ENTRY_POINT = re.compile(r"operator new(\[\])?\(|__itt_\w+_init_\d")

# Runtime libraries allocate on behalf of their callers. Their frames are shown, but they make a
# poor name for a site.
_RUNTIME_LIBRARY = re.compile(r"(?:libc|libstdc\+\+|libc\+\+|libpthread|libdl)[.-](?:so|\d)|ld-")
_RUNTIME_FUNCTION = re.compile(
    r"<?(?:std|__gnu_cxx|alloc|core|hashbrown|__rustc)::|<\S+ as (?:std|alloc|core)::"
    r"|__r(?:ust|dl)_|_start$"
)


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    module: str | None
    build_id: str | None
    offset: int | None
    language: str = "native"

    @property
    def title(self) -> str:
        if self.function:
            return self.function
        return f"{self.module}+{self.offset:#x}" if self.module is not None else "(generated code)"


@functools.lru_cache(maxsize=1 << 14)
def short_function(function: str) -> str:
    """The name without parameters, template arguments or return type, which can fill a screen."""
    if "(" not in function and "<" not in function:
        return function
    protected = r"\(anonymous namespace\)|operator(?:\(\)|[<>=-]{1,3}| [\w:]+)|^<"
    kept: list[str] = []
    depth = 0
    for token in re.findall(rf"{protected}|->|[^-(<>)o &]+|.", function):
        if token in ("(", "<") and kept:
            depth += 1
        elif token in (")", ">") and depth:
            depth -= 1
        elif depth == 0:
            kept.append(token)
    if function.endswith((")", " const", "&")):
        while kept and kept[-1] == "&":
            kept.pop()
        if "".join(kept[-4:]) == " const":
            del kept[-4:]
        if " " in kept:
            kept = kept[len(kept) - kept[::-1].index(" ") :]
    return "".join(kept).rstrip(":") or function


def is_library_helper(frame: Frame) -> bool:
    function = frame.function or ""
    return bool(
        _RUNTIME_LIBRARY.match(frame.module or "")
        or "/include/c++/" in (frame.file or "")
        or _RUNTIME_FUNCTION.match(function if function[:1] == "<" else short_function(function))
    )


class Stacks:
    """One process's stacks, each known by the index of its innermost frame in the call tree."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._tree = memoryview(process.frames)[: len(process.frames) // 8 * 8].cast("I")
        self._expanded: dict[int, tuple[Frame, ...]] = {}
        self._names: dict[int, tuple[str, ...]] = {}

    def location_ids(self, stack: int) -> Iterator[int]:
        """A stack's locations, innermost first.

        A damaged tree gives a shorter stack, never an endless one.
        """
        tree, known = self._tree, len(self._process.locations)
        for _ in range(MAX_STACK_DEPTH):
            if not 0 < 2 * stack < len(tree) or tree[2 * stack + 1] >= known:
                return
            yield tree[2 * stack + 1]
            stack = tree[2 * stack]

    def _expand(self, location: Location) -> tuple[Frame, ...]:
        modules = self._process.modules
        name = build_id = offset = None
        if location.module is not None and 0 <= location.module < len(modules):
            module = modules[location.module]
            name, build_id = posixpath.basename(module.path), module.build_id
            offset = location.offset or 0
        symbols = location.symbols or _NO_SYMBOL
        return tuple(Frame(*at, name, build_id, offset, location.language) for at in symbols)

    def frames_at(self, location_id: int) -> tuple[Frame, ...]:
        """A location's frames, innermost first.

        There is more than one where functions were inlined.
        """
        if location_id not in self._expanded:
            self._expanded[location_id] = self._expand(self._process.locations[location_id])
        return self._expanded[location_id]

    def is_entry_point(self, location_id: int) -> bool:
        return bool(_ENTRY_POINT.match(self.frames_at(location_id)[-1].function or ""))

    def program_location_ids(self, stack: int) -> list[int]:
        """A stack's locations without the entry points, from the code that allocated."""
        ids = list(self.location_ids(stack))
        while len(ids) > 1 and self.is_entry_point(ids[0]):
            del ids[0]
        return ids

    def frames(self, stack: int) -> list[Frame]:
        return [frame for id_ in self.program_location_ids(stack) for frame in self.frames_at(id_)]

    def _names_at(self, location_id: int) -> tuple[str, ...]:
        if location_id not in self._names:
            frames = () if self.is_entry_point(location_id) else self.frames_at(location_id)
            own = (frame for frame in frames if not is_library_helper(frame))
            self._names[location_id] = tuple(short_function(frame.title) for frame in own)
        return self._names[location_id]

    def site_name(self, stack: int) -> str | None:
        """The innermost functions outside the runtime libraries; None until they are looked up."""
        names: list[str] = []
        for id_ in self.location_ids(stack):
            if self._process.locations[id_].symbols is None:
                return None
            names += self._names_at(id_)
            if len(names) >= _FUNCTIONS_PER_NAME:
                break
        names = names or [frame.module or frame.title for frame in self.frames(stack)[:1]]
        return " < ".join(names[:_FUNCTIONS_PER_NAME]) or OTHER

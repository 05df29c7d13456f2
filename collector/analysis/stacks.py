"""Reads call stacks out of a process's call tree."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from collector.analysis import origins
from collector.analysis.folding import Mark, first_of, own_indexes
from collector.analysis.origins import Origin
from collector.analysis.short_names import short_function as short_function
from collector.layout import MAX_STACK_DEPTH
from collector.model import OTHER, Location, Process, Symbol

# The innermost function alone is usually the same wrapper, such as xmalloc, for every site.
_FUNCTIONS_PER_NAME = 3

_NO_SYMBOL = (Symbol(None, None, None),)

# Entry points stand between the program and the agent, so they are left out of every stack.
_ENTRY_POINT = re.compile(r"operator new(\[\])?\(|__itt_\w+_init_\d")

CALLED_FROM, THROUGH = " < ", " via "
# Python 3.12 no longer gives these a frame. Names skip them, and so are alike in all versions.
COMPREHENSIONS = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    module: str | None
    build_id: str | None
    offset: int | None
    language: str = "native"
    home: Origin = Origin.OWN  # what its module alone tells of whose code it is

    @property
    def container(self) -> str:
        """Its module. For a script, which has none, its package or else its file."""
        if self.module or not self.file:
            return self.module or "(generated code)"
        return origins.package_of(self.file) or posixpath.basename(self.file)

    @property
    def title(self) -> str:
        if self.function:
            return self.function
        return f"{self.module}+{self.offset:#x}" if self.module is not None else "(generated code)"


def is_library_helper(frame: Frame) -> bool:
    """Whether the frame is in the standard library of C, C++ or Rust."""
    function, file, module = frame.function or "", frame.file or "", frame.module or ""
    is_native = frame.language == "native"
    return is_native and origins.is_standard(function, short_function(function), file, module)


@functools.lru_cache(maxsize=1 << 14)
def _mark(function: str, file: str, language: str, home: Origin) -> Mark:
    if language == "python":
        return Mark(origins.of_python(function, file), is_script=True)
    if language == "generated" and function:
        return Mark(origins.of_generated(short_function(function), file), is_script=True)
    return Mark(min(home, origins.of_native(function, short_function(function), file)), False)


def mark_of(frame: Frame) -> Mark:
    return _mark(frame.function or "", frame.file or "", frame.language, frame.home)


def outside_interpreter(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """The frames that tell a script's stacks apart. Inside the interpreter, one line has many."""
    marks = list(map(mark_of, frames))
    if not any(mark.is_script and mark.origin > Origin.INTERPRETER for mark in marks):
        return tuple(frames)
    return tuple(itertools.compress(frames, (m.origin != Origin.INTERPRETER for m in marks)))


def _is_rusts_start(frame: Frame, callee: Frame) -> bool:
    """rustc adds a `main` of its own, which only starts the runtime."""
    return frame.function == "main" and "lang_start" in callee.title


def marks_of(frames: Sequence[Frame]) -> list[Mark]:
    marks = list(map(mark_of, frames))
    for index, (callee, frame) in enumerate(itertools.pairwise(frames), 1):
        if _is_rusts_start(frame, callee):
            marks[index] = Mark(Origin.STANDARD, is_script=False)
    return marks


class _Name(NamedTuple):
    """A frame as a part of a site's name."""

    text: str
    title: str
    mark: Mark
    is_start: bool  # it is `main`, or the top level of a Python file


def _name_of(frame: Frame) -> _Name:
    if frame.function in ("<module>", "(anonymous)") and frame.file:
        is_start = frame.function == "<module>"
        return _Name(posixpath.basename(frame.file), frame.title, mark_of(frame), is_start)
    return _Name(short_function(frame.title), frame.title, mark_of(frame), frame.function == "main")


def _joined(names: list[_Name], instances: Mapping[str, str]) -> str:
    marks = [name.mark for name in names]
    own = own_indexes(marks)
    # A program that only starts a framework would have one name for all its sites.
    if own and all(names[index].is_start for index in own):
        inner = (name for name in names[: own[0]] if name.mark.origin > Origin.STANDARD)
        if library := next((n for n in inner if not n.is_start and "+0x" not in n.text), None):
            return f"{names[own[0]].text}{THROUGH}{library.text}"
    chosen = (names[index] for index in first_of(own, marks, _FUNCTIONS_PER_NAME))
    return CALLED_FROM.join(instances.get(name.title, name.text) for name in chosen)


class Stacks:
    """One process's stacks, each known by the index of its innermost frame in the call tree."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._tree = memoryview(process.frames)[: len(process.frames) // 8 * 8].cast("I")
        self._expanded: dict[int, tuple[Frame, ...]] = {}
        self._names: dict[int, tuple[list[_Name], int]] = {}
        self._site_names: dict[tuple[int, ...], str] = {}  # by the locations that decide them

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

    @functools.cached_property
    def _homes(self) -> list[Origin]:
        return origins.of_modules([module.path for module in self._process.modules])

    @functools.cached_property
    def _home_of_nameless_code(self) -> Origin:
        return origins.of_nameless_generated_code([module.path for module in self._process.modules])

    def _expand(self, location: Location) -> tuple[Frame, ...]:
        modules = self._process.modules
        name = build_id = offset = None
        home = Origin.OWN if location.symbols else self._home_of_nameless_code
        if location.module is not None and 0 <= location.module < len(modules):
            module = modules[location.module]
            name, build_id = posixpath.basename(module.path), module.build_id
            offset, home = location.offset or 0, self._homes[location.module]
        symbols = location.symbols or _NO_SYMBOL
        return tuple(Frame(*at, name, build_id, offset, location.language, home) for at in symbols)

    def frames_at(self, location_id: int) -> tuple[Frame, ...]:
        """A location's frames, innermost first.

        There is more than one where functions were inlined.
        """
        if location_id not in self._expanded:
            self._expanded[location_id] = self._expand(self._process.locations[location_id])
        return self._expanded[location_id]

    def mark_at(self, location_id: int) -> Mark:
        """The mark of a location's outermost frame."""
        location = self._process.locations[location_id]
        if location.language == "python" and location.symbols:
            # A large program has tens of thousands of these, so no frame is made for them.
            function, file, _ = location.symbols[-1]
            return _mark(function or "", file or "", location.language, Origin.OWN)
        return mark_of(self.frames_at(location_id)[-1])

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

    def _names_at(self, location_id: int) -> tuple[list[_Name], int]:
        """The frames that can be a part of a name, and how many of them have the best mark."""
        frames = () if self.is_entry_point(location_id) else self.frames_at(location_id)
        names = [_name_of(frame) for frame in frames if frame.function not in COMPREHENSIONS]
        names = [name for name in names if own_indexes([name.mark])]
        self._names[location_id] = names, sum(name.mark == self._best_mark for name in names)
        return self._names[location_id]

    @functools.cached_property
    def has_scripts(self) -> bool:
        return any(at.language != "native" and at.symbols for at in self._process.locations)

    @functools.cached_property
    def _best_mark(self) -> Mark:
        """No frame of this process makes a better name than one with this mark."""
        if self.has_scripts:
            return Mark(Origin.OWN, is_script=True)
        used = {location.module for location in self._process.locations}
        homes = (home for index, home in enumerate(self._homes) if index in used)
        return Mark(max(homes, default=Origin.OWN), is_script=False)

    def _ends_in_rusts_start(self, location_ids: list[int]) -> bool:
        *callees, last = (frame for id_ in location_ids for frame in self.frames_at(id_))
        return bool(callees) and _is_rusts_start(last, callees[-1])

    def site_name(self, stack: int, instances: Mapping[str, str] | None = None) -> str | None:
        """The user's innermost functions, as in `get < handle`. None until they are looked up.

        `instances` has, by a frame's title, names that tell the instances of a template apart.
        """
        locations, wanted = self._process.locations, _FUNCTIONS_PER_NAME
        ids: list[int] = []
        in_interpreter = 0
        for id_ in self.location_ids(stack):
            if locations[id_].symbols is None:
                return None
            names, best_names = self._names.get(id_) or self._names_at(id_)
            # Most of a script's stack is its interpreter's, whose innermost frames are enough.
            if names and names[-1].mark.origin == Origin.INTERPRETER:
                in_interpreter += 1
                if in_interpreter > _FUNCTIONS_PER_NAME:
                    continue
            if names and names[-1].is_start and self._ends_in_rusts_start([*ids[-1:], id_]):
                break
            ids.append(id_)
            if (wanted := wanted - best_names) <= 0:
                break
        if instances or (text := self._site_names.get(tuple(ids))) is None:
            text = _joined([name for id_ in ids for name in self._names[id_][0]], instances or {})
            if not instances:
                self._site_names[tuple(ids)] = text
        if text:
            return text
        return next((frame.module or frame.title for frame in self.frames(stack)), OTHER)

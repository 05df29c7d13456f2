"""Looks up addresses in a perf map, the file in which a just-in-time compiler names its code.

The compiler appends a line "START SIZE NAME" for each piece of code, so the file can grow to any
size, and many lines can cover one address. With each address the agent has noted a *mark*: the
file's length when it met that address. The right line is the last one before the mark. If there is
none, it is the first one after it, since a JVM writes its map only when it is asked to.

Nothing of the file is kept. Each batch of new addresses gets one pass over it, a piece at a time.
"""

import ctypes
import functools
import os
import re
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

from collector.base.text import decode
from collector.model import Symbol

MOST_BYTES = 1 << 30  # of a larger map, only the end is read
_PIECE_BYTES = 256 << 10
_LONGEST_LINE = 1024
_TAIL_BYTES = 256
_LARGEST_MARK = 2**32 - 1  # it stands for any greater length too
# A last line without a line feed is taken to be whole once the file has been left alone this long,
# unless the file ends where a writer's buffer would.
_SETTLED_SECONDS, _BUFFER_BYTES = 1.0, 4096

_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?[ \t]*(?:0x)?([0-9a-f]+)[ \t]+(?:0x)?([0-9a-f]+)[ \t]+([^\n]*)",
    re.IGNORECASE,
)
# V8 writes "JS:*name /folder/file.js:12:34". The sign tells which of its compilers made the code.
_V8_FUNCTION = re.compile(
    r"(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):[~^+*]?'?(.*):(\d{1,9}):\d+"
)
_V8_INTERPRETED = re.compile(r"(?:JS|LazyCompile|Function|Script|Eval):~|InterpretedFunction:")
_V8_FILE = re.compile(r" (?=/|file://|node:)| (?=\S*$)")


@functools.cache
def _search_lines() -> Callable[[bytes, int, int, int, int], int]:
    search = ctypes.CDLL(str(Path(__file__).with_name("perf_map_search.so"))).search_lines
    search.argtypes, search.restype = [ctypes.c_char_p, *[ctypes.c_ulong] * 4], ctypes.c_ulong
    return search


def symbol_of(name: str) -> Symbol:
    """Takes the file and line out of a JavaScript function's name. Other names stay as they are."""
    if (v8 := _V8_FUNCTION.fullmatch(name)) and (blank := _V8_FILE.search(v8[1])):
        function, file = v8[1][: blank.start()], v8[1][blank.end() :].removeprefix("file://")
        return Symbol(sys.intern(function or "(anonymous)"), sys.intern(file) or None, int(v8[2]))
    return Symbol(sys.intern(name), None, None)


def _name_at(file: int, offset: int, address: int) -> str | None:
    """The line is checked again, since the file may have been written anew during the pass."""
    line = _LINE.match(os.pread(file, _LONGEST_LINE, offset))
    if not line or not 0 <= address - int(line[1], 16) < int(line[2], 16):
        return None
    return decode(line[3].rstrip())


class PerfMapSearch:
    """The search for one process's addresses. Each is known by the id of its location."""

    def __init__(self) -> None:
        self.found: dict[int, Symbol] = {}  # for the caller to take
        self.names_interpreted_code = False  # one of those was a function that V8 interprets
        self._sought: dict[int, tuple[int, int]] = {}  # the address and its mark
        self._has_new_addresses = False
        # The addresses that are not new have no line before this offset.
        self._searched_bytes = 0
        self._searched_tail = b""
        self._pass: Iterator[None] | None = None

    def seek(self, id_: int, address: int, mark: int) -> None:
        self._sought[id_] = address, 2**64 - 1 if mark == _LARGEST_MARK else mark
        self._has_new_addresses = True

    @property
    def is_seeking(self) -> bool:
        return bool(self._sought)

    def start_over(self) -> None:
        """Call it when another file has taken the place of the one that was searched."""
        self._pass, self._searched_bytes, self._searched_tail = None, 0, b""

    def _tail(self, file: int) -> bytes:
        start = max(0, self._searched_bytes - _TAIL_BYTES)
        return os.pread(file, self._searched_bytes - start, start)

    def _go_through(self, file: int, start: int, end: int, *, is_settled: bool) -> Iterator[None]:
        """One pass, which yields after each small piece of work."""
        order = sorted(self._sought.items(), key=lambda item: item[1])
        sought = array("Q", (word for _, place in order for word in (*place, 0)))
        offset = max(start, end - MOST_BYTES)
        while piece := os.pread(file, max(0, min(_PIECE_BYTES, end - offset)), offset):
            is_last = len(piece) < _PIECE_BYTES
            if is_last and is_settled:
                piece += b"\n"
            done = _search_lines()(piece, len(piece), offset, sought.buffer_info()[0], len(order))
            if is_last and not done:
                break
            offset = min(end, offset + (done or len(piece)))
            yield
        for (id_, (address, _)), found in zip(order, sought[2::3], strict=True):
            if found and (name := _name_at(file, found - 1, address)):
                self.found[id_] = symbol_of(name)
                self.names_interpreted_code |= bool(_V8_INTERPRETED.match(name))
                del self._sought[id_]
            if found:
                yield
        self._searched_bytes = offset
        self._searched_tail = self._tail(file)

    def _next_pass(self, file: int, *, is_final: bool) -> Iterator[None] | None:
        status = os.fstat(file)
        if self._has_new_addresses or self._tail(file) != self._searched_tail:
            self.start_over()
        self._has_new_addresses = False
        if not self._sought or status.st_size <= self._searched_bytes:
            return None
        is_quiet = is_final or time.time() - status.st_mtime > _SETTLED_SECONDS
        is_settled = is_quiet and status.st_size % _BUFFER_BYTES > 0
        return self._go_through(file, self._searched_bytes, status.st_size, is_settled=is_settled)

    def advance(self, file: int, deadline: float, *, is_final: bool) -> None:
        """Finishes the pass that is under way and makes one more, unless the deadline comes first.

        `is_final` says that the file's writer has ended.
        """
        for is_new in (False, True):
            if is_new:
                self._pass = self._next_pass(file, is_final=is_final)
            for _ in self._pass or ():
                if time.monotonic() > deadline:
                    return
            self._pass = None

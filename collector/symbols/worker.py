"""The symbol worker: a separate process that parses binaries, so that a bad one cannot crash the
daemon. It reads requests from stdin and writes replies to stdout, until stdin closes."""

import ctypes
import io
import select
import sys
import time
from collections import OrderedDict
from typing import NamedTuple

import msgpack

from collector.symbols.confinement import confine, die_with, is_privileged, lower_priority
from collector.symbols.files import best_table, placed
from collector.symbols.opener import Opener, fork_opener, open_binary
from collector.symbols.request import LOOK_AGAIN_SECONDS, Quality, Request
from collector.symbols.table import SymbolTable

_MOST_FILES = 64
_IDLE_SECONDS = 10


class _Parsed(NamedTuple):
    table: SymbolTable | None
    # The path, process and number of downloads for which we last searched for files, and when.
    searched_for: tuple[bytes, int, int] | None
    searched_at: float


class _Files:
    """The most recently used files. One that is parsed keeps answering after it is deleted."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._parsed: OrderedDict[object, _Parsed] = OrderedDict()

    def _search(self, request: Request, table: SymbolTable | None) -> SymbolTable | None:
        if table and table.is_overwritten:
            return best_table(request, None, self._opener) or table
        return best_table(request, table, self._opener)

    def best_for(self, request: Request) -> SymbolTable | None:
        identity = request.build_id or (request.path, request.file_size, request.file_mtime_ns)
        key, asker = (request.user, identity), (request.path, request.pid, request.arrivals)
        table, searched_for, searched_at = self._parsed.pop(key, _Parsed(None, None, 0))
        if table:
            table.check_files()
        # A starting process brings new addresses several times a second, and a search is slow.
        is_recent = time.monotonic() - searched_at < LOOK_AGAIN_SECONDS
        if not (table and searched_for == asker and is_recent) or table.is_overwritten:
            table, searched_at = self._search(request, table), time.monotonic()
        self._parsed[key] = _Parsed(table, asker, searched_at)
        if len(self._parsed) > _MOST_FILES:
            self._parsed.popitem(last=False)
        return table

    def release(self) -> None:
        for parsed in self._parsed.values():
            if parsed.table:
                parsed.table.release()


def _reply(request: Request, table: SymbolTable | None) -> tuple[object, ...]:
    if not table:
        return int(Quality.NONE), [[]] * len(request.offsets), request.build_id
    answers = [table.look_up(offset, request.first_offset) for offset in request.offsets]
    missing = table.missing_build_id if table.has_dwarf else request.build_id
    return int(table.quality), answers, missing


def main() -> None:
    die_with(lifeline=int(sys.argv[1]))
    lower_priority()
    opener = fork_opener() if is_privileged() else open_binary
    confine()
    files, libc = _Files(opener), ctypes.CDLL(None)
    for fields in msgpack.Unpacker(io.FileIO(0), max_buffer_size=0):
        request = Request(*fields)
        if request.span:
            request = placed(request, opener)
        sys.stdout.buffer.write(msgpack.packb(_reply(request, files.best_for(request))))
        sys.stdout.buffer.flush()
        # Parsing frees most of the memory that it takes. Give that back to the system.
        libc.malloc_trim(0)
        if not select.select([0], [], [], _IDLE_SECONDS)[0]:
            files.release()
            libc.malloc_trim(0)


if __name__ == "__main__":
    main()

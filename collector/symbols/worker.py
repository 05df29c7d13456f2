"""The symbol worker: a separate process that parses binaries, so that a bad one cannot crash the
daemon. It reads requests from stdin and writes replies to stdout, until stdin closes."""

import ctypes
import io
import sys
import time
from collections import OrderedDict
from typing import NamedTuple

import msgpack

from collector.symbols.confinement import confine, die_with, is_privileged, lower_priority
from collector.symbols.files import NO_FILE, SymbolFile, best_file, placed
from collector.symbols.opener import Opener, fork_opener, open_binary
from collector.symbols.request import LOOK_AGAIN_SECONDS, Request

_MOST_FILES = 64


class _Parsed(NamedTuple):
    file: SymbolFile
    # The path and process for which we last searched for a better file, and when.
    searched_for: tuple[bytes, int] | None
    searched_at: float


class _Files:
    """The most recently used files. One that is parsed keeps answering after it is deleted."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._parsed: OrderedDict[object, _Parsed] = OrderedDict()

    def best_for(self, request: Request) -> SymbolFile:
        identity = request.build_id or (request.path, request.file_size, request.file_mtime_ns)
        key, asker = (request.user, identity), (request.path, request.pid)
        parsed = self._parsed.pop(key, _Parsed(NO_FILE, None, 0))
        # A starting process brings new addresses several times a second, and a search is slow.
        is_recent = time.monotonic() - parsed.searched_at < LOOK_AGAIN_SECONDS
        if not (parsed.file.table and parsed.searched_for == asker and is_recent):
            parsed = _Parsed(best_file(request, parsed.file, self._opener), asker, time.monotonic())
        self._parsed[key] = parsed
        if len(self._parsed) > _MOST_FILES:
            self._parsed.popitem(last=False)
        return parsed.file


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
        quality, table = files.best_for(request)
        answers = [
            table.look_up(offset, request.first_offset) if table else []
            for offset in request.offsets
        ]
        sys.stdout.buffer.write(msgpack.packb((int(quality), answers)))
        sys.stdout.buffer.flush()
        # Parsing frees most of the memory that it takes. Give that back to the system.
        libc.malloc_trim(0)


if __name__ == "__main__":
    main()

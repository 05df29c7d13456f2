"""The symbol worker: a separate process that parses binaries, so that a bad one cannot crash the
daemon. It reads requests from stdin and writes replies to stdout, until stdin closes."""

import ctypes
import io
import sys
from collections import OrderedDict

import msgpack

from collector.symbols.confinement import confine, die_with, is_privileged, lower_priority
from collector.symbols.files import NO_FILE, SymbolFile, best_file, placed
from collector.symbols.opener import fork_opener, open_binary
from collector.symbols.request import Request

_MOST_FILES = 64


def main() -> None:
    die_with(lifeline=int(sys.argv[1]))
    lower_priority()
    opener = fork_opener() if is_privileged() else open_binary
    confine()
    # A parsed file keeps answering after it is deleted or replaced on disk.
    parsed: OrderedDict[object, SymbolFile] = OrderedDict()
    for fields in msgpack.Unpacker(io.FileIO(0), max_buffer_size=0):
        request = Request(*fields)
        if request.span:
            request = placed(request, opener)
        identity = request.build_id or (request.path, request.file_size, request.file_mtime_ns)
        key = request.user, identity
        quality, table = parsed[key] = best_file(request, parsed.pop(key, NO_FILE), opener)
        if len(parsed) > _MOST_FILES:
            parsed.popitem(last=False)
        answers = [
            table.look_up(offset, request.first_offset) if table else []
            for offset in request.offsets
        ]
        sys.stdout.buffer.write(msgpack.packb((int(quality), answers)))
        sys.stdout.buffer.flush()
        # Parsing frees most of what it takes, and malloc would keep that.
        ctypes.CDLL(None).malloc_trim(0)


if __name__ == "__main__":
    main()

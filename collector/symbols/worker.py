"""The process that parses binaries: answers requests on stdin until that closes."""

import contextlib
import io
import sys
from collections import OrderedDict
from typing import NamedTuple

import msgpack
from symbolic.exceptions import SymbolicError
from symbolic.symcache import SymCache

from collector.symbols.files import best_file
from collector.symbols.names import source_name
from collector.symbols.request import Quality, Request

_MOST_FILES = 64


class _Parsed(NamedTuple):
    quality: Quality
    table: SymCache | None


# A parsed file keeps answering after it is deleted or replaced on disk.
_parsed: OrderedDict[tuple[object, ...], _Parsed] = OrderedDict()


def _parse(request: Request) -> _Parsed:
    key = (request.build_id,) if request.build_id else request[:4]
    parsed = _parsed.pop(key, _Parsed(Quality.NONE, None))
    found = best_file(request) if parsed.quality < Quality.LINES else None
    if found and found.quality > parsed.quality:
        with contextlib.suppress(SymbolicError):
            parsed = _Parsed(found.quality, found.contents.make_symcache())
    _parsed[key] = parsed
    if len(_parsed) > _MOST_FILES:
        _parsed.popitem(last=False)
    return parsed


def _look_up(
    table: SymCache | None, address: int
) -> list[tuple[str | None, str | None, int | None]]:
    if table is None or address < 0:
        return []
    return [
        (
            source_name(at.symbol) if at.symbol not in ("", "?") else None,
            at.full_path,
            at.line or None,
        )
        for at in table.lookup(address)
    ]


def main() -> None:
    for fields in msgpack.Unpacker(io.FileIO(0), max_buffer_size=0):
        request = Request(*fields)
        quality, table = _parse(request)
        # symbolic counts addresses from the file's first loaded byte.
        answers = [_look_up(table, offset - request.first_offset) for offset in request.offsets]
        sys.stdout.buffer.write(msgpack.packb((int(quality), answers)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

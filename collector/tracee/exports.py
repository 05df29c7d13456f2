"""Looks up the symbols that a process's modules export, in the process's own memory.

The files cannot be relied on: a service that has run for long has often outlived an upgrade that
replaced them, and may be in another container.
"""

import struct
from typing import NamedTuple

from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory

_HEADER = struct.Struct("<4s28xQ16xH")  # the magic, and the program headers' offset and count
_PROGRAM_HEADER = struct.Struct("<I12xQ16xQ8x")  # type, address and size
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<I2xHQQ")  # name, section, address and size
_HASH_HEADER = struct.Struct("<III4x")  # buckets, first hashed symbol and words of the filter
_LOAD, _DYNAMIC = 1, 2
_STRINGS, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5
_MOST_HEADERS, _MOST_DYNAMIC_BYTES, _LONGEST_CHAIN = 64, 4096, 256


class Module(NamedTuple):
    first_mapping: Mapping
    bias: int  # what the loader has added to the addresses in the file
    tables: dict[int, int]  # their addresses, by the tag of the dynamic section
    end: int  # of its variables, the last of which lie in an anonymous mapping


class Exports:
    def __init__(self, memory: ProcessMemory, mappings: list[Mapping]) -> None:
        self._memory = memory
        with_code = {mapping.inode for mapping in mappings if mapping.is_executable} - {0}
        firsts = (each for each in mappings if each.inode in with_code and not each.offset)
        self._modules = [module for first in firsts if (module := self._read_module(first))]

    def _unpack(self, layout: struct.Struct, address: int, count: int = 1) -> list[tuple[int, ...]]:
        data = self._memory.read(address, layout.size * count)
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    def _read_module(self, first: Mapping) -> Module | None:
        header = self._memory.read(first.start, _HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(b"\x7fELF\x02"):
            return None
        _, offset, count = _HEADER.unpack(header)
        headers = self._unpack(_PROGRAM_HEADER, first.start + offset, min(count, _MOST_HEADERS))
        bias = first.start - min((at for kind, at, _ in headers if kind == _LOAD), default=0)
        tables: dict[int, int] = {}
        for _, address, size in (each for each in headers if each[0] == _DYNAMIC):
            count = min(size, _MOST_DYNAMIC_BYTES) // _DYNAMIC_ENTRY.size
            for tag, value in self._unpack(_DYNAMIC_ENTRY, bias + address, count):
                if tag in (_STRINGS, _SYMBOLS, _GNU_HASH):
                    # glibc's loader adds the bias to these in place. Other loaders do not.
                    tables.setdefault(tag, value if value >= bias else value + bias)
            break
        end = bias + max((at + size for kind, at, size in headers if kind == _LOAD), default=0)
        return Module(first, bias, tables, end) if len(tables) == 3 else None

    def _number(self, address: int) -> int:
        return int.from_bytes(self._memory.read(address, 4), "little")

    def _find_in(self, module: Module, name: bytes) -> range | None:
        code = 5381
        for byte in name:
            code = (code * 33 + byte) % 2**32
        table = module.tables[_GNU_HASH]
        bucket_count, first_hashed, filter_words = [*self._unpack(_HASH_HEADER, table), (0,) * 3][0]
        buckets = table + _HASH_HEADER.size + 8 * filter_words
        first = self._number(buckets + 4 * (code % bucket_count)) if bucket_count else 0
        for index in range(first, first + _LONGEST_CHAIN) if first else ():
            entry = self._number(buckets + 4 * (bucket_count + index - first_hashed))
            at = module.tables[_SYMBOLS] + index * _SYMBOL.size
            symbols = self._unpack(_SYMBOL, at) if entry ^ code < 2 else []
            for text, section, address, size in symbols:
                found = self._memory.read(module.tables[_STRINGS] + text, len(name) + 1)
                if section and found == name + b"\0":
                    start = (module.bias + address) % 2**64
                    return range(start, start + size)
            if entry & 1:  # marks the last symbol of a bucket
                break
        return None

    def extents(self) -> list[tuple[int, int]]:
        """Where each module starts and ends."""
        return [(each.first_mapping.start, each.end) for each in self._modules]

    def spans(self, name: str) -> list[tuple[Mapping, range]]:
        """Each module that defines the symbol, as its first mapping, and the symbol's addresses."""
        found = ((each.first_mapping, self._find_in(each, name.encode())) for each in self._modules)
        return [(mapping, span) for mapping, span in found if span is not None]

    def definitions(self, name: str) -> list[tuple[Mapping, int]]:
        """Like `spans`, with only the symbol's first address."""
        return [(mapping, span.start) for mapping, span in self.spans(name)]

"""One file's answers: lines and inlined calls from its DWARF, functions from its symbol table."""

import bisect
import contextlib
import struct
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from symbolic.debuginfo import Object

from collector.base.text import decode
from collector.model import Symbol
from collector.symbols.fallback_lines import FallbackLines
from collector.symbols.names import source_name

_ELF_SYMBOL = struct.Struct("<IBxHQQ")  # name, type and binding, section, address, size
_TYPE_MASK, _FUNCTION = 0xF, 2


class _Functions:
    """pyelftools finds the table, but would take seconds to parse a large one."""

    def __init__(self, file: BinaryIO) -> None:
        self._names = b""
        self._by_start: dict[int, tuple[int, int]] = {}
        with contextlib.suppress(ELFError, struct.error):
            elf = ELFFile(file)
            for table in elf.iter_sections("SHT_SYMTAB"):
                self._names = elf.get_section(table["sh_link"]).data()
                for name, kind, section, start, size in _ELF_SYMBOL.iter_unpack(table.data()):
                    # Of several names for one function, the exported ones come last.
                    if section and size and kind & _TYPE_MASK == _FUNCTION:
                        self._by_start[start] = start + size, name
        self._starts = sorted(self._by_start)

    def name_at(self, address: int) -> str | None:
        if not (index := bisect.bisect_right(self._starts, address)):
            return None
        end, name = self._by_start[self._starts[index - 1]]
        text = self._names[name : self._names.find(b"\0", name)]
        return decode(text) if address < end else None


class SymbolTable:
    def __init__(self, file: BinaryIO, contents: Object) -> None:
        self._lines = contents.make_symcache()
        # symbolic can name a function that has a separate cold part after another function.
        self._functions = _Functions(file) if "debug" in contents.features else None
        self._fallback_lines = FallbackLines(file)

    def look_up(self, offset: int, first_offset: int) -> list[Symbol]:
        """symbolic counts addresses from the file's first loaded byte, `first_offset`."""
        found = self._lines.lookup(offset - first_offset) if offset >= first_offset else []
        symbols = [Symbol(at.symbol, at.full_path, at.line or None) for at in found]
        if self._functions and (outermost := self._functions.name_at(offset)):
            _, file, line = symbols[-1] if symbols else (None, None, None)
            place = (file, line) if file else self._fallback_lines.place_of(offset)
            symbols[-1:] = [Symbol(outermost, *place)]
        return [
            Symbol(source_name(name) if name and name != "?" else None, file, line)
            for name, file, line in symbols
        ]

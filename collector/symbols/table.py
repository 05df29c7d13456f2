"""Looks addresses up in one file's DWARF and symbol table."""

import bisect
import contextlib
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from symbolic.debuginfo import Object

from collector.base.elf import Elf
from collector.base.text import decode
from collector.model import Symbol
from collector.symbols.fallback_lines import FallbackLines
from collector.symbols.names import source_name


class _Functions:
    """The functions in a file's symbol table, by address."""

    def __init__(self, elf: Elf) -> None:
        self._by_start: dict[int, tuple[int, bytes]] = {}  # each one's end and name
        with contextlib.suppress(ELFError):
            # Of several names for one function, the exported ones come last, and so they win.
            for name, start, size, is_function in elf.defined_symbols("SHT_SYMTAB"):
                if size and is_function:
                    self._by_start[start] = start + size, name
        self._starts = sorted(self._by_start)

    def name_at(self, address: int) -> str | None:
        if not (index := bisect.bisect_right(self._starts, address)):
            return None
        end, name = self._by_start[self._starts[index - 1]]
        return decode(name) if address < end else None


class SymbolTable:
    def __init__(self, file: BinaryIO, contents: Object) -> None:
        self._lines = contents.make_symcache()
        # From DWARF, symbolic can give the wrong name to a function that has a separate cold part.
        # So the outermost function's name is then taken from the symbol table.
        has_dwarf = "debug" in contents.features
        self._from_dwarf = (_Functions(Elf(file)), FallbackLines(file)) if has_dwarf else None

    def look_up(self, offset: int, first_offset: int) -> list[Symbol]:
        """The inlined calls at this link-time address, innermost first, and then its function.

        `first_offset` is the address of the file's first loaded byte, from which symbolic counts.
        """
        found = self._lines.lookup(offset - first_offset) if offset >= first_offset else []
        symbols = [(at.symbol, at.full_path, at.line or None) for at in found]
        if self._from_dwarf:
            functions, fallback_lines = self._from_dwarf
            if outermost := functions.name_at(offset):
                _, file, line = symbols[-1] if symbols else (None, None, None)
                if not file:
                    file, line = fallback_lines.place_of(offset)
                symbols[-1:] = [(outermost, file, line)]
        return [
            Symbol(source_name(name) if name and name != "?" else None, file, line)
            for name, file, line in symbols
        ]

"""One file's answers: lines and inlined calls from its DWARF, functions from its symbol table."""

import bisect
import contextlib
import functools
import io
import itertools
import os
import posixpath
import struct
import weakref
from typing import Any, BinaryIO

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.aranges import ARanges
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile
from symbolic.debuginfo import Object

from collector.model import Symbol
from collector.symbols.names import source_name
from collector.text import decode

_ELF_SYMBOL = struct.Struct("<IBxHQQ")  # name, type and binding, section, address, size
_MOST_SLOW_DWARF_BYTES = 64 << 20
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


class _SpareLines:
    """For functions that symbolic leaves out: GCC describes one that it merged with an identical
    function in the line table only. pyelftools is slow, so this is used for nothing else."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = os.fdopen(os.dup(file.fileno()), "rb")
        self._file.seek(0)  # the copy shares the first one's position
        weakref.finalize(self, self._file.close)
        self._elf = ELFFile(self._file)
        self._modified_ns = os.fstat(self._file.fileno()).st_mtime_ns

    @functools.cached_property
    def _dwarf(self) -> Any:
        sections = [s for s in self._elf.iter_sections() if s.name.startswith(".debug_")]
        if sum(section.data_size for section in sections) > _MOST_SLOW_DWARF_BYTES:
            return None
        return self._elf.get_dwarf_info(follow_links=False)

    @functools.cached_property
    def _units(self) -> Any:
        if not (section := self._elf.get_section_by_name(".debug_aranges")):
            return None
        structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
        return ARanges(io.BytesIO(section.data()), section.data_size, structs)

    def place_of(self, address: int) -> tuple[str | None, int | None]:
        # The sections are read late, and the file may have been overwritten since it was checked.
        if os.fstat(self._file.fileno()).st_mtime_ns != self._modified_ns:
            return None, None
        with contextlib.suppress(ELFError, DWARFError, LookupError, AssertionError):
            unit = self._units.cu_offset_at_addr(address) if self._units else None
            if unit is None or not self._dwarf:
                return None, None
            program = self._dwarf.line_program_for_CU(self._dwarf.get_CU_at(unit))
            rows = (entry.state for entry in program.get_entries() if entry.state)
            for row, following in itertools.pairwise(rows):
                if row.address <= address < following.address and not row.end_sequence:
                    first = 0 if program["version"] >= 5 else 1
                    file = program["file_entry"][row.file - first]
                    folders = [b""] * first + list(program["include_directory"])
                    path = posixpath.join(folders[file.dir_index], file.name)
                    return decode(path), row.line or None
        return None, None


class SymbolTable:
    def __init__(self, file: BinaryIO, contents: Object) -> None:
        self._lines = contents.make_symcache()
        # symbolic can name a function that has a separate cold part after another function.
        self._functions = _Functions(file) if "debug" in contents.features else None
        self._spare_lines = _SpareLines(file)

    def look_up(self, offset: int, first_offset: int) -> list[Symbol]:
        """symbolic counts addresses from the file's first loaded byte, `first_offset`."""
        found = self._lines.lookup(offset - first_offset) if offset >= first_offset else []
        symbols = [Symbol(at.symbol, at.full_path, at.line or None) for at in found]
        if self._functions and (outermost := self._functions.name_at(offset)):
            _, file, line = symbols[-1] if symbols else (None, None, None)
            place = (file, line) if file else self._spare_lines.place_of(offset)
            symbols[-1:] = [Symbol(outermost, *place)]
        return [
            Symbol(source_name(name) if name and name != "?" else None, file, line)
            for name, file, line in symbols
        ]

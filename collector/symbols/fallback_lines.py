"""Finds the file and line of an address for which the symbolic library has none.

symbolic knows only the functions that have an entry in .debug_info. When GCC merges identical
functions, one of them appears only in the line table, so that table is read here.
"""

import contextlib
import functools
import io
import itertools
import os
import posixpath
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.aranges import ARanges
from elftools.dwarf.structs import DWARFStructs

from collector.base.elf import Elf
from collector.base.text import decode

# pyelftools loads all of a file's DWARF into memory, so larger files go without these lines.
_MOST_SLOW_DWARF_BYTES = 64 << 20
# The opcodes of DWARF's line-number programs.
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


def _number(code: Iterator[int], *, signed: bool = False) -> int:
    """Reads one number in LEB128, DWARF's variable-length encoding."""
    value = shift = 0
    for byte in code:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value - ((signed and byte >= 0x40) << shift)
    return value


def _rows(program: bytes, header: Any) -> Iterator[tuple[int, int, int, bool]]:
    """Runs a line-number program, ten times as fast as pyelftools does.

    Each row is an address, a file's number, a line, and whether the row ends a sequence.
    """
    first_special, line_base, line_range = header.opcode_base, header.line_base, header.line_range
    step, code = header.minimum_instruction_length, iter(program)
    address, file, line = 0, 1, 1
    for opcode in code:
        if opcode >= first_special or opcode == _COPY:
            if opcode != _COPY:
                address += (opcode - first_special) // line_range * step
                line += line_base + (opcode - first_special) % line_range
            yield address, file, line, False
        elif opcode == _ADVANCE_LINE:
            line += _number(code, signed=True)
        elif opcode == _SET_FILE:
            file = _number(code)
        elif opcode != _EXTENDED:
            address += _advance(opcode, code, header)
        elif (operands := bytes(itertools.islice(code, _number(code))))[0] == _SET_ADDRESS:
            address = int.from_bytes(operands[1:], "little")
        elif operands[0] == _END_SEQUENCE:
            yield address, file, line, True
            address, file, line = 0, 1, 1


def _advance(opcode: int, code: Iterator[int], header: Any) -> int:
    """Reads the operands of any other standard opcode, and returns how far it moves the address."""
    step: int = header.minimum_instruction_length
    if opcode == _ADVANCE_PC:
        return _number(code) * step
    if opcode == _CONST_ADD_PC:
        return int((255 - header.opcode_base) // header.line_range * step)
    if opcode == _FIXED_ADVANCE_PC:
        return int.from_bytes(bytes(itertools.islice(code, 2)), "little")
    for _ in range(header.standard_opcode_lengths[opcode - 1]):
        _number(code)
    return 0


class FallbackLines:
    def __init__(self, file: BinaryIO) -> None:
        self._file = os.fdopen(os.dup(file.fileno()), "rb")
        self._file.seek(0)  # a duplicated descriptor shares the original's position
        weakref.finalize(self, self._file.close)
        self._elf = Elf(self._file)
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
        with contextlib.suppress(
            ELFError, DWARFError, LookupError, ArithmeticError, AssertionError
        ):
            unit = self._units.cu_offset_at_addr(address) if self._units else None
            if unit is None or not self._dwarf:
                return None, None
            program = self._dwarf.line_program_for_CU(self._dwarf.get_CU_at(unit))
            program.stream.seek(program.program_start_offset)
            code = program.stream.read(program.program_end_offset - program.program_start_offset)
            for (start, number, line, is_last), (end, *_) in itertools.pairwise(
                _rows(code, program.header)
            ):
                if start <= address < end and not is_last:
                    first = 0 if program["version"] >= 5 else 1
                    file = program["file_entry"][number - first]
                    folders = [b""] * first + list(program["include_directory"])
                    return decode(posixpath.join(folders[file.dir_index], file.name)), line or None
        return None, None

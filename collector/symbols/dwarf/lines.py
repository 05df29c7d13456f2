"""Reads a unit's line table, which gives the file and line of each address."""

import bisect
import itertools
import posixpath
from array import array
from collections.abc import Iterator

from collector.base.text import decode
from collector.symbols.dwarf.codes import Attribute, Form
from collector.symbols.dwarf.cursor import Cursor, DamagedError, text_at
from collector.symbols.dwarf.entries import form_sizes, read_value
from collector.symbols.dwarf.ranges import RangeMap
from collector.symbols.dwarf.units import Unit

# The table is stored as a program. These are its opcodes, and then its extended opcodes.
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_PATH, _FOLDER_INDEX = 1, 2  # the fields of a file in DWARF 5

Place = tuple[str | None, int | None]
_Name = tuple[bytes, int]  # with its folder's index


def _old_names(cursor: Cursor) -> tuple[list[_Name], list[_Name]]:
    """The folders and the files. Both are numbered from 1."""
    folders, files = [(b"", 0)], [(b"", 0)]
    folders += ((name, 0) for name in iter(cursor.text, b""))
    while name := cursor.text():
        files.append((name, cursor.leb()))
        cursor.leb(), cursor.leb()  # its time and size
    return folders, files


def _new_names(cursor: Cursor, unit: Unit, sizes: dict[int, int]) -> Iterator[_Name]:
    layout = [(cursor.leb(), cursor.leb()) for _ in range(cursor.number(1))]
    if (count := cursor.leb()) > len(cursor.data) - cursor.at:
        raise DamagedError("a line table has too many files")
    for _ in range(count):
        fields = {field: read_value(cursor, form, sizes) for field, form in layout}
        path = fields[_PATH]
        name = text_at(cursor.data, path[1]) if path[0] == Form.STRING else unit.string(path)
        yield name or b"", fields.get(_FOLDER_INDEX, (0, 0))[1]


class LineTable:
    def __init__(self, unit: Unit, code: range) -> None:
        cursor = Cursor(unit.file.sections("line"), unit.root[Attribute.STMT_LIST][1])
        end, offset_size = cursor.extent()
        version = cursor.number(2)
        cursor.take(2 * (version >= 5))  # the sizes of addresses and segments
        program_start = cursor.number(offset_size) + cursor.at
        self._step = cursor.number(1)
        cursor.take(1 + (version >= 4))
        line_base, line_range = int.from_bytes(cursor.take(1), signed=True), cursor.number(1)
        self._operand_counts = b"\0" + cursor.take(max(cursor.number(1) - 1, 0))
        # A special opcode moves the address and the line, and adds a row.
        self._specials = [
            (number // line_range * self._step, line_base + number % line_range)
            for number in range(-len(self._operand_counts), 256 - len(self._operand_counts))
        ]
        if version >= 5:
            sizes = form_sizes(unit.encoding._replace(offset_size=offset_size))
            self._folders = list(_new_names(cursor, unit, sizes))
            self._files = list(_new_names(cursor, unit, sizes))
        else:
            self._folders, self._files = _old_names(cursor)
        self._unit_folder = unit.string(unit.root.get(Attribute.COMP_DIR)) or b""
        self._paths: dict[int, str | None] = {}
        # The rows, as columns. They come in *sequences*, within each of which the addresses rise.
        self._addresses, self._file_numbers, self._lines = array("Q"), array("I"), array("i")
        self._bounds = [0, *self._run(bytes(cursor.data[program_start:end]))]
        sequences = (
            (self._addresses[first], self._addresses[after - 1], number)
            for number, (first, after) in enumerate(itertools.pairwise(self._bounds))
        )
        self._sequences = RangeMap(sequences, code)

    def _run(self, program: bytes) -> Iterator[int]:
        """Adds the rows. At the end of each sequence it yields how many there are."""
        cursor, specials, first_special = Cursor(program), self._specials, len(self._operand_counts)
        add_address, add_line = self._addresses.append, self._lines.append
        add_file = self._file_numbers.append
        at, address, file, line = 0, 0, 1, 1
        while at < len(program):
            opcode = program[at]
            at += 1
            if opcode >= first_special:
                address += specials[opcode][0]
                line += specials[opcode][1]
            elif opcode > _SET_FILE and opcode not in (_CONST_ADD_PC, _FIXED_ADVANCE_PC):
                for _ in range(self._operand_counts[opcode]):
                    while program[at] > 0x7F:
                        at += 1
                    at += 1
                continue
            elif opcode != _COPY:
                cursor.at = at
                address, file, line, is_end = self._execute(opcode, cursor, address, file, line)
                at = cursor.at
                if is_end:
                    add_address(address % 2**64), add_file(0), add_line(0)
                    yield len(self._lines)
                    address, file, line = 0, 1, 1
                continue
            add_address(address % 2**64), add_file(file), add_line(line)

    def _execute(
        self, opcode: int, cursor: Cursor, address: int, file: int, line: int
    ) -> tuple[int, int, int, bool]:
        """The new address, file and line, and whether the sequence ends."""
        if opcode == _ADVANCE_LINE:
            line += cursor.leb(signed=True)
        elif opcode == _SET_FILE:
            file = cursor.leb()
        elif opcode == _ADVANCE_PC:
            address += cursor.leb() * self._step
        elif opcode == _CONST_ADD_PC:
            address += self._specials[255][0]
        elif opcode == _FIXED_ADVANCE_PC:
            address += cursor.number(2)
        elif operands := cursor.take(cursor.leb()):
            if operands[0] == _SET_ADDRESS:
                address = int.from_bytes(operands[1:], "little")
            return address, file, line, operands[0] == _END_SEQUENCE
        return address, file, line, False

    def path(self, file_number: int) -> str | None:
        if file_number not in self._paths:
            name, folder = self._files[file_number]
            # Folder 0 is the unit's own, to which the others are relative.
            own = self._folders[0][0] or self._unit_folder
            path = posixpath.join(own, self._folders[folder][0] if folder else b"", name)
            self._paths[file_number] = decode(posixpath.normpath(path)) if name else None
        return self._paths[file_number]

    def place_of(self, address: int) -> Place:
        if (sequence := self._sequences.get(address)) is None:
            return None, None
        row = bisect.bisect_right(self._addresses, address, *self._bounds[sequence : sequence + 2])
        return self.path(self._file_numbers[row - 1]), max(self._lines[row - 1], 0) or None

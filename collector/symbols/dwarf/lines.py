"""Reads a unit's line table, which gives the file and line of each address."""

import bisect
import itertools
import posixpath
from collections.abc import Iterator

from collector.base.text import decode
from collector.symbols.dwarf._walks import run_line_program
from collector.symbols.dwarf.codes import Attribute, Form
from collector.symbols.dwarf.cursor import Cursor, DamagedError, columns_of, text_at
from collector.symbols.dwarf.entries import form_storage, read_value
from collector.symbols.dwarf.ranges import RangeMap
from collector.symbols.dwarf.units import Unit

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


def _new_names(cursor: Cursor, unit: Unit, storage: bytes) -> Iterator[_Name]:
    layout = [(cursor.leb(), cursor.leb()) for _ in range(cursor.number(1))]
    if (count := cursor.leb()) > len(cursor.data) - cursor.at:
        raise DamagedError("a line table has too many files")
    for _ in range(count):
        fields = {field: read_value(cursor, form, storage) for field, form in layout}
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
        step = cursor.number(1)
        cursor.take(1 + (version >= 4))
        line_base, line_range = int.from_bytes(cursor.take(1), signed=True), cursor.number(1)
        operand_counts = cursor.take(max(cursor.number(1) - 1, 0))
        if version >= 5:
            storage = form_storage(unit.encoding._replace(offset_size=offset_size))
            self._folders = list(_new_names(cursor, unit, storage))
            self._files = list(_new_names(cursor, unit, storage))
        else:
            self._folders, self._files = _old_names(cursor)
        self._unit_folder = unit.string(unit.root.get(Attribute.COMP_DIR)) or b""
        self._paths: dict[int, str | None] = {}
        program = cursor.data[program_start:end]
        rows, sequences = run_line_program(program, operand_counts, step, line_base, line_range)
        self._addresses, self._file_numbers, self._lines = columns_of(rows)
        ends, self._first_rows, self._end_rows = columns_of(sequences)
        starts = map(self._addresses.__getitem__, self._first_rows)
        self._sequences = RangeMap(zip(starts, ends, itertools.count()), code)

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
        bounds = self._first_rows[sequence], self._end_rows[sequence]
        row = bisect.bisect_right(self._addresses, address, *bounds)
        return self.path(self._file_numbers[row - 1]), self._lines[row - 1] or None

"""The units of .debug_info, and the strings, addresses and entries to which their values refer.

A unit describes what one source file was compiled to. With split DWARF the program keeps only a
*skeleton* of it, with its addresses and lines, and the rest is a *split unit* in another file.
"""

import bisect
import functools
from collections.abc import Callable, Iterator

from collector.symbols.dwarf.codes import Attribute, Form
from collector.symbols.dwarf.cursor import Cursor, DamagedError, Data, text_at
from collector.symbols.dwarf.entries import Abbreviations, Attributes, Encoding, Value

# Gives a section by its name without the prefix, such as "info". A missing one is empty.
Sections = Callable[[str], Data]

# The kinds of unit in DWARF 5.
_COMPILE, _TYPE, _PARTIAL, _SKELETON, _SPLIT_COMPILE, _SPLIT_TYPE = range(1, 7)
_STRING_INDEXES = {Form.STRX, Form.STRX1, Form.STRX2, Form.STRX3, Form.STRX4, Form.GNU_STR_INDEX}
_ADDRESS_INDEXES = {Form.ADDRX, Form.ADDRX1, Form.ADDRX2, Form.ADDRX3, Form.ADDRX4}
_ADDRESS_INDEXES |= {Form.GNU_ADDR_INDEX}
_LOCAL_REFERENCES = {Form.REF1, Form.REF2, Form.REF4, Form.REF8, Form.REF_UDATA}
_SHARED_REFERENCES = {Form.GNU_REF_ALT, Form.REF_SUP4, Form.REF_SUP8}
_MOST_ABBREVIATION_TABLES = 32


class Units:
    """All the units of one file."""

    def __init__(self, sections: Sections, skeleton: "Unit | None" = None) -> None:
        self.sections, self.skeleton = sections, skeleton
        self.shared: Units | None = None  # the file to which dwz has moved what several have
        self._tables: dict[tuple[int, Encoding], Abbreviations] = {}

    @functools.cached_property
    def offsets(self) -> list[int]:
        cursor, found = Cursor(self.sections("info")), []
        while cursor.at < len(cursor.data):
            start = cursor.at
            cursor.at, _ = cursor.extent()
            if cursor.at == start + 4:  # padding
                break
            found.append(start)
        return found

    def __iter__(self) -> Iterator["Unit"]:
        return (Unit(self, offset) for offset in self.offsets)

    def containing(self, offset: int) -> "Unit":
        return Unit(self, self.offsets[bisect.bisect_right(self.offsets, offset) - 1])

    def abbreviations(self, offset: int, encoding: Encoding) -> Abbreviations:
        key = offset, encoding
        if (table := self._tables.pop(key, None)) is None:
            table = Abbreviations(self.sections("abbrev"), *key)
        self._tables[key] = table
        if len(self._tables) > _MOST_ABBREVIATION_TABLES:
            del self._tables[next(iter(self._tables))]
        return table


class Unit:
    def __init__(self, file: Units, offset: int) -> None:
        self.file, self.offset, self.data = file, offset, file.sections("info")
        cursor = Cursor(self.data, offset)
        self.end, offset_size = cursor.extent()
        version, self._kind, self._id_in_header = cursor.number(2), _COMPILE, None
        if not 2 <= version <= 5:
            raise DamagedError(f"there is no DWARF {version}")
        if version < 5:
            self._table_offset, address_size = cursor.number(offset_size), cursor.number(1)
        else:
            self._kind, address_size = cursor.number(1), cursor.number(1)
            self._table_offset = cursor.number(offset_size)
            if self._kind in (_SKELETON, _SPLIT_COMPILE):
                self._id_in_header = cursor.number(8)
            elif self._kind in (_TYPE, _SPLIT_TYPE):
                cursor.take(8 + offset_size)
        if address_size not in (4, 8):
            raise DamagedError("an address has an impossible size")
        self.encoding, self.root_offset = Encoding(version, offset_size, address_size), cursor.at

    @functools.cached_property
    def abbreviations(self) -> Abbreviations:
        return self.file.abbreviations(self._table_offset, self.encoding)

    def entry_at(self, offset: int) -> Attributes:
        cursor = Cursor(self.data, offset)
        return self.abbreviations[cursor.leb()].read(cursor)

    @functools.cached_property
    def root(self) -> Attributes:
        """The first entry, which describes the unit itself."""
        return self.entry_at(self.root_offset)

    def root_number(self, attribute: int, default: int = 0) -> int:
        return self.root[attribute][1] if attribute in self.root else default

    @property
    def has_children(self) -> bool:
        return self.abbreviations[Cursor(self.data, self.root_offset).leb()].has_children

    @property
    def may_have_code(self) -> bool:
        return self._kind in (_COMPILE, _SKELETON)

    @property
    def split_id(self) -> int | None:
        """The hash that a skeleton shares with its split unit. None for any other unit."""
        if self.encoding.version < 5 and Attribute.GNU_DWO_ID in self.root:
            return self.root_number(Attribute.GNU_DWO_ID)
        return self._id_in_header

    def string(self, value: Value | None) -> bytes | None:
        """None if there is no value, or if the string is in a shared file that is missing."""
        if value is None:
            return None
        (form, number), sections = value, self.file.sections
        if form in _STRING_INDEXES:
            size = self.encoding.offset_size
            header_size = 2 * size if self.encoding.version >= 5 else 0
            base = self.root_number(Attribute.STR_OFFSETS_BASE, header_size)
            number = Cursor(sections("str_offsets"), base + number * size).number(size)
        elif form in (Form.GNU_STRP_ALT, Form.STRP_SUP):
            return text_at(self.file.shared.sections("str"), number) if self.file.shared else None
        elif form == Form.STRING:
            return text_at(self.data, number)
        return text_at(sections("line_str" if form == Form.LINE_STRP else "str"), number)

    def indexed_address(self, index: int) -> int:
        owner, size = self.file.skeleton or self, self.encoding.address_size
        place = owner.root_number(Attribute.ADDR_BASE) + index * size
        return Cursor(owner.file.sections("addr"), place).number(size)

    def address(self, value: Value) -> int | None:
        """None if the value is a plain number."""
        form, number = value
        if form == Form.LLVM_ADDRX_OFFSET:
            return self.indexed_address(number >> 32) + number % 2**32
        if form in _ADDRESS_INDEXES:
            return self.indexed_address(number)
        return number if form == Form.ADDR else None

    def target(self, reference: Value) -> tuple["Unit", int] | None:
        """The unit and offset of the entry that is referred to. None if its file is missing."""
        form, number = reference
        if form in _LOCAL_REFERENCES:
            return self, self.offset + number
        if form == Form.REF_ADDR:
            return self.file.containing(number), number
        if form in _SHARED_REFERENCES and self.file.shared:
            return self.file.shared.containing(number), number
        return None

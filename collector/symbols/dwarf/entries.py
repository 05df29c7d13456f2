"""Decodes the entries of .debug_info, each of which describes one thing, such as a function.

An entry starts with the code of an *abbreviation*, which lists its attributes and their *forms*.
A form says how a value is encoded, and what kind of value it is.
"""

import functools
from typing import NamedTuple

from collector.symbols.dwarf import _walks
from collector.symbols.dwarf.codes import STANDARD_ATTRIBUTES, Form
from collector.symbols.dwarf.cursor import Cursor, DamagedError, Data

# A form, and its number. For a string that is stored in the entry, that is the string's offset.
Value = tuple[int, int]
Attributes = dict[int, Value]

_LEB_FORMS = (Form.SDATA, Form.UDATA, Form.REF_UDATA, Form.STRX, Form.ADDRX, Form.LOCLISTX)
_VARIABLE_STORAGE = {
    **dict.fromkeys((*_LEB_FORMS, Form.RNGLISTX), _walks.LEB),
    **dict.fromkeys((Form.GNU_ADDR_INDEX, Form.GNU_STR_INDEX), _walks.LEB),
    **dict.fromkeys((Form.BLOCK, Form.EXPRLOC), _walks.BLOCK),
    Form.LLVM_ADDRX_OFFSET: _walks.LEB_AND_4,
    Form.STRING: _walks.STRING,
    Form.BLOCK1: _walks.BLOCK1,
    Form.BLOCK2: _walks.BLOCK2,
    Form.BLOCK4: _walks.BLOCK4,
    Form.INDIRECT: _walks.INDIRECT,
}
_BLOCK_LENGTH_SIZES = {_walks.BLOCK1: 1, _walks.BLOCK2: 2, _walks.BLOCK4: 4}


class Encoding(NamedTuple):
    version: int
    offset_size: int
    address_size: int


@functools.cache
def form_storage(encoding: Encoding) -> bytes:
    """For each form, its size, or else how it is stored."""
    offsets = (Form.STRP, Form.LINE_STRP, Form.SEC_OFFSET, Form.STRP_SUP)
    forms_by_size = [
        (0, (Form.FLAG_PRESENT, Form.IMPLICIT_CONST)),
        (1, (Form.DATA1, Form.FLAG, Form.REF1, Form.STRX1, Form.ADDRX1)),
        (2, (Form.DATA2, Form.REF2, Form.STRX2, Form.ADDRX2)),
        (3, (Form.STRX3, Form.ADDRX3)),
        (4, (Form.DATA4, Form.REF4, Form.REF_SUP4, Form.STRX4, Form.ADDRX4)),
        (8, (Form.DATA8, Form.REF8, Form.REF_SIG8, Form.REF_SUP8)),
        (16, (Form.DATA16,)),
        (encoding.address_size, (Form.ADDR,)),
        (encoding.offset_size, (*offsets, Form.GNU_REF_ALT, Form.GNU_STRP_ALT)),
        (encoding.offset_size if encoding.version > 2 else encoding.address_size, (Form.REF_ADDR,)),
    ]
    known = _VARIABLE_STORAGE | {form: size for size, forms in forms_by_size for form in forms}
    return bytes(known.get(form, _walks.UNKNOWN) for form in range(max(known) + 1))


def read_value(cursor: Cursor, form: int, storage: bytes) -> Value:
    """`storage` is from `form_storage`. A block is passed over, since no frame depends on one."""
    while (kind := storage[form]) == _walks.INDIRECT:
        form = cursor.leb()
    if kind < _walks.LEB:
        return form, cursor.number(kind)
    if kind == _walks.LEB:
        return form, cursor.leb()
    if kind == _walks.LEB_AND_4:
        return form, cursor.leb() << 32 | cursor.number(4)
    start = cursor.at
    if kind == _walks.STRING:
        cursor.text()
    else:
        cursor.take(
            cursor.leb() if kind == _walks.BLOCK else cursor.number(_BLOCK_LENGTH_SIZES[kind])
        )
    return form, start


class Abbreviation:
    """The layout that some entries share."""

    __slots__ = ("_fields", "_storage", "has_children")

    def __init__(self, cursor: Cursor, storage: bytes) -> None:
        cursor.leb()  # its tag
        self.has_children, self._storage = bool(cursor.number(1)), storage
        self._fields: list[tuple[int, int, int]] = []  # attribute, form and implicit constant
        while (field := (cursor.leb(), cursor.leb())) != (0, 0):
            attribute, form = field
            constant = cursor.leb(signed=True) if form == Form.IMPLICIT_CONST else 0
            self._fields.append((STANDARD_ATTRIBUTES.get(attribute, attribute), form, constant))

    def read(self, cursor: Cursor) -> Attributes:
        """Most of a lookup's time goes here, so a form of a fixed size is read without a call."""
        attributes, data, at = {}, cursor.data, cursor.at
        for attribute, form, constant in self._fields:
            if (size := self._storage[form]) < _walks.LEB:
                attributes[attribute] = (
                    form,
                    constant or int.from_bytes(data[at : at + size], "little"),
                )
                at += size
            else:
                cursor.at = at
                attributes[attribute], at = read_value(cursor, form, self._storage), cursor.at
        return attributes


class Abbreviations(dict[int, Abbreviation]):
    """One table of .debug_abbrev, by code. Each is decoded when it is first needed."""

    def __init__(self, section: Data, offset: int, encoding: Encoding) -> None:
        self._section, self._storage = section, form_storage(encoding)
        self._offsets = memoryview(_walks.abbreviation_offsets(section, offset)).cast("Q")

    def __missing__(self, code: int) -> Abbreviation:
        if not (offset := self._offsets[code]):
            raise DamagedError("an entry has an unknown abbreviation")
        self[code] = Abbreviation(Cursor(self._section, offset), self._storage)
        return self[code]

    def entries_with_code(self, info: Data, start: int, end: int) -> bytes:
        """The rows that `_walks.entries_with_code` describes."""
        return _walks.entries_with_code(
            info, start, end, self._section, self._offsets, self._storage
        )

"""Decodes the entries of .debug_info, each of which describes one thing, such as a function.

An entry starts with the code of an *abbreviation*, which lists its attributes and their *forms*.
A form says how a value is encoded, and what kind of value it is.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from collector.symbols.dwarf.codes import STANDARD_ATTRIBUTES, Attribute, Form, Tag
from collector.symbols.dwarf.cursor import Cursor, DamagedError, Data

# A form, and its number. For a string that is stored in the entry, that is the string's offset.
Value = tuple[int, int]
Attributes = dict[int, Value]

_LEB_FORMS = {Form.SDATA, Form.UDATA, Form.REF_UDATA, Form.STRX, Form.ADDRX, Form.LOCLISTX}
_LEB_FORMS |= {Form.RNGLISTX, Form.GNU_ADDR_INDEX, Form.GNU_STR_INDEX}
_BLOCK_LENGTH_SIZES = {Form.BLOCK1: 1, Form.BLOCK2: 2, Form.BLOCK4: 4}


class Encoding(NamedTuple):
    version: int
    offset_size: int
    address_size: int


@functools.cache
def form_sizes(encoding: Encoding) -> dict[int, int]:
    """The size of each form that has a fixed one."""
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
    return {form: size for size, forms in forms_by_size for form in forms}


def read_value(cursor: Cursor, form: int, sizes: dict[int, int]) -> Value:
    """`sizes` is from `form_sizes`. A block is passed over, since no frame depends on one."""
    while form == Form.INDIRECT:
        form = cursor.leb()
    if form in sizes:
        return form, cursor.number(sizes[form])
    if form in _LEB_FORMS:
        return form, cursor.leb()
    if form == Form.LLVM_ADDRX_OFFSET:
        return form, cursor.leb() << 32 | cursor.number(4)
    start = cursor.at
    if form == Form.STRING:
        cursor.text()
    elif form in (Form.EXPRLOC, Form.BLOCK):
        cursor.take(cursor.leb())
    else:
        cursor.take(cursor.number(_BLOCK_LENGTH_SIZES[form]))
    return form, start


class Abbreviation:
    """The layout that some entries share."""

    __slots__ = ("_fields", "_sizes", "has_children", "has_code", "steps", "tag", "tail")

    def __init__(self, cursor: Cursor, sizes: dict[int, int]) -> None:
        self.tag, self.has_children, self._sizes = cursor.leb(), bool(cursor.number(1)), sizes
        self._fields: list[tuple[int, int, int]] = []  # attribute, form and implicit constant
        # To pass over an entry: for each step, skip so many bytes and then a value of that form.
        # Then skip `tail` bytes.
        self.steps: list[tuple[int, int]] = []
        self.tail = 0
        self.has_code = False  # it is a function or an inlined call, with addresses
        while (field := (cursor.leb(), cursor.leb())) != (0, 0):
            attribute, form = field
            constant = cursor.leb(signed=True) if form == Form.IMPLICIT_CONST else 0
            self._fields.append((STANDARD_ATTRIBUTES.get(attribute, attribute), form, constant))
            if attribute in (Attribute.HIGH_PC, Attribute.RANGES):
                self.has_code = self.tag in (Tag.SUBPROGRAM, Tag.INLINED_SUBROUTINE)
            if form in sizes:
                self.tail += sizes[form]
            else:
                self.steps.append((self.tail, form))
                self.tail = 0

    def read(self, cursor: Cursor) -> Attributes:
        return {
            attribute: (form, constant) if constant else read_value(cursor, form, self._sizes)
            for attribute, form, constant in self._fields
        }


class Abbreviations(dict[int, Abbreviation]):
    """One table of .debug_abbrev, by code. It is read only as far as it is needed."""

    def __init__(self, section: Data, offset: int, encoding: Encoding) -> None:
        self._cursor, self.sizes = Cursor(section, offset), form_sizes(encoding)

    def __missing__(self, wanted: int) -> Abbreviation:
        while self._cursor.data[self._cursor.at]:
            code = self._cursor.leb()
            self[code] = Abbreviation(self._cursor, self.sizes)
            if code == wanted:
                return self[code]
        raise DamagedError("an entry has an unknown abbreviation")


def entries_with_code(  # noqa: C901
    data: Data, at: int, end: int, table: Abbreviations
) -> Iterator[tuple[int, int, int]]:
    """Each function and inlined call in the tree that starts `at`: its offset, its tag, and how
    many of the others enclose it.

    This loop sees every entry of a unit, so it handles the usual forms without a call.
    """
    depth, cursor = 0, Cursor(data)
    enclosing = [-1]  # their depths, after one that is never reached
    while at < end:
        start, code = at, data[at]
        at += 1
        if code > 0x7F:
            cursor.at = start
            code, at = cursor.leb(), cursor.at
        if code:
            abbreviation = table[code]
            if abbreviation.has_code:
                yield start, abbreviation.tag, len(enclosing) - 1
                enclosing += [depth] * abbreviation.has_children
            for fixed, form in abbreviation.steps:
                at += fixed
                if form in _LEB_FORMS:
                    while data[at] > 0x7F:
                        at += 1
                    at += 1
                elif form == Form.EXPRLOC and data[at] <= 0x7F:
                    at += 1 + data[at]
                else:
                    cursor.at = at
                    read_value(cursor, form, table.sizes)
                    at = cursor.at
            at += abbreviation.tail
            depth += abbreviation.has_children
        else:  # the end of a list of children
            depth -= 1
            if enclosing[-1] == depth:
                enclosing.pop()
        if depth <= 0:
            return

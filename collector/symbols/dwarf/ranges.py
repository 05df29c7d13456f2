"""Reads which addresses a unit, a function or an inlined call covers."""

import bisect
from array import array
from collections.abc import Iterable, Iterator

from collector.symbols.dwarf.codes import Attribute, Form
from collector.symbols.dwarf.cursor import Cursor, DamagedError, Data
from collector.symbols.dwarf.entries import Attributes, Value
from collector.symbols.dwarf.units import Unit

Range = tuple[int, int]  # its start, and the address after its end

# The kinds of entry in a list of DWARF 5. An X stands for an index into .debug_addr.
_END, _BASE_X, _START_X_END_X, _START_X_LENGTH, _OFFSETS, _BASE, _START_END, _START_LENGTH = range(
    8
)


class RangeMap:
    """Finds the number that belongs to the range in which an address lies.

    A linker gives the code that it has discarded an address near 0, or the largest one. So only
    ranges that start in `code` count. Of several with one start, the lowest number wins: that is
    the first copy of an inline function, which is the one that the linker keeps.
    """

    def __init__(self, ranges: Iterable[tuple[int, int, int]], code: range) -> None:
        kept = [each for each in ranges if each[0] in code and each[0] < each[1] <= code.stop]
        kept.sort(key=lambda each: (each[0], -each[2]))
        columns = zip(*kept, strict=True) if kept else ((), (), ())
        self._starts, self._ends, self._numbers = (array("Q", column) for column in columns)

    def get(self, address: int) -> int | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self._numbers[index] if index >= 0 and address < self._ends[index] else None


def _base_address(unit: Unit) -> int:
    owner = unit.file.skeleton or unit
    return owner.address(owner.root.get(Attribute.LOW_PC, (Form.ADDR, 0))) or 0


def _old_list(unit: Unit, offset: int) -> Iterator[Range]:
    size, base, skeleton = unit.encoding.address_size, _base_address(unit), unit.file.skeleton
    if skeleton:
        offset += skeleton.root_number(Attribute.GNU_RANGES_BASE)
    cursor = Cursor((skeleton or unit).file.sections("ranges"), offset)
    while (pair := (cursor.number(size), cursor.number(size))) != (0, 0):
        if pair[0] == 256**size - 1:
            base = pair[1]
        else:
            yield base + pair[0], base + pair[1]


def _start_of_list(unit: Unit, value: Value) -> Cursor:
    (form, number), size = value, unit.encoding.offset_size
    # Before GCC 11, a split unit's lists stayed with its skeleton.
    owner = unit if unit.file.sections("rnglists") else unit.file.skeleton or unit
    section = owner.file.sections("rnglists")
    if form == Form.RNGLISTX:
        base = owner.root_number(Attribute.RNGLISTS_BASE, default=2 * size + 4)  # past the header
        number = base + Cursor(section, base + number * size).number(size)
    return Cursor(section, number)


def _new_list(unit: Unit, value: Value) -> Iterator[Range]:
    cursor, base = _start_of_list(unit, value), _base_address(unit)

    def address() -> int:
        if kind < _OFFSETS:
            return unit.indexed_address(cursor.leb())
        return cursor.number(unit.encoding.address_size)

    while (kind := cursor.number(1)) != _END:
        if kind == _OFFSETS:
            yield base + cursor.leb(), base + cursor.leb()
        elif kind in (_BASE, _BASE_X):
            base = address()
        elif kind in (_START_END, _START_X_END_X):
            yield address(), address()
        elif kind in (_START_LENGTH, _START_X_LENGTH):
            yield (start := address()), start + cursor.leb()
        else:
            raise DamagedError("a list of ranges has an unknown entry")


def ranges_of(unit: Unit, entry: Attributes) -> Iterable[Range]:
    if value := entry.get(Attribute.RANGES):
        return _new_list(unit, value) if unit.encoding.version >= 5 else _old_list(unit, value[1])
    if Attribute.LOW_PC not in entry or Attribute.HIGH_PC not in entry:
        return ()
    start, end = unit.address(entry[Attribute.LOW_PC]) or 0, unit.address(entry[Attribute.HIGH_PC])
    return [(start, start + entry[Attribute.HIGH_PC][1] if end is None else end)]


def listed_unit_ranges(section: Data) -> Iterator[tuple[int, int, int]]:
    """The start, end and unit's offset of each range in .debug_aranges, which only GCC writes."""
    cursor = Cursor(section)
    while cursor.at < len(section):
        start = cursor.at
        end, offset_size = cursor.extent()
        cursor.take(2)  # the version
        unit, size = cursor.number(offset_size), cursor.number(1)
        cursor.at += 1 + -(cursor.at + 1 - start) % (2 * size)
        while cursor.at + 2 * size <= end:
            first = cursor.number(size)
            yield first, first + cursor.number(size), unit
        cursor.at = end

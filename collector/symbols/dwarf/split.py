"""Finds a skeleton's split unit, in its own .dwo file or in a .dwp package of many."""

from collector.symbols.dwarf.cursor import Cursor, Data
from collector.symbols.dwarf.units import Sections, Unit, Units

# The sections that a package's index divides among the units, by the number of their column.
_COLUMNS = {1: "info", 3: "abbrev", 6: "str_offsets"}
_RNGLISTS_COLUMN = 8  # in DWARF 5; GNU's earlier index has macros there
_INDEX_HEADER_SIZE = 16


def _part_of_package(package: Sections, split_id: int) -> Sections | None:
    """One unit's share of a package's sections. The index is a hash table of the units' ids."""
    index = package("cu_index")

    def number_at(offset: int, size: int = 4) -> int:
        return Cursor(index, offset).number(size)

    version, columns, units, slots = number_at(0, 2), number_at(4), number_at(8), number_at(12)
    rows_at = _INDEX_HEADER_SIZE + 8 * slots
    columns_at = rows_at + 4 * slots
    for probe in range(slots):
        slot = (split_id + probe * (split_id >> 32 | 1)) % slots
        if not (row := number_at(rows_at + 4 * slot)):
            return None
        if number_at(_INDEX_HEADER_SIZE + 8 * slot, 8) == split_id:
            break
    else:
        return None
    names = _COLUMNS | ({_RNGLISTS_COLUMN: "rnglists"} if version >= 5 else {})
    parts: dict[str, Data] = {"str": package("str")}
    for column in range(columns):
        if name := names.get(number_at(columns_at + 4 * column)):
            start = number_at(columns_at + 4 * (row * columns + column))
            size = number_at(columns_at + 4 * ((row + units) * columns + column))
            parts[name] = memoryview(package(name))[start : start + size]
    return lambda name: parts.get(name, b"")


def split_unit(skeleton: Unit, file: Sections) -> Unit | None:
    """None unless the file has the very unit that the compiler split from this skeleton."""
    wanted = skeleton.split_id or 0
    if not (sections := _part_of_package(file, wanted) if file("cu_index") else file):
        return None
    return next((unit for unit in Units(sections, skeleton) if unit.split_id == wanted), None)

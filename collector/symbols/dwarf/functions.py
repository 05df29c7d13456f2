"""Finds the function that holds an address, and the calls that were inlined there."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from collector.base.text import decode
from collector.symbols.dwarf.codes import Attribute
from collector.symbols.dwarf.cursor import columns_of
from collector.symbols.dwarf.entries import Attributes, Value
from collector.symbols.dwarf.ranges import RangeMap, ranges_of
from collector.symbols.dwarf.units import Unit

_MOST_REFERENCES = 8  # from an entry to the one with its name; damaged ones can form a circle


class Scope(NamedTuple):
    """A function, or a call that was inlined."""

    name: str | None  # the linker's, where there is one
    # Where an inlined call stands in its caller. The file is a number in the unit's line table.
    call_file: int | None
    call_line: int | None


def _name(unit: Unit, entry: Attributes) -> str | None:
    plain = None
    for _ in range(_MOST_REFERENCES):
        if name := unit.string(entry.get(Attribute.LINKAGE_NAME)):
            return decode(name)
        plain = plain or unit.string(entry.get(Attribute.NAME))
        origin = entry.get(Attribute.ABSTRACT_ORIGIN) or entry.get(Attribute.SPECIFICATION)
        if not (target := origin and unit.target(origin)):
            break
        unit, entry = target[0], target[0].entry_at(target[1])
    return decode(plain) if plain else None


class Functions:
    """The functions of one unit."""

    def __init__(self, unit: Unit, code: range) -> None:
        self._unit, self._code = unit, code
        rows = unit.abbreviations.entries_with_code(unit.data, unit.root_offset, unit.end)
        self._offsets, self._depths, self._is_inlined = columns_of(rows)
        functions = (row for row, is_inlined in enumerate(self._is_inlined) if not is_inlined)
        self._function_rows = self._by_address(functions)
        # Addresses are looked up in order, so only the latest function's scopes are kept, by row.
        self._scopes: dict[int, tuple[Scope, RangeMap | None]] = {}
        self._names: dict[Value, str | None] = {}  # by the reference to an inlined function

    def _by_address(self, rows: Iterable[int]) -> RangeMap:
        unit = self._unit
        ranges = (
            (start, end, row)
            for row in rows
            for start, end in ranges_of(unit, unit.entry_at(self._offsets[row]))
        )
        return RangeMap(ranges, self._code)

    def _inlined_in(self, row: int) -> Iterator[int]:
        depths, own = self._depths, self._depths[row]
        for later in range(row + 1, len(depths)):
            if depths[later] <= own:
                return
            if depths[later] == own + 1 and self._is_inlined[later]:
                yield later

    def _read_scope(self, row: int) -> tuple[Scope, RangeMap | None]:
        """With the calls that were inlined directly in it."""
        entry = self._unit.entry_at(self._offsets[row])
        if not (origin := entry.get(Attribute.ABSTRACT_ORIGIN)) or not self._is_inlined[row]:
            name = _name(self._unit, entry)
        elif not (name := self._names.get(origin)):
            name = self._names[origin] = _name(self._unit, entry)
        file, line = entry.get(Attribute.CALL_FILE), entry.get(Attribute.CALL_LINE)
        calls = list(self._inlined_in(row))
        return Scope(name, file and file[1], line and line[1]), self._by_address(
            calls
        ) if calls else None

    def scopes_at(self, address: int) -> list[Scope]:
        """The inlined calls, innermost first, and then the function. Empty outside any function."""
        row, scopes = self._function_rows.get(address), []
        if row not in self._scopes:
            self._scopes.clear()
        while row is not None:
            if row not in self._scopes:
                self._scopes[row] = self._read_scope(row)
            scope, calls = self._scopes[row]
            scopes.append(scope)
            row = calls.get(address) if calls else None
        return scopes[::-1]

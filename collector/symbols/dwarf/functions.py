"""Finds the function that holds an address, and the calls that were inlined there."""

from collections.abc import Iterator
from typing import NamedTuple

from collector.base.text import decode
from collector.symbols.dwarf.codes import Attribute, Tag
from collector.symbols.dwarf.entries import Attributes, entries_with_code
from collector.symbols.dwarf.ranges import Range, RangeMap, ranges_of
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


class _Node:
    """A scope in the tree of one function. Its entry is decoded only if a search comes by."""

    __slots__ = ("children", "offset", "ranges", "scope")

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self.children: list[_Node] = []
        self.ranges: list[Range] | None = None
        self.scope: Scope | None = None


class Functions:
    """The functions of one unit."""

    def __init__(self, unit: Unit, code: range) -> None:
        self._unit = unit
        self._offsets = RangeMap(self._all_ranges(), code)
        self._latest: _Node | None = None  # addresses are looked up in order

    def _entries(self, offset: int) -> Iterator[tuple[int, int, int]]:
        return entries_with_code(self._unit.data, offset, self._unit.end, self._unit.abbreviations)

    def _all_ranges(self) -> Iterator[tuple[int, int, int]]:
        for offset, tag, _ in self._entries(self._unit.root_offset):
            if tag == Tag.SUBPROGRAM:
                for start, end in ranges_of(self._unit, self._unit.entry_at(offset)):
                    yield start, end, offset

    def _tree(self, function: int) -> _Node:
        path: list[_Node] = []
        for offset, tag, depth in self._entries(function):
            path[depth:] = [_Node(offset)]
            if depth and tag == Tag.INLINED_SUBROUTINE:  # and not a function defined in this one
                path[depth - 1].children.append(path[depth])
        return path[0]

    def _covers(self, node: _Node, address: int) -> bool:
        if node.ranges is None:
            node.ranges = list(ranges_of(self._unit, self._unit.entry_at(node.offset)))
        for start, end in node.ranges:  # noqa: SIM110 (a generator would double the time)
            if start <= address < end:
                return True
        return False

    def _scope(self, node: _Node) -> Scope:
        if node.scope is None:
            entry = self._unit.entry_at(node.offset)
            file, line = entry.get(Attribute.CALL_FILE), entry.get(Attribute.CALL_LINE)
            node.scope = Scope(_name(self._unit, entry), file and file[1], line and line[1])
        return node.scope

    def scopes_at(self, address: int) -> list[Scope]:
        """The inlined calls, innermost first, and then the function. Empty outside any function."""
        if (function := self._offsets.get(address)) is None:
            return []
        if not self._latest or self._latest.offset != function:
            self._latest = self._tree(function)
        node: _Node | None = self._latest
        scopes = []
        while node:
            scopes.append(self._scope(node))
            node = next((child for child in node.children if self._covers(child, address)), None)
        return scopes[::-1]

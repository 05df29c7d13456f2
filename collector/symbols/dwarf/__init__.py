"""Reads the DWARF that the symbolic library cannot: that which is spread over several files.

The compiler's -gsplit-dwarf leaves most of it in .dwo files, which may be packed into one .dwp.
The dwz tool moves what several programs have in common into one shared file. The libraries on PyPI
that follow such links open the files themselves, which the confined worker has no right to do.

A unit is read when an address in it is first asked for, so time and memory depend on the stacks
and not on the size of the program.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from collector.symbols.dwarf.codes import Attribute
from collector.symbols.dwarf.cursor import DAMAGE
from collector.symbols.dwarf.functions import Functions
from collector.symbols.dwarf.lines import LineTable, Place
from collector.symbols.dwarf.ranges import RangeMap, listed_unit_ranges, ranges_of
from collector.symbols.dwarf.sections import DebugSections
from collector.symbols.dwarf.split import split_unit
from collector.symbols.dwarf.units import Unit, Units

# The function as the linker names it, the file and the line.
RawSymbol = tuple[str | None, str | None, int | None]

_MOST_UNITS = 32
_Kept = TypeVar("_Kept")


class SplitFiles(Protocol):
    def __call__(self, folder: bytes, name: bytes) -> Iterator[DebugSections]:
        """The packages and .dwo files that may hold the unit that was written to this path."""


class _ReadUnit(NamedTuple):
    lines: LineTable
    functions: Functions
    split_file: DebugSections | None = None


def _recent(
    kept: dict[int, _Kept | None], offset: int, read: Callable[[], _Kept | None]
) -> _Kept | None:
    """Reads a part of a unit, unless it is among the most recently used. None if it is damaged."""
    if offset in kept:
        kept[offset] = kept.pop(offset)
    else:
        if len(kept) >= _MOST_UNITS:
            del kept[next(iter(kept))]
        kept[offset] = None
        with contextlib.suppress(*DAMAGE):
            kept[offset] = read()
    return kept[offset]


class Dwarf:
    """One file's DWARF. Damage in it costs the answers of the damaged units, and raises nothing."""

    def __init__(self, sections: DebugSections) -> None:
        self._sections = sections
        self._shared: DebugSections | None = None
        self._units = Units(sections)
        self._read: dict[int, _ReadUnit | None] = {}  # by offset, the least recently used first
        self._line_tables: dict[int, LineTable | None] = {}  # likewise
        self._unfound: set[int] = set()  # the offsets of skeletons whose split unit is missing

    @property
    def is_split(self) -> bool:
        with contextlib.suppress(*DAMAGE):
            return "addr" in self._sections and any(u.split_id is not None for u in self._units)
        return False

    @property
    def lacks_split_units(self) -> bool:
        return bool(self._unfound)

    def _files(self) -> set[DebugSections]:
        split_files = (unit.split_file for unit in self._read.values() if unit)
        return set(filter(None, (self._sections, self._shared, *split_files)))

    def check_files(self) -> bool:
        """Stops using the files that were overwritten. False if no lookup can work any more."""
        if any(file.is_overwritten for file in self._files()):
            self.release()
            if any(file.is_overwritten for file in self._files()):
                self._unit_offsets = RangeMap((), range(0))
                return False
        return True

    def use_shared(self, sections: DebugSections) -> None:
        self._shared = sections
        self.release()

    def search_again(self) -> None:
        """Makes the next lookups search for the split units that were missing."""
        for offset in self._unfound:
            self._read.pop(offset, None)
        self._unfound.clear()

    def release(self) -> None:
        """Gives back the memory of all that can be read again."""
        for file in self._files():
            file.release()
        self._read.clear()
        self._line_tables.clear()
        self._units = Units(self._sections)
        self._units.shared = Units(self._shared) if self._shared else None

    @functools.cached_property
    def _unit_offsets(self) -> RangeMap:
        ranges: list[tuple[int, int, int]] = []
        with contextlib.suppress(*DAMAGE):
            ranges.extend(listed_unit_ranges(self._sections("aranges")))
        listed = {offset for _, _, offset in ranges}
        with contextlib.suppress(*DAMAGE):
            for offset in set(self._units.offsets) - listed:
                with contextlib.suppress(*DAMAGE):
                    if (unit := Unit(self._units, offset)).may_have_code:
                        ranges += ((*each, offset) for each in ranges_of(unit, unit.root))
        return RangeMap(ranges, self._sections.code)

    def _line_table(self, offset: int) -> LineTable | None:
        return _recent(
            self._line_tables,
            offset,
            lambda: LineTable(Unit(self._units, offset), self._sections.code),
        )

    def _read_unit(self, offset: int, split_files: SplitFiles) -> _ReadUnit | None:
        unit, file = Unit(self._units, offset), None
        if unit.split_id is not None:
            if found := _find_split_unit(unit, split_files):
                unit, file = found
            else:
                self._unfound.add(offset)
                # Without the inlined calls, a line could be that of any function that was inlined.
                # Some compilers, rustc among them, keep a copy of those calls in the skeleton.
                if not unit.has_children:
                    return None
        lines = self._line_table(offset)
        return _ReadUnit(lines, Functions(unit, self._sections.code), file) if lines else None

    def _unit_at(self, address: int, split_files: SplitFiles) -> _ReadUnit | None:
        if (offset := self._unit_offsets.get(address)) is None:
            return None
        return _recent(self._read, offset, lambda: self._read_unit(offset, split_files))

    def place_of(self, address: int) -> Place:
        """The file and line alone, which are those of the innermost inlined function."""
        with contextlib.suppress(*DAMAGE):
            offset = self._unit_offsets.get(address)
            if offset is not None and (lines := self._line_table(offset)):
                return lines.place_of(address)
        return None, None

    def symbols_at(self, address: int, split_files: SplitFiles) -> list[RawSymbol]:
        """The inlined calls at a link-time address, innermost first, and then its function."""
        with contextlib.suppress(*DAMAGE):
            if unit := self._unit_at(address, split_files):
                symbols, (file, line) = [], unit.lines.place_of(address)
                for name, call_file, call_line in unit.functions.scopes_at(address):
                    symbols.append((name, file, line))
                    file = None if call_file is None else unit.lines.path(call_file)
                    line = call_line or None
                return symbols or ([(None, file, line)] if file else [])
        return []


def _find_split_unit(skeleton: Unit, split_files: SplitFiles) -> tuple[Unit, DebugSections] | None:
    folder = skeleton.string(skeleton.root.get(Attribute.COMP_DIR)) or b""
    for file in split_files(folder, skeleton.string(skeleton.root.get(Attribute.DWO_NAME)) or b""):
        with contextlib.suppress(*DAMAGE):
            if unit := split_unit(skeleton, file):
                return unit, file
    return None

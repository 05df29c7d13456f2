"""Looks addresses up in one file's DWARF and symbol table."""

import contextlib
from abc import ABC, abstractmethod
from typing import BinaryIO

from symbolic.debuginfo import Object
from symbolic.exceptions import SymbolicError
from symbolic.symcache import SymCache

from collector.base.elf import Elf
from collector.model import Symbol
from collector.symbols.companions import Companions, shared_link
from collector.symbols.dwarf import Dwarf, RawSymbol
from collector.symbols.dwarf.sections import DebugSections
from collector.symbols.function_symbols import FunctionSymbols, packed_symbols
from collector.symbols.names import source_name
from collector.symbols.places import Places, real_path
from collector.symbols.request import Quality


def _cached_symbols(cache: SymCache, offset: int, first_offset: int) -> list[RawSymbol]:
    found = cache.lookup(offset - first_offset) if offset >= first_offset else []
    return [(at.symbol, at.full_path, at.line or None) for at in found]


class SymbolTable(ABC):
    """What one file can tell. The attributes are those of a file that needs no other."""

    has_dwarf = True
    lacks_parts = False  # a file with more of its DWARF has not been found
    missing_build_id: str | None = None  # that file's, if it has one
    is_overwritten = False  # the file has changed, and so can tell less than it did

    @property
    def quality(self) -> Quality:
        if not self.has_dwarf:
            return Quality.FUNCTIONS
        return Quality.SOME_LINES if self.lacks_parts else Quality.LINES

    @abstractmethod
    def _symbols_at(self, offset: int, first_offset: int) -> list[RawSymbol]: ...

    def look_up(self, offset: int, first_offset: int) -> list[Symbol]:
        """The inlined calls at this link-time address, innermost first, and then its function.

        `first_offset` is the address of the file's first loaded byte, from which symbolic counts.
        """
        return [
            Symbol(source_name(name) if name and name != "?" else None, file, line)
            for name, file, line in self._symbols_at(offset, first_offset)
        ]

    def search(self, places: Places) -> None:  # noqa: B027 (most files need no other)
        """Looks for the other files that it needs in these places, now or when it needs them."""

    def check_files(self) -> None:  # noqa: B027
        """Call it before some lookups. It stops the use of files that have been overwritten."""

    def release(self) -> None:  # noqa: B027
        """Gives back the memory of all that can be read again."""


class _WithoutDwarf(SymbolTable):
    has_dwarf = False

    def __init__(self, elf: Elf, contents: Object) -> None:
        self._cache, self._packed = contents.make_symcache(), packed_symbols(elf)

    def _symbols_at(self, offset: int, first_offset: int) -> list[RawSymbol]:
        if self._packed and (name := self._packed.name_at(offset)):
            return [(name, None, None)]
        return _cached_symbols(self._cache, offset, first_offset)


class _WholeDwarf(SymbolTable):
    """For DWARF that is all in one file, which symbolic reads."""

    def __init__(self, elf: Elf, contents: Object, dwarf: Dwarf) -> None:
        dwarf.release()
        self._cache = contents.make_symcache()
        self._functions, self._dwarf = FunctionSymbols(elf), dwarf

    def _symbols_at(self, offset: int, first_offset: int) -> list[RawSymbol]:
        symbols = _cached_symbols(self._cache, offset, first_offset)
        # symbolic can give the wrong name to a function that has a separate cold part.
        if outermost := self._functions.name_at(offset):
            _, file, line = symbols[-1] if symbols else (None, None, None)
            # When GCC merges identical functions, one of them is only in the line table.
            if not file:
                file, line = self._dwarf.place_of(offset)
            symbols[-1:] = [(outermost, file, line)]
        return symbols

    def check_files(self) -> None:
        self._dwarf.check_files()

    def release(self) -> None:
        self._dwarf.release()


class _SpreadDwarf(SymbolTable):
    """For DWARF that is split, or shared by dwz."""

    def __init__(self, file: BinaryIO, elf: Elf, dwarf: Dwarf, places: Places) -> None:
        self._functions, self._dwarf, self._path = FunctionSymbols(elf), dwarf, real_path(file)
        self._unfound_link = shared_link(elf)
        self._companions = Companions(places, self._path)

    def _symbols_at(self, offset: int, first_offset: int) -> list[RawSymbol]:
        symbols = self._dwarf.symbols_at(offset, self._companions.split_files)
        if outermost := self._functions.name_at(offset):
            symbols[-1:] = [(outermost, *(symbols[-1][1:] if symbols else (None, None)))]
        self.lacks_parts = self.lacks_parts or self._dwarf.lacks_split_units
        return symbols

    def search(self, places: Places) -> None:
        self._companions = Companions(places, self._path)
        self._dwarf.search_again()
        if self._unfound_link and (shared := self._companions.shared_file(self._unfound_link)):
            self._dwarf.use_shared(shared)
            self._unfound_link = None
        self.lacks_parts = self._unfound_link is not None
        self.missing_build_id = self._unfound_link.id if self._unfound_link else None

    def check_files(self) -> None:
        self.is_overwritten = not self._dwarf.check_files()

    def release(self) -> None:
        self._dwarf.release()


def read_table(file: BinaryIO, contents: Object, places: Places) -> SymbolTable:
    elf = Elf(file)
    if "debug" not in contents.features:
        return _WithoutDwarf(elf, contents)
    dwarf = Dwarf(DebugSections(file))
    if not (shared_link(elf) or dwarf.is_split):
        # symbolic rejects a whole file for one damaged unit, and our reader only that unit.
        with contextlib.suppress(SymbolicError):
            return _WholeDwarf(elf, contents, dwarf)
    return _SpreadDwarf(file, elf, dwarf, places)

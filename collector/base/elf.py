"""Reads the sections and symbols of ELF files, quickly enough for the largest libraries.

pyelftools does the general work. Left to itself, it builds an object for each symbol, and parses a
library's whole hash table just to find a section by name. For libLLVM that takes seconds.
"""

import functools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile
from elftools.elf.notes import iter_notes
from elftools.elf.sections import Section

# Elf64_Sym: the name's offset, type and binding, the section, the address and the size.
_SYMBOL = struct.Struct("<IBxHQQ")
_TYPE_MASK, _FUNCTION = 0xF, 2


class ElfSymbol(NamedTuple):
    name: bytes
    address: int  # at link time
    size: int
    is_function: bool


def _string_at(table: bytes, offset: int) -> bytes:
    return table[offset : table.find(b"\0", offset)]


class Elf(ELFFile):
    """An ELFFile whose sections are all plain: each has a name, a header and `data()`."""

    @functools.cached_property
    def _plain_sections(self) -> list[Section]:
        if self.num_sections() and self["e_shentsize"] < self.structs.Elf_Shdr.sizeof():
            raise ELFError("the section headers are too short")
        places = (self["e_shoff"] + n * self["e_shentsize"] for n in range(self.num_sections()))
        headers = [struct_parse(self.structs.Elf_Shdr, self.stream, at) for at in places]
        if self.get_shstrndx() >= len(headers):
            return []
        names = Section(headers[self.get_shstrndx()], "", self).data()
        return [
            Section(header, _string_at(names, header["sh_name"]).decode(errors="replace"), self)
            for header in headers
        ]

    def get_section(self, n: int, *_: Any, **__: Any) -> Any:
        if n >= len(self._plain_sections):
            raise ELFError(f"there is no section {n}")
        return self._plain_sections[n]

    def build_id(self) -> str | None:
        """In hex. Sections come first, since a debug file's segments may point at nothing."""
        notes = [(s["sh_offset"], s["sh_size"]) for s in self.iter_sections("SHT_NOTE")]
        notes = notes or [(s["p_offset"], s["p_filesz"]) for s in self.iter_segments("PT_NOTE")]
        found = (note for offset, size in notes for note in iter_notes(self, offset, size))
        return next((note["n_desc"] for note in found if note["n_type"] == "NT_GNU_BUILD_ID"), None)

    def defined_symbols(self, *table_types: str) -> Iterator[ElfSymbol]:
        """The symbols that a 64-bit file defines, in the order of its tables.

        The types are "SHT_DYNSYM", for the exported ones, and "SHT_SYMTAB", which has all of them
        unless the file was stripped. Raises ELFError if a table is damaged.
        """
        for table in self.iter_sections():
            if table["sh_type"] not in table_types:
                continue
            names, entries = self.get_section(table["sh_link"]).data(), table.data()
            if len(entries) % _SYMBOL.size:
                raise ELFError("a symbol table is cut short")
            for at, info, section, address, size in _SYMBOL.iter_unpack(entries):
                if section:
                    is_function = info & _TYPE_MASK == _FUNCTION
                    yield ElfSymbol(_string_at(names, at), address, size, is_function)

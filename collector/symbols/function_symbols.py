"""Names functions from ELF symbol tables, among them the packed one of MiniDebugInfo."""

import bisect
import contextlib
import io
import sys

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.base.text import decode

# Python is often built without lzma, which must cost only the names in MiniDebugInfo.
with contextlib.suppress(ImportError):
    import lzma

_MOST_PACKED_BYTES = 256 << 20


class FunctionSymbols:
    """The functions in a file's symbol table, by address."""

    def __init__(self, elf: Elf) -> None:
        self._by_start: dict[int, tuple[int, bytes]] = {}  # each one's end and name
        with contextlib.suppress(ELFError):
            # Of several names for one function, the exported ones come last, and so they win.
            for name, start, size, is_function in elf.defined_symbols("SHT_SYMTAB"):
                if size and is_function:
                    self._by_start[start] = start + size, name
        self._starts = sorted(self._by_start)

    def name_at(self, address: int) -> str | None:
        if not (index := bisect.bisect_right(self._starts, address)):
            return None
        end, name = self._by_start[self._starts[index - 1]]
        return decode(name) if address < end else None


def packed_symbols(elf: Elf) -> FunctionSymbols | None:
    """The functions of MiniDebugInfo, with which Fedora and its relatives strip their programs.

    It is a second ELF file, compressed in a section, with the symbols that are not exported.
    """
    if "lzma" not in sys.modules:
        return None
    with contextlib.suppress(lzma.LZMAError, ELFError):
        if section := elf.get_section_by_name(".gnu_debugdata"):
            unpacker = lzma.LZMADecompressor(memlimit=_MOST_PACKED_BYTES)
            image = unpacker.decompress(section.data(), _MOST_PACKED_BYTES)
            return FunctionSymbols(Elf(io.BytesIO(image)))
    return None

"""Gives the contents of an ELF file's debug sections."""

import mmap
import os
import struct
import weakref
import zlib
from typing import Any, BinaryIO

import zstandard
from elftools.elf.constants import SH_FLAGS

from collector.base.elf import Elf
from collector.symbols.dwarf.cursor import DamagedError, Data

# Elf64_Chdr: the method, the size when unpacked, and the alignment.
_COMPRESSION = struct.Struct("<I4xQ8x")
_ZSTD = 2
_OLD_COMPRESSION = struct.Struct(">4xQ")  # of a section named .zdebug_*, which is always zlib


def _unpacked(data: memoryview, section: Any) -> Data:
    try:
        if section.name.startswith(".zdebug_"):
            method, (size,), start = 0, _OLD_COMPRESSION.unpack_from(data), _OLD_COMPRESSION.size
        elif section["sh_flags"] & SH_FLAGS.SHF_COMPRESSED:
            (method, size), start = _COMPRESSION.unpack_from(data), _COMPRESSION.size
        else:
            return data
        if method == _ZSTD:
            reader = zstandard.ZstdDecompressor().stream_reader(
                data[start:], read_across_frames=True
            )
            return reader.read(size)
        return zlib.decompress(data[start:], bufsize=size)
    except (struct.error, zlib.error, zstandard.ZstdError, MemoryError) as error:
        raise DamagedError("a section cannot be unpacked") from error


class DebugSections:
    """Called with a name such as "info", it gives .debug_info, or b"" if there is none.

    The file is mapped, so its sections stay readable after it is closed or deleted.
    """

    def __init__(self, file: BinaryIO, suffix: str = "") -> None:
        """`suffix` is ".dwo" for the sections of split units."""
        self._mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._modified_ns = os.fstat(file.fileno()).st_mtime_ns
        self._headers: dict[str, Any] = {}
        self._contents: dict[str, Data] = {}
        code: list[int] = []
        for section in Elf(file).iter_sections():
            prefix, _, name = section.name.partition("debug_")
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                code += section["sh_addr"], section["sh_addr"] + section["sh_size"]
            # An object file has a further .debug_info in a group for each unit that is a type.
            is_absent = (
                section["sh_type"] == "SHT_NOBITS" or section["sh_flags"] & SH_FLAGS.SHF_GROUP
            )
            is_wanted = name.endswith(suffix) or name == "cu_index"
            if prefix in (".", ".z") and is_wanted and not is_absent:
                self._headers[name.removesuffix(suffix)] = section
        self.code = range(min(code, default=0), max(code, default=0))

    def __contains__(self, name: str) -> bool:
        return name in self._headers

    def __call__(self, name: str) -> Data:
        if name not in self._contents:
            if not (section := self._headers.get(name)):
                return b""
            data = memoryview(self._mapping)[section["sh_offset"] :][: section["sh_size"]]
            self._contents[name] = _unpacked(data, section)
        return self._contents[name]

    @property
    def is_overwritten(self) -> bool:
        """Whether the file has changed since it was opened, and so describes other code."""
        return os.fstat(self._descriptor).st_mtime_ns != self._modified_ns

    def release(self) -> None:
        """Gives back the memory of the sections. They are read again when they are needed."""
        self._contents.clear()
        self._mapping.madvise(mmap.MADV_DONTNEED)

"""Recovers the variables of a process that has written its title over them.

Servers such as redis, nginx and postgres show their state in `ps` by overwriting their arguments,
and with them the environment that /proc/PID/environ shows. They first copy the variables
elsewhere, and point libc's `environ` at the copy. This module follows that pointer.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf

_POINTER = struct.Struct("Q")
_MOST_VARIABLES = 4096
_LONGEST_VARIABLE = 8192


def is_overwritten(block: bytes) -> bool:
    """Whether the contents of /proc/PID/environ are no longer a list of NAME=VALUE."""
    return bool(block) and not all(
        b"=" in entry for entry in block.removesuffix(b"\0").split(b"\0")
    )


def _offset_of_environ(path: str) -> int | None:
    """How far from the start of the loaded file `environ` lies, if this file defines it."""
    with open(path, "rb") as file:
        elf = Elf(file)
        start = min(load["p_vaddr"] - load["p_offset"] for load in elf.iter_segments("PT_LOAD"))
        for symbol in elf.defined_symbols("SHT_DYNSYM"):
            if symbol.name == b"__environ":
                return int(symbol.address - start)
    return None


def _address_of_environ(folder: Path) -> int | None:
    starts: dict[str, int] = {}
    for line in os.fsdecode((folder / "maps").read_bytes()).split("\n"):
        if len(fields := line.split(maxsplit=5)) == 6:
            starts.setdefault(fields[5], int(fields[0].partition("-")[0], 16))
    # A program that uses `environ` usually has its own copy of the symbol, which libc uses too.
    files = {os.readlink(folder / "exe"): f"{folder}/exe"}
    files |= {name: f"{folder}/root{name}" for name in starts if "/libc.so" in name}
    for name, path in files.items():
        if name in starts and (offset := _offset_of_environ(path)) is not None:
            return starts[name] + offset
    return None


def _strings_at(memory: int, address_of_environ: int) -> Iterator[bytes]:
    def pointer_at(address: int) -> int:
        return int(_POINTER.unpack(os.pread(memory, _POINTER.size, address))[0])

    array = pointer_at(address_of_environ)
    for index in range(_MOST_VARIABLES):
        if not (text := pointer_at(array + index * _POINTER.size)):
            return
        yield os.pread(memory, _LONGEST_VARIABLE, text).partition(b"\0")[0]


def moved_entries(folder: Path) -> list[bytes]:
    """Each NAME=VALUE that the process in this /proc folder has now.

    The list is empty if its memory cannot be read, which takes the right to trace it. The process
    is not stopped.
    """
    with contextlib.suppress(OSError, OverflowError, ValueError, struct.error, ELFError):
        if address := _address_of_environ(folder):
            with (folder / "mem").open("rb", buffering=0) as memory:
                return list(_strings_at(memory.fileno(), address))
    return []

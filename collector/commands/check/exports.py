"""Names an address in a runtime library by the exported functions that it serves.

Without debug symbols most of libc has no names. Worse, `localtime` jumps to an inner function
rather than calling it, so a stack can hold no exported function at all. These names come from the
library's own tables, and are the same with and without debug symbols.
"""

import bisect
import contextlib
import itertools
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.model import Module

# Version 1, with a sorted table of 32-bit offsets from the header: what every linker writes.
_USUAL_EH_FRAME_HEADER = bytes([1, 0x1B, 0x03, 0x3B])
_X86_JUMP = re.compile(rb"(?=\xe9(....)|\xeb(.))", re.DOTALL)
_ARM_BRANCH, _ARM_OFFSET_BITS = 0b000101, 26
_MOST_JUMPS_IN_A_ROW = 3


def _function_starts(elf: Elf) -> list[int]:
    for segment in elf.iter_segments("PT_GNU_EH_FRAME"):
        if (data := segment.data()).startswith(_USUAL_EH_FRAME_HEADER):
            (count,) = struct.unpack_from("<I", data, 8)
            table = struct.iter_unpack("<ii", data[12 : 12 + 8 * count])
            return [segment["p_vaddr"] + start for start, _ in table]
    return []


def _exported(elf: Elf) -> Iterator[tuple[str, int]]:
    for symbol in elf.defined_symbols("SHT_DYNSYM"):
        if symbol.is_function:
            yield symbol.name.decode("ascii", "replace"), symbol.address


def _jump_targets(machine: str, code: bytes, start: int) -> Iterator[int]:
    """Also some bytes that only look like a jump. Those do not land on a function's start."""
    if machine == "EM_X86_64":
        for jump in _X86_JUMP.finditer(code):
            distance = jump[1] or jump[2]
            following = start + jump.start() + 1 + len(distance)
            yield following + int.from_bytes(distance, "little", signed=True)
    elif machine == "EM_AARCH64":
        sign = 1 << (_ARM_OFFSET_BITS - 1)
        for index, (word,) in enumerate(struct.iter_unpack("<I", code)):
            if word >> _ARM_OFFSET_BITS == _ARM_BRANCH:
                yield start + 4 * (index + (word % (2 * sign) ^ sign) - sign)


class Exports:
    """It knows nothing if the file is gone, or is not the one that was loaded."""

    def __init__(self, module: Module, wanted: re.Pattern[str]) -> None:
        self._starts: list[int] = []
        self._names: dict[int, set[str]] = defaultdict(set)
        with contextlib.suppress(OSError, ValueError, ELFError, struct.error):
            status = os.stat(module.raw_path)
            if (status.st_size, status.st_mtime_ns) == (module.file_size, module.file_mtime_ns):
                with open(module.raw_path, "rb") as file:
                    self._read(Elf(file), wanted)

    def _read(self, elf: Elf, wanted: re.Pattern[str]) -> None:
        if not (section := elf.get_section_by_name(".text")):
            return
        self._starts, text, first = _function_starts(elf), section.data(), section["sh_addr"]
        code = {
            start: text[start - first : end - first]
            for start, end in itertools.pairwise(self._starts)
            if 0 <= start - first < len(text)
        }
        machine = elf["e_machine"]
        for name, start in _exported(elf):
            reached = {start} if wanted.fullmatch(name) else set()
            for _ in range(_MOST_JUMPS_IN_A_ROW):
                reached = {at for at in reached if at in code and name not in self._names[at]}
                for at in reached:
                    self._names[at].add(name)
                reached = {to for at in reached for to in _jump_targets(machine, code[at], at)}

    def names_at(self, address: int) -> set[str]:
        index = bisect.bisect_right(self._starts, address)
        return self._names.get(self._starts[index - 1], set()) if index else set()

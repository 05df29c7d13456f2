"""Walks the stack of a stopped x86-64 thread, by the unwind tables in its process's memory."""

import bisect
import ctypes
import struct
from pathlib import Path
from typing import NamedTuple

from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory

_HEADER = struct.Struct("<4s28xQ16xH")  # the magic, and the program headers' offset and count
_PROGRAM_HEADER = struct.Struct("<I12xQ8xQ16x")  # type, address and size in the file
_LOAD, _UNWIND_HEADER = 1, 0x6474E550
# The flags of `enum step_flag`, in agent/stacks/eh_frame.h.
_KNOWN, _CFA_FROM_FP, _CFA_INDIRECT, _FP_SAVED, _FP_FROM_FP, _FP_LOST = (1 << n for n in range(6))
_MOST_FRAMES, _MOST_TABLE_BYTES = 512, 256 << 20

_step_out_of_frame = ctypes.CDLL(str(Path(__file__).with_name("frame_steps.so"))).step_out_of_frame
_step_out_of_frame.argtypes, _step_out_of_frame.restype = [ctypes.c_ulong] * 5, None


class Frame(NamedTuple):
    address: int
    stack_pointer: int
    code: Mapping | None


class _Tables(NamedTuple):
    start: int  # the address in the process from which `copy` was made
    header: int
    copy: ctypes.Array[ctypes.c_char]

    def step(self, address: int) -> tuple[int, ...]:
        """The tables hold only relative addresses, so they work wherever the copy lies."""
        step, start = (ctypes.c_int32 * 4)(), ctypes.addressof(self.copy)
        header, address = (start + at - self.start for at in (self.header, address))
        _step_out_of_frame(start, start + len(self.copy), header, address, ctypes.addressof(step))
        return tuple(step)


class TablesNeeded(Exception):
    """Copying a module's tables takes too long for a stopped thread. Call `Unwinder.load`."""

    def __init__(self, code: Mapping) -> None:
        self.code = code


class Unwinder:
    def __init__(self) -> None:
        self._mappings: list[Mapping] = []
        self._tables: dict[Mapping, _Tables | None] = {}

    def update(self, mappings: list[Mapping]) -> None:
        self._mappings = mappings

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._mappings, address, key=lambda mapping: mapping.end)
        found = self._mappings[index : index + 1]
        return found[0] if found and found[0].start <= address else None

    def load(self, code: Mapping, memory: ProcessMemory) -> None:
        self._tables[code] = None
        same_file = (m for m in self._mappings if m.inode == code.inode and m.start <= code.start)
        first = max((mapping.start for mapping in same_file if not mapping.offset), default=0)
        magic, offset, count = _HEADER.unpack(memory.read(first, _HEADER.size).ljust(_HEADER.size))
        data = memory.read(first + offset, count * _PROGRAM_HEADER.size)
        if magic != b"\x7fELF" or len(data) != count * _PROGRAM_HEADER.size:
            return
        headers = list(_PROGRAM_HEADER.iter_unpack(data))
        loads = [(at, size) for kind, at, size in headers if kind == _LOAD]
        bias = first - min(loads, default=(0, 0))[0]
        for header in (at for kind, at, _ in headers if kind == _UNWIND_HEADER):
            # The header's second word is the distance to .eh_frame, which may lie before it.
            distance = int.from_bytes(memory.read(bias + header + 4, 4), "little", signed=True)
            start = min(header, header + 4 + distance)
            end = next((at + size for at, size in loads if at <= header < at + size), start)
            data = memory.read(bias + start, min(end - start, _MOST_TABLE_BYTES))
            copy = ctypes.create_string_buffer(data)
            self._tables[code] = _Tables(bias + start, bias + header, copy)

    def _step(self, code: Mapping | None, address: int) -> tuple[int, ...] | None:
        if not code or not code.inode:
            return None
        if code not in self._tables:
            raise TablesNeeded(code)
        step = tables.step(address) if (tables := self._tables[code]) else None
        return step if step and step[-1] & _KNOWN else None

    def frames(self, registers: dict[str, int], memory: ProcessMemory) -> list[Frame]:
        """Innermost first, as far as the tables lead. Raises TablesNeeded."""

        def word(address: int) -> int:
            return int.from_bytes(memory.read(address % 2**64, 8), "little")

        address, stack, frame_pointer = registers["rip"], registers["rsp"], registers["rbp"]
        frames: list[Frame] = []
        while address and len(frames) < _MOST_FRAMES:
            code = self.mapping_at(address)
            # A return address may lie past the end of its function, so look inside the call.
            step = self._step(code, address - bool(frames))
            frames.append(Frame(address, stack, code))
            if not step:
                break
            cfa_offset, return_offset, fp_offset, flags = step
            caller = (frame_pointer if flags & _CFA_FROM_FP else stack) + cfa_offset
            if flags & _CFA_INDIRECT:
                caller = word(caller)
            if caller <= stack:
                break
            if flags & (_FP_SAVED | _FP_FROM_FP):
                frame_pointer = word((frame_pointer if flags & _FP_FROM_FP else caller) + fp_offset)
            elif flags & _FP_LOST:
                frame_pointer = 0
            address, stack = word(caller + return_offset), caller
        return frames

"""Reads DWARF's numbers and strings from a section."""

import re

Data = bytes | memoryview

_TEXT = re.compile(rb"[^\0]*")
_IS_64_BIT = 0xFFFFFFFF


class DamagedError(ValueError):
    """The debug information breaks the rules of its format."""


# All that reading damaged debug information can raise.
DAMAGE = (ValueError, LookupError, ArithmeticError)


def text_at(data: Data, offset: int) -> bytes:
    """The string that starts there, without its final NUL."""
    found = _TEXT.match(data, offset)
    return found[0] if found else b""


def columns_of(rows: bytes) -> tuple[memoryview, memoryview, memoryview]:
    """Splits the rows that walks.c makes. Each has a number of 64 bits, and then two of 32."""
    halves = memoryview(rows).cast("I")
    return memoryview(rows).cast("Q")[::2], halves[2::4], halves[3::4]


class Cursor:
    """A position in little-endian data. Reading past the end raises one of DAMAGE."""

    __slots__ = ("at", "data")

    def __init__(self, data: Data, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> Data:
        start = self.at
        self.at += size
        if self.at > len(self.data):
            raise DamagedError("a section is cut short")
        return self.data[start : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb(self, *, signed: bool = False) -> int:
        """A number in LEB128, DWARF's encoding of variable length."""
        value = 0
        for shift in range(0, 140, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise DamagedError("a number has no end")

    def text(self) -> bytes:
        found = text_at(self.data, self.at)
        self.take(len(found) + 1)
        return found

    def extent(self) -> tuple[int, int]:
        """Reads the length with which a table starts. Returns its end, and the size of offsets."""
        length, offset_size = self.number(4), 4
        if length == _IS_64_BIT:
            length, offset_size = self.number(8), 8
        if self.at + length > len(self.data):
            raise DamagedError("a table is longer than its section")
        return self.at + length, offset_size

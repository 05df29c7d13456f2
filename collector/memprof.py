"""LLVM's PortableMemInfoBlock: the statistics that MemProf keeps for one call stack.

>>> block = PortableMemInfoBlock(AllocCount=2, TotalSize=48)
>>> block.serialize([Meta.AllocCount, Meta.TotalSize]).hex()
'020000003000000000000000'
"""

import dataclasses
import struct
from collections.abc import Iterable
from enum import IntEnum
from numbers import Integral

__all__ = ["Meta", "PortableMemInfoBlock"]


class Meta(IntEnum):
    """The fields' ids. A schema is a sequence of these."""

    AllocCount = 1
    TotalAccessCount = 2
    MinAccessCount = 3
    MaxAccessCount = 4
    TotalSize = 5
    MinSize = 6
    MaxSize = 7
    AllocTimestamp = 8
    DeallocTimestamp = 9
    TotalLifetime = 10
    MinLifetime = 11
    MaxLifetime = 12
    AllocCpuId = 13
    DeallocCpuId = 14
    NumMigratedCpu = 15
    NumLifetimeOverlaps = 16
    NumSameAllocCpu = 17
    NumSameDeallocCpu = 18
    DataTypeId = 19


# The `struct` code of each field: I for 32 bits and Q for 64.
_CODES = dict(zip(Meta, "IQQQQIIIIQIIIIIIIIQ", strict=True))
_GREATEST = {"I": 2**32 - 1, "Q": 2**64 - 1}
_SUMMED = ("AllocCount", "TotalAccessCount", "TotalSize", "TotalLifetime", "NumMigratedCpu")
_OF_THE_LATEST = ("AllocTimestamp", "DeallocTimestamp", "AllocCpuId", "DeallocCpuId")


def _fields(schema: Iterable[int] | None) -> list[Meta]:
    """Returns a schema's fields, or all of them for None. Raises ValueError for an unknown id."""
    return list(Meta if schema is None else map(Meta, schema))


def _layout(fields: list[Meta]) -> struct.Struct:
    return struct.Struct("<" + "".join(_CODES[field] for field in fields))


@dataclasses.dataclass(slots=True)
class PortableMemInfoBlock:
    """The statistics of the blocks that one call stack allocated, under LLVM's names.

    A value may be larger than its field. It is then written as the field's greatest value.
    Where a method takes a schema, None means all 19 fields in order.
    """

    AllocCount: int = 0
    TotalAccessCount: int = 0
    MinAccessCount: int = 0
    MaxAccessCount: int = 0
    TotalSize: int = 0
    MinSize: int = 0
    MaxSize: int = 0
    AllocTimestamp: int = 0
    DeallocTimestamp: int = 0
    TotalLifetime: int = 0
    MinLifetime: int = 0
    MaxLifetime: int = 0
    AllocCpuId: int = 0
    DeallocCpuId: int = 0
    NumMigratedCpu: int = 0
    NumLifetimeOverlaps: int = 0
    NumSameAllocCpu: int = 0
    NumSameDeallocCpu: int = 0
    DataTypeId: int = 0

    @staticmethod
    def get_schema() -> list[Meta]:
        return list(Meta)

    @staticmethod
    def serialized_size(schema: Iterable[int] | None = None) -> int:
        return _layout(_fields(schema)).size

    @classmethod
    def from_bytes(cls, schema: Iterable[int] | None, data: bytes) -> "PortableMemInfoBlock":
        block = cls()
        block.deserialize(schema, data)
        return block

    def _saturated(self, field: Meta) -> int:
        value = getattr(self, field.name)
        if not isinstance(value, Integral) or int(value) < 0:
            raise ValueError(f"{field.name} must be a whole number of 0 or more, not {value!r}")
        return min(int(value), _GREATEST[_CODES[field]])

    def serialize(self, schema: Iterable[int] | None = None) -> bytes:
        """Returns the schema's fields in its order, little-endian, with no padding or header."""
        fields = _fields(schema)
        return _layout(fields).pack(*map(self._saturated, fields))

    def deserialize(self, schema: Iterable[int] | None, data: bytes) -> None:
        """Sets the schema's fields from the start of `data`, and leaves the others alone."""
        fields = _fields(schema)
        layout = _layout(fields)
        if len(data) < layout.size:
            raise ValueError(f"the schema needs {layout.size} bytes, and there are {len(data)}")
        for field, value in zip(fields, layout.unpack_from(data), strict=True):
            setattr(self, field.name, value)

    def clear(self) -> None:
        for field in Meta:
            setattr(self, field.name, 0)

    def merge(self, later: "PortableMemInfoBlock") -> None:
        """Adds the statistics of `later`, whose blocks were freed after those counted here."""
        if not later.AllocCount:
            return
        if not self.AllocCount:
            for field in Meta:
                setattr(self, field.name, getattr(later, field.name))
            return
        self.NumLifetimeOverlaps += later.NumLifetimeOverlaps + (
            later.AllocTimestamp < self.DeallocTimestamp
        )
        self.NumSameAllocCpu += later.NumSameAllocCpu + (later.AllocCpuId == self.AllocCpuId)
        self.NumSameDeallocCpu += later.NumSameDeallocCpu + (
            later.DeallocCpuId == self.DeallocCpuId
        )
        for name in (field.name for field in Meta):
            ours, theirs = getattr(self, name), getattr(later, name)
            if name in _SUMMED:
                setattr(self, name, ours + theirs)
            elif name in _OF_THE_LATEST:
                setattr(self, name, theirs)
            elif name.startswith(("Min", "Max")):
                setattr(self, name, (min if name.startswith("Min") else max)(ours, theirs))

    def to_yaml(self) -> str:
        """Returns the text that LLVM's printYAML writes, with the same indentation."""
        lines = (f"        {field.name}: {self._saturated(field)}\n" for field in Meta)
        return "      MemInfoBlock:\n" + "".join(lines)

"""Works out whose each resident page is. The loops are C, and survey.h explains them."""

import struct
import time
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from collector import layout
from collector.engine import _native

CELL_BYTES = 64 << 10
_LONGEST_SURVEY_SECONDS = 10


class Place(IntEnum):
    FILES = 0
    SHARED = 1
    STACKS = 2
    HEAP = 3
    MAPPINGS = 4
    AGENT = 5
    UNCLAIMED = 6
    LIKELY_STACKS = 7


class PageCounts(NamedTuple):
    """Resident bytes. A page is common if another mapping has it too."""

    anonymous_exclusive: int
    anonymous_common: int
    file_exclusive: int
    file_common: int


class HeapUse(NamedTuple):
    """The resident bytes that blocks cover, inside the heap's known ranges and outside them."""

    inside: float
    outside: float
    inside_variance: float
    outside_variance: float
    untouched: float
    occupied: float
    in_occupied_cells: float


class MappedRow(NamedTuple):
    site: int
    exclusive: int
    common: int
    running_threads: int
    unjoined_threads: int
    unjoined_resident: int
    unjoined_size: int


class PinningRow(NamedTuple):
    slot: int
    pinned: int
    blocks: int
    records: int


class Survey(NamedTuple):
    places: list[PageCounts]  # by Place
    use: HeapUse
    mapped_sites: list[MappedRow]
    pinning_sites: list[PinningRow]


class SizeClasses(NamedTuple):
    """How an allocator rounds a request up: to one of `capacities`, plus `header`."""

    capacities: Sequence[int] = ()
    header: int = 0


class BlockSource(NamedTuple):
    """A process's live blocks: a reader's, or else those in two arrays of 64-bit numbers."""

    reader: _native.Reader | None = None
    starts: bytes | memoryview = b""
    sizes: bytes | memoryview = b""
    python_heap: int = layout.MALLOC_HEAP
    young_stamp: int = 0  # a block that is younger pins nothing yet
    zone_cells: int = 1  # how many cells are judged together


def survey(
    pagemap: int,
    areas: "array[int]",
    range_records: bytes,
    blocks: BlockSource,
    classes: SizeClasses,
    *,
    pins_what_is_below: bool,
) -> Survey:
    """`areas` has the words of each `struct area`. Raises OSError if the survey fails."""
    places, use, mapped, pinning = _native.survey_pages(
        pagemap,
        time.monotonic_ns() + _LONGEST_SURVEY_SECONDS * 10**9,
        blocks.reader,
        areas.tobytes(),
        range_records,
        blocks.starts,
        blocks.sizes,
        array("Q", classes.capacities).tobytes(),
        classes.header,
        layout.MALLOC_HEAP,
        blocks.python_heap,
        blocks.young_stamp,
        blocks.zone_cells,
        pins_what_is_below,
    )
    return Survey(
        list(map(PageCounts._make, struct.iter_unpack("4Q", places))),
        HeapUse._make(struct.unpack("7d", use)),
        list(map(MappedRow._make, struct.iter_unpack("7Q", mapped))),
        list(map(PinningRow._make, struct.iter_unpack("4Q", pinning))),
    )

"""Takes the bounds of a process's blocks from the engine's ledger.

That works with any allocator, but needs an agent in exact mode that has seen every call. Drain the
ledger after the process has stopped, and call these functions before it runs again.
"""

from typing import NamedTuple

import numpy as np

from collector.engine import PACKED_SIZE_BITS, Engine
from collector.reachability.marker import Blocks
from collector.tracee.errors import TraceError
from collector.tracee.ranges import Words, as_words

_LARGEST_PACKED_SIZE = (1 << PACKED_SIZE_BITS) - 1


class Details(NamedTuple):
    """Columns with a row for each block that was asked about."""

    sizes: Words
    slots: Words  # of the sites that allocated them
    stamps: Words  # when they were allocated


class Lives(NamedTuple):
    """Columns that describe blocks which may since have been freed."""

    starts: Words
    sizes: Words
    allocated_stamps: Words
    freed_stamps: Words

    @classmethod
    def decode(cls, packed: bytes) -> "Lives":
        """`packed` is a result of the reader's `blocks_between`."""
        return cls._make(np.frombuffer(packed, np.int64).reshape(-1, len(cls._fields)).T)


def look_up(engine: Engine, starts: Words) -> Details:
    """An address at which no live block starts gets a row of -1."""
    if (rows := engine.reader.look_up_blocks(starts.tobytes())) is None:
        raise TraceError("its ledger is closed, or there is no memory to copy from it")
    return Details._make(np.frombuffer(rows, np.int64).reshape(-1, len(Details._fields)).T)


def details(engine: Engine, starts: Words) -> Details:
    """For blocks that must all be live."""
    found = look_up(engine, starts)
    if (found.slots < 0).any():
        raise TraceError("its blocks changed while they were being read")
    return found


def _without_inner_blocks(blocks: Blocks) -> Blocks:
    """An allocator that is built on malloc hands out blocks that lie inside other blocks."""
    ends = blocks.starts + blocks.sizes
    if (blocks.starts[1:] >= ends[:-1]).all():
        return blocks
    is_outer = np.append(True, blocks.starts[1:] >= np.maximum.accumulate(ends)[:-1])
    return Blocks(blocks.starts[is_outer], blocks.sizes[is_outer])


def live_blocks(engine: Engine, count: int) -> Blocks:
    """The live blocks of malloc, of which the ledger says that there are `count`."""
    if not count:
        return Blocks(as_words(), as_words())
    # Each word has an address above a size, since sorting one array is much faster than
    # sorting by one array and then reordering another.
    packed = np.empty(count, np.uint64)
    packed = packed[: engine.reader.pack_blocks(packed.data)]
    sizes = (packed & _LARGEST_PACKED_SIZE).view(np.int64)
    packed >>= PACKED_SIZE_BITS
    starts = packed.view(np.int64)
    large = np.flatnonzero(sizes == _LARGEST_PACKED_SIZE)
    sizes[large] = details(engine, starts[large]).sizes
    return _without_inner_blocks(Blocks(starts, sizes))

"""Sorts a heap's blocks into reachable, directly lost and indirectly lost ones.

Any word whose low 48 bits are an address within a block counts as a pointer to that block. So a
number that happens to look like an address can hide a leak, but cannot cause a false one.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from collector.reachability import _loops
from collector.tracee.maps import PAGE_BYTES
from collector.tracee.memory import Memory
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

REACHABLE = _loops.REACHABLE
# No other lost block points to it. In a cycle that nothing else points to, one block is chosen.
DIRECTLY_LOST = _loops.DIRECTLY_LOST
INDIRECTLY_LOST = _loops.INDIRECTLY_LOST
# An extra root, or a block that only extra roots reach.
SUPPRESSED = _loops.SUPPRESSED

# Reading a gap of this size costs about as much as starting another read after it.
_GAP_WORTH_SKIPPING = 8 * PAGE_BYTES


class Blocks(NamedTuple):
    """Columns, sorted by start. No two blocks overlap."""

    starts: Words
    sizes: Words

    def find(self, addresses: Words) -> Words:
        """The index of the block that each address lies in, or -1."""
        if not len(self.starts):
            return np.full(len(addresses), -1)
        index = np.searchsorted(self.starts, addresses, "right") - 1
        is_inside = addresses - self.starts[index] < np.maximum(self.sizes[index], 1)
        return np.where(is_inside, index, -1)

    def surroundings(self) -> Ranges:
        """A few ranges that cover all the blocks, and the small gaps between them."""
        gaps = np.diff(self.starts)
        gaps -= self.sizes[:-1]
        lasts = np.flatnonzero(gaps > _GAP_WORTH_SKIPPING)
        firsts = np.append(0, lasts + 1)[: len(self.starts)]
        lasts = np.append(lasts, -1)[: len(self.starts)]
        return Ranges(self.starts[firsts], self.starts[lasts] + self.sizes[lasts] + WORD_BYTES - 1)


class Roots(NamedTuple):
    """Where the search for pointers starts."""

    ranges: Ranges  # of memory. A word that lies within a block is never a root.
    words: Words  # from outside memory, such as the registers


class Marks(NamedTuple):
    """Columns with a row for each block."""

    kinds: NDArray[np.uint8]
    # The directly lost block that a lost one is charged to, which may be itself; or the extra root
    # that reaches a suppressed one.
    leaders: NDArray[np.uint32]

    @property
    def is_lost(self) -> NDArray[np.bool_]:
        is_lost: NDArray[np.bool_] = (self.kinds == DIRECTLY_LOST) | (self.kinds == INDIRECTLY_LOST)
        return is_lost


class Graph:
    """Which block points to which. Memory is read once, when the graph is made.

    With `unaligned`, a pointer to a block's start also counts at an odd offset, as in a packed
    structure. That takes longer.
    """

    def __init__(
        self, blocks: Blocks, memory: Memory, roots: Roots, *, unaligned: bool = False
    ) -> None:
        self._count = len(blocks.starts)
        starts, sizes = (np.ascontiguousarray(column, np.int64) for column in blocks)
        self._graph = _loops.Graph(starts, sizes, unaligned)
        self._graph.add_roots(np.ascontiguousarray(roots.words, np.int64))
        in_roots = ((*piece, True) for piece in memory.pieces(roots.ranges))
        others = ((*piece, False) for piece in memory.pieces(blocks.surroundings() - roots.ranges))
        for address, words, is_root in heapq.merge(in_roots, others, key=lambda piece: piece[0]):
            self._graph.add_memory(address, words, is_root)

    def classify(self, extra_roots: ArrayLike = ()) -> Marks:
        """`extra_roots` are indexes of blocks. Neither they nor what they reach count as lost."""
        marks = Marks(np.zeros(self._count, np.uint8), np.zeros(self._count, np.uint32))
        self._graph.classify(np.ascontiguousarray(extra_roots, np.uint32), *marks)
        return marks

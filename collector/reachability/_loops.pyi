from typing import final

import numpy as np
from numpy.typing import NDArray

_Words = NDArray[np.int64]
# The next chunk's address, and the size and first word of the chunk before it.
_Position = tuple[int, int, int]

REACHABLE: int
DIRECTLY_LOST: int
INDIRECTLY_LOST: int
SUPPRESSED: int
WALK_NEEDS_MORE: int
WALK_REACHED_END: int
WALK_REACHED_FENCE: int
CHUNK_ROW_WORDS: int
SMALLEST_CHUNK: int

@final
class Graph:
    """Which block points to which. graph.h describes the methods."""

    def __new__(cls, starts: _Words, sizes: _Words, finds_unaligned: bool, /) -> Graph: ...
    def add_memory(self, address: int, words: _Words, is_root_memory: bool, /) -> None: ...
    def add_roots(self, words: _Words, /) -> None: ...
    def classify(
        self,
        extra_roots: NDArray[np.uint32],
        kinds: NDArray[np.uint8],
        leaders: NDArray[np.uint32],
        /,
    ) -> None: ...

def walk_chunks(words: _Words, end: int, position: _Position, /) -> tuple[int, _Position, bytes]:
    """Returns the outcome, where to go on, and a row for each used chunk. See chunks.h."""

def mark_free_list(
    starts: _Words,
    sizes: _Words,
    first_words: _Words,
    is_cached: NDArray[np.bool_],
    link: int,
    link_offset: int,
    /,
) -> int:
    """Sets `is_cached` along a list of free chunks, and returns how many it set."""

"""How much of the heap a block takes in each allocator.

An allocator rounds each request up to one of its size classes, and no other block can use the
rest. So that rest counts as used, as it does in the allocator's own statistics.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from collector.engine.resident import SizeClasses


class Allocator(NamedTuple):
    name: str
    size_classes: Callable[[], SizeClasses]


def _four_in_each_doubling(first: int, last: int) -> Iterator[int]:
    size = first
    while size < last:
        size += 1 << size.bit_length() - 3
        yield size


@functools.cache
def _jemalloc() -> SizeClasses:
    return SizeClasses((8, *range(16, 129, 16), *_four_in_each_doubling(128, 1 << 40)))


@functools.cache
def _mimalloc() -> SizeClasses:
    """Beyond its last class it hands out whole slices, whose unused end is never touched."""
    return SizeClasses((8, *range(16, 129, 16), *_four_in_each_doubling(128, 128 << 10)))


@functools.cache
def _tcmalloc() -> SizeClasses:
    """It has eight sizes in each doubling, and cuts the blocks of one size from runs of pages. Two
    sizes become one class if their runs are equally long, and hold equally many blocks."""
    page, largest = 8 << 10, 256 << 10
    by_run: dict[tuple[int, int], int] = {}
    size = 8
    while size <= largest:
        least_blocks = min(max((64 << 10) // size, 2), 32) // 4
        run = page
        while run % size > run // 8 or run // size < least_blocks:
            run += page
        by_run[run, run // size] = size
        size += 8 if size < 16 else min(max(16, 1 << size.bit_length() - 4), page)
    return SizeClasses((*sorted(by_run.values()), *range(largest + page, 4 * largest, page)))


# A chunk has a word for its size, and is at least 32 bytes long.
GLIBC = Allocator("glibc", lambda: SizeClasses((24,), header=8))
_OTHERS = {"jemalloc": _jemalloc, "tcmalloc": _tcmalloc, "mimalloc": _mimalloc}
_LIBRARY = re.compile(rb"/lib(%b)[^/]*$" % "|".join(_OTHERS).encode())


def allocator_in(paths: Iterable[bytes]) -> Allocator | None:
    """The allocator that is among these mapped files, if there is one other than glibc's."""
    found = next(filter(None, map(_LIBRARY.search, paths)), None)
    return found and Allocator(name := found[1].decode(), _OTHERS[name])

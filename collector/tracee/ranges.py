"""Sets of addresses, held as sorted ranges. A process can have a million of them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

# Loaded on demand, so that a process can be stopped without waiting for NumPy first.
from collector.arrays import np

# Addresses and words are signed, because NumPy turns a mix of signed and unsigned into floats.
if TYPE_CHECKING:
    from numpy.typing import NDArray

    Words = NDArray[np.int64]
else:
    Words = Any
WORD_BYTES = 8


def as_words(numbers: Iterable[int] = ()) -> Words:
    return np.fromiter(numbers, np.int64)


class Ranges:
    """Ranges from a start up to, but not including, an end. Those that touch are merged."""

    def __init__(self, starts: Words, ends: Words) -> None:
        is_used = starts < ends
        order = np.argsort(starts[is_used], kind="stable")
        starts, reach = starts[is_used][order], np.maximum.accumulate(ends[is_used][order])
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reach[:-1]
        self.starts: Words = starts[is_first]
        self.ends: Words = np.concatenate((reach[:-1][is_first[1:]], reach[-1:]))

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]] = ()) -> "Ranges":
        table = np.array(list(pairs), np.int64).reshape(-1, 2)
        return cls(table[:, 0], table[:, 1])

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)

    def __len__(self) -> int:
        return len(self.starts)

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        bounds = np.sort(np.concatenate((self.starts, self.ends, other.starts, other.ends)))
        is_kept = self.contains(bounds[:-1]) & ~other.contains(bounds[:-1])
        return Ranges(bounds[:-1][is_kept], bounds[1:][is_kept])

    @property
    def total(self) -> int:
        """How many bytes the ranges cover."""
        return int((self.ends - self.starts).sum())

    def contains(self, addresses: Words) -> "NDArray[np.bool_]":
        """Whether each address lies in a range: whether more have begun by it than have ended."""
        begun = np.searchsorted(self.starts, addresses, "right")
        return np.greater(begun, np.searchsorted(self.ends, addresses, "right"))

"""Reads another process's memory, from the process itself or from a copy of its pages."""

import bisect
import contextlib
import errno
import os
from collections.abc import Callable, Iterator

import numpy as np

from collector.tracee import kernel
from collector.tracee.errors import TraceError
from collector.tracee.maps import PAGE_BYTES, Mapping, extent
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

# Small enough to stay in the processor's cache between being read and being examined.
PIECE_BYTES = 256 << 10

# Fills an array with the words at an address.
Source = Callable[[int, Words], None]


class ProcessMemory:
    """A process's memory as it is at the moment of each call."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def read_into(self, address: int, words: Words) -> None:
        """A page that cannot be read by any means, such as one past a file's end, gives zeros."""
        done = 0
        with contextlib.suppress(OSError):
            done = kernel.read_process_memory(self._pid, address, words)
        if done < words.nbytes:
            self.read_slowly_into(address + done, words[done // WORD_BYTES :])

    def read_slowly_into(self, address: int, words: Words) -> None:
        """Reads through /proc/PID/mem, which also gives the pages that the process has protected.

        Use it for pages that the process shares with its parent or child after a fork. The faster
        call pins each page, and the kernel makes a private copy of a shared page to pin it.
        """
        rest = words.data.cast("B")
        try:
            with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as file:
                while rest:
                    done = _read_or_zero_page(file.fileno(), address, rest)
                    address, rest = address + done, rest[done:]
        except (FileNotFoundError, ProcessLookupError) as error:
            raise TraceError("it ended while its memory was being read") from error

    def sources(self, pages: Ranges, mappings: list[Mapping]) -> list[tuple[Ranges, Source]]:
        """Divides pages between the two ways to read them. The mappings need their details."""
        from_fork = extent(mapping for mapping in mappings if mapping.has_pages_from_fork)
        return [(pages - from_fork, self.read_into), (pages & from_fork, self.read_slowly_into)]

    def read(self, address: int, size: int) -> bytes:
        """Returns fewer bytes than asked, or none, where the memory is not readable."""
        words = np.empty(-(-size // WORD_BYTES), np.int64)
        try:
            done = kernel.read_process_memory(self._pid, address, words)
        except OSError:
            return b""
        return words.tobytes()[: min(done, size)]

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self._pid}/mem", "wb", buffering=0) as file:
            if os.pwrite(file.fileno(), data, address) < len(data):
                raise OSError(errno.EIO, os.strerror(errno.EIO))


def _read_or_zero_page(descriptor: int, address: int, into: memoryview) -> int:
    try:
        if done := os.preadv(descriptor, [into], address):
            return done
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        size = min(len(into), PAGE_BYTES - address % PAGE_BYTES)
        into[:size] = bytes(size)
        return size
    raise ProcessLookupError  # the file is empty once the process has ended


class CopiedPages:
    """Pages that were copied into this process, one range after the other in `words`."""

    def __init__(self, pages: Ranges, words: Words) -> None:
        self.pages, self._words = pages, words
        sizes = pages.ends - pages.starts
        self._starts: list[int] = pages.starts.tolist()
        self._offsets: list[int] = (np.cumsum(sizes) - sizes).tolist()

    def view(self, address: int, count: int) -> Words:
        """The copy of `count` words, which must lie within one of the ranges."""
        index = bisect.bisect_right(self._starts, address) - 1
        first = (self._offsets[index] + address - self._starts[index]) // WORD_BYTES
        return self._words[first : first + count]

    def read_into(self, address: int, words: Words) -> None:
        words[:] = self.view(address, len(words))


class Memory:
    """The pages that a process had written at one moment. Every other address reads as zero.

    Each part is a set of pages and the source to read them from. Parts must not overlap.
    Addresses must be multiples of the word's size.
    """

    def __init__(self, *parts: tuple[Ranges, Source]) -> None:
        self.pages = Ranges.of(run for pages, _ in parts for run in pages)
        self._runs = sorted(
            ((start, end, source) for pages, source in parts for start, end in pages),
            key=lambda run: run[0],
        )
        self._ends = [end for _, end, _ in self._runs]

    def words(self, address: int, count: int) -> Words:
        words = np.zeros(count, np.int64)
        limit = address + count * WORD_BYTES
        for index in range(bisect.bisect_right(self._ends, address), len(self._runs)):
            start, end, source = self._runs[index]
            if start >= limit:
                break
            start, end = max(start, address), min(end, limit)
            source(start, words[(start - address) // WORD_BYTES : (end - address) // WORD_BYTES])
        return words

    def word(self, address: int) -> int:
        return int(self.words(address, 1)[0])

    def pieces(self, ranges: Ranges) -> Iterator[tuple[int, Words]]:
        """The written words that lie wholly within `ranges`, with their addresses, in order."""
        aligned = Ranges(ranges.starts + -ranges.starts % WORD_BYTES, ranges.ends & -WORD_BYTES)
        for start, end in aligned & self.pages:
            for address in range(start, end, PIECE_BYTES):
                yield address, self.words(address, min(PIECE_BYTES, end - address) // WORD_BYTES)

    def rows(self, addresses: Words, count: int) -> Iterator[tuple[Words, Words]]:
        """Reads `count` words at each of many sorted addresses, with few system calls.

        Yields some of the addresses at a time, and a table with a row of words for each.
        """
        first = 0
        while first < len(addresses):
            start = int(addresses[first])
            last = int(np.searchsorted(addresses, start + PIECE_BYTES))
            offsets = (addresses[first:last] - start) // WORD_BYTES
            words = self.words(start, int(offsets[-1]) + count)
            yield addresses[first:last], words[offsets[:, None] + np.arange(count)]
            first = last

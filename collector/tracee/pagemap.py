"""Finds the pages that a process has written, through /proc/PID/pagemap."""

import ctypes
import fcntl
import os
from collections.abc import Callable, Iterable

import numpy as np

from collector.tracee.maps import PAGE_BYTES, Mapping
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

# The bits of an entry in the file.
_PRESENT, _SWAPPED, _FILE_OR_SHARED, _GUARD = (np.uint64(1 << bit) for bit in (63, 62, 61, 58))
_ENTRIES_PER_READ = 1 << 17
# The PAGEMAP_SCAN ioctl, and its categories for a page that is present and one that is swapped.
_SEARCH, _PRESENT_OR_SWAPPED = 0xC0606610, 1 << 3 | 1 << 4


class _Search(ctypes.Structure):
    """The kernel's struct pm_scan_arg."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in (
            *("size", "flags", "start", "end", "walk_end", "vec", "vec_len", "max_pages"),
            *("category_inverted", "category_mask", "category_anyof_mask", "return_mask"),
        )
    ]


def _skip_unused(pagemap: int, start: int, end: int) -> int:
    """The first address from `start` at which a page may be in use, or `end`.

    A program can reserve terabytes and touch a few pages. Reading each page's entry would then
    take minutes, and only Linux 6.7 and later can skip them.
    """
    found = (ctypes.c_uint64 * 3)()  # a struct page_region, which begins with its address
    search = _Search(size=ctypes.sizeof(_Search), start=start, end=end, max_pages=1)
    search.vec, search.vec_len = ctypes.addressof(found), 1
    search.category_anyof_mask = search.return_mask = _PRESENT_OR_SWAPPED
    try:
        return int(found[0]) if fcntl.ioctl(pagemap, _SEARCH, search) else end
    except OSError:
        return start


def _edges(pagemap: int, mapping: Mapping, start: int, end: int) -> Words:
    """The addresses at which runs of written pages begin and end, in turn."""
    size, offset = (each // PAGE_BYTES * WORD_BYTES for each in (end - start, start))
    entries = np.frombuffer(os.pread(pagemap, size, offset), "u8")
    if entries.nbytes < size:
        raise ProcessLookupError
    unwanted = _GUARD if mapping.is_shared else _GUARD | _FILE_OR_SHARED
    is_written = np.zeros(len(entries) + 2, bool)
    is_written[1:-1] = (entries & (_PRESENT | _SWAPPED) != 0) & (entries & unwanted == 0)
    return np.flatnonzero(is_written[1:] != is_written[:-1]) * PAGE_BYTES + start


def written_pages(
    pid: int, mappings: Iterable[Mapping], checkpoint: Callable[[], None] = lambda: None
) -> Ranges:
    """The pages of these mappings, present or swapped, in which the process may have written.

    Only these are ever read. Reading any other page would make the kernel allocate it or fetch
    it from a file, at the process's expense. `checkpoint` is called often, and may raise.
    """
    edges = [np.empty(0, np.int64)]
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as file:
        for mapping in mappings:
            start = mapping.start
            while start < mapping.end:
                checkpoint()
                end = min(start + _ENTRIES_PER_READ * PAGE_BYTES, mapping.end)
                edges.append(_edges(file.fileno(), mapping, start, end))
                start = end if len(edges[-1]) else _skip_unused(file.fileno(), end, mapping.end)
    bounds = np.concatenate(edges)
    return Ranges(bounds[::2], bounds[1::2])

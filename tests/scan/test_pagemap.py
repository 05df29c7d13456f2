"""Finding the pages that a process has written."""

import ctypes
import mmap
import os
import re

import pytest

from collector.tracee.maps import PAGE_BYTES, Mapping
from collector.tracee.pagemap import written_pages

NO_RESERVE = 0x4000
CAN_SKIP = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 7)


@pytest.mark.skipif(not CAN_SKIP, reason="it needs Linux 6.7")
def test_a_few_pages_among_terabytes_are_found_in_few_steps():
    size, steps = 8 << 40, []
    offsets = [PAGE_BYTES, 3 << 30, (5 << 40) + 7 * PAGE_BYTES, size - PAGE_BYTES]
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | NO_RESERVE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in offsets:
            memory[offset] = 1
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        mapping = Mapping(start, start + size, "rw-p", 0, 0, "")
        pages = written_pages(os.getpid(), [mapping], lambda: steps.append(1))
    assert list(pages) == [(start + offset, start + offset + PAGE_BYTES) for offset in offsets]
    assert len(steps) <= 2 * len(offsets)

"""What /proc says about a process's mappings."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from collector.tracee.ranges import Ranges

PAGE_BYTES = os.sysconf("SC_PAGESIZE")

# Each starts with a newline, which a search finds much faster than the start of a line.
_HEADING = re.compile(rb"\n([0-9a-f]+)-([0-9a-f]+) (\S{4}) ([0-9a-f]+) \S+ (\d+) *([^\n]*)")
_SIZE = re.compile(rb"\n(Rss|Anonymous|Swap|Shared_\w+|Private_Hugetlb): *(\d+)")
_FLAGS = re.compile(rb"\nVmFlags:(.*)")
# Reading a device's memory can have side effects.
_DEVICE_FLAGS = frozenset(("io", "pf"))
_END_OF_USER_SPACE = 1 << 63


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str  # such as "rw-p"
    offset: int
    inode: int
    path: str  # a file's path, a name such as "[heap]", or empty
    # The remaining fields are filled in only by `read_detailed_mappings`.
    flags: frozenset[str] = frozenset()  # the kernel's VmFlags, such as "dc" for MADV_DONTFORK
    resident_bytes: int = 0
    written_bytes: int = 0  # resident or swapped, without a private mapping's unchanged file pages
    has_pages_from_fork: bool = False  # private ones that another process has mapped too

    @property
    def is_shared(self) -> bool:
        return self.permissions[3] == "s"

    @property
    def is_writable(self) -> bool:
        return self.permissions[1] == "w"

    @property
    def is_executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def file_name(self) -> str:
        """The last part of the path, without the mark that the kernel adds to a deleted file."""
        return self.path.removesuffix(" (deleted)").rpartition("/")[2]

    @property
    def may_hold_pointers(self) -> bool:
        """A private mapping counts whatever its protection is, since that can be changed."""
        return not self.flags & _DEVICE_FLAGS and (self.is_writable or not self.is_shared)


def extent(mappings: Iterable[Mapping]) -> Ranges:
    return Ranges.of((mapping.start, mapping.end) for mapping in mappings)


def _parse(text: bytes) -> list[Mapping]:
    mappings = []
    pieces = iter(_HEADING.split(b"\n" + text.rstrip(b"\n"))[1:])
    for start, end, permissions, offset, inode, path, details in zip(*[pieces] * 7, strict=True):
        mapping = Mapping(
            int(start, 16),
            int(end, 16),
            permissions.decode(),
            int(offset, 16),
            int(inode),
            os.fsdecode(path),
        )
        if mapping.end < _END_OF_USER_SPACE:
            mappings.append(_with_details(mapping, details) if details else mapping)
    return mappings


def _with_details(mapping: Mapping, details: bytes) -> Mapping:
    sizes = {name: int(kibibytes) << 10 for name, kibibytes in _SIZE.findall(details)}
    huge = sizes.get(b"Shared_Hugetlb", 0) + sizes.get(b"Private_Hugetlb", 0)
    written = sizes[b"Rss" if mapping.is_shared else b"Anonymous"] + sizes[b"Swap"] + huge
    in_common = sum(size for name, size in sizes.items() if name.startswith(b"Shared_"))
    return mapping._replace(
        flags=frozenset(b" ".join(_FLAGS.findall(details)).decode().split()),
        resident_bytes=sizes[b"Rss"],
        written_bytes=written,
        has_pages_from_fork=bool(in_common) and not mapping.is_shared,
    )


def read_mappings(pid: int) -> list[Mapping]:
    return _parse(Path(f"/proc/{pid}/maps").read_bytes())


def read_detailed_mappings(pid: int) -> list[Mapping]:
    """Slower than `read_mappings`, because the kernel visits every page to count them."""
    return _parse(Path(f"/proc/{pid}/smaps").read_bytes())

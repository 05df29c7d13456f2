"""The messages between the daemon and the processes that fetch and read debug files for it."""

from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

# How often to search again for a module's debug file, which may be installed while a process runs.
LOOK_AGAIN_SECONDS = 5
# The exit status of a download whose server does not have the file.
NOT_ON_SERVER = 3


class Quality(IntEnum):
    """How much the best file found for a module can tell."""

    NONE = 0
    FUNCTIONS = 1  # it has a symbol table
    SOME_LINES = 2  # it has DWARF, but a file with more of that is missing
    LINES = 3


class Request(NamedTuple):
    """Asks for the symbols at some offsets in one module.

    The reply has three parts: a Quality; for each offset, a list of (function, file, line), with
    inlined calls first; and the build id of a debug file that would tell more, or None.
    """

    path: bytes
    build_id: str | None
    file_size: int
    file_mtime_ns: int
    # 0 for a module that the loader mapped. For one that the program reported through ITT, the
    # length of the reported range; the offsets then count from that range's start.
    span: int
    # Anyone can copy another file's build id, so each user's answers are kept apart.
    user: int | None
    first_offset: int  # the link-time address of the module's first loaded byte
    pid: int  # a thread of the target, through whose folder in /proc its files can be reached
    debug_folders: list[str]
    caches: list[str]  # folders of downloaded debug files
    arrivals: int  # how many files have come to those, so that a new one is looked for at once
    offsets: list[int]


def cached_path(cache: Path, build_id: str) -> Path:
    """Where a downloaded debug file is kept. elfutils lays its cache out in the same way."""
    return cache / build_id / "debuginfo"

"""The messages between the daemon and the symbol worker."""

from enum import IntEnum
from typing import NamedTuple

# How often to search again for a module's debug file, which may be installed while a process runs.
LOOK_AGAIN_SECONDS = 5


class Quality(IntEnum):
    """How much the best file found for a module can tell."""

    NONE = 0
    FUNCTIONS = 1  # it has a symbol table
    LINES = 2  # it has DWARF


class Request(NamedTuple):
    """Asks for the symbols at some offsets in one module.

    The reply is a Quality and, for each offset, a list of (function, file, line), with inlined
    calls first.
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
    offsets: list[int]

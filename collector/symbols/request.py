"""What the daemon and the symbol worker say to each other."""

from enum import IntEnum
from typing import NamedTuple


class Quality(IntEnum):
    NONE = 0
    FUNCTIONS = 1
    LINES = 2
    UNREADABLE = 3  # it crashed or stalled the worker, and is not tried again


class Request(NamedTuple):
    """The reply is a Quality and, for each offset, a list of (function, file, line)."""

    path: bytes
    build_id: str | None
    file_size: int
    file_mtime_ns: int
    # 0 for the loader's modules. Otherwise the length of the range that an ITT host reported, from
    # whose start the offsets count.
    span: int
    # Anyone can give a file another's build id, so each user's answers are kept apart.
    user: int | None
    first_offset: int
    pid: int
    debug_folders: list[str]
    offsets: list[int]

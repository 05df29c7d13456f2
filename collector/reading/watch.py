"""Waits with inotify for files to appear in a folder, so that an idle daemon need not poll.

It calls libc directly. The libraries for this (asyncinotify, inotify_simple) run ldconfig to find
libc, which adds 11 ms to the start of every `run` and `check`.
"""

import asyncio
import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

_IN_MOVED_TO = 0x80


@contextlib.contextmanager
def renames_into(folder: Path) -> Iterator[asyncio.Event | None]:
    """Yields an event that is set whenever a file is renamed into the folder.

    It yields None if the kernel refuses the watch, and the caller must then poll.
    """
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    with contextlib.ExitStack() as stack:
        if descriptor >= 0:
            stack.callback(os.close, descriptor)
        if descriptor < 0 or libc.inotify_add_watch(descriptor, bytes(folder), _IN_MOVED_TO) < 0:
            yield None
            return
        loop, renamed = asyncio.get_running_loop(), asyncio.Event()

        def on_readable() -> None:
            with contextlib.suppress(BlockingIOError):
                os.read(descriptor, 1 << 16)
            renamed.set()

        loop.add_reader(descriptor, on_readable)
        stack.callback(loop.remove_reader, descriptor)
        yield renamed

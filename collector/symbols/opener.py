"""Opens binaries for the symbol worker.

Other users' binaries may be readable only with the daemon's privileges, which the worker gives up.
So it first forks a small helper that keeps them, opens files on request, and parses nothing.
"""

import contextlib
import os
import socket
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NoReturn

Opener = Callable[[Path], BinaryIO]
_ELF_MAGIC = b"\x7fELF"
_LONGEST_PATH = 4096


def open_binary(path: Path) -> BinaryIO:
    """Opens a regular ELF file, and raises OSError for anything else.

    A target chooses the path. It could name a device, which must not be opened, or a secret.
    """
    pin = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(pin).st_mode):
            raise OSError("not a regular file")
        # Without O_NONBLOCK, the file's owner could make us wait by holding a lease on it.
        descriptor = os.open(f"/proc/self/fd/{pin}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(pin)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(descriptor, "rb"))
        # Check the size first. Files in /proc have size 0, and reading one can consume its data.
        if not os.fstat(descriptor).st_size or os.pread(descriptor, 4, 0) != _ELF_MAGIC:
            raise OSError("not an ELF file")
        stack.pop_all()
    return file


def _answer(worker: socket.socket) -> NoReturn:
    try:
        # The daemon sees the worker's death as the closing of its pipes, so do not keep them open.
        os.closerange(0, 2)
        while path := worker.recv(_LONGEST_PATH + 1):
            try:
                with open_binary(Path(os.fsdecode(path))) as file:
                    socket.send_fds(worker, [b"+"], [file.fileno()])
            except (OSError, ValueError):
                worker.send(b"-")
    finally:
        os._exit(0)


def fork_opener() -> Opener:
    """Forks the helper, which keeps our present privileges and ends when we do."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        ours.close()
        _answer(theirs)
    theirs.close()

    def ask(path: Path) -> BinaryIO:
        try:
            ours.send(bytes(path)[: _LONGEST_PATH + 1])
            reply, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
        except ConnectionError:
            reply = b""
        if not reply:
            raise SystemExit("the opener has gone")  # the daemon starts both afresh
        if not descriptors:
            raise OSError("it cannot be opened")
        return open(descriptors[0], "rb")

    return ask

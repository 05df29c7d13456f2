"""Writes a command's output to files and to the standard streams.

A file is written whole or not at all: the data goes to a hidden draft in the same folder, which
is then renamed over the file.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from collector.base.errors import UserError, reason

# A draft's name has this many characters of the file's, which keeps it within 255 bytes.
_DRAFT_NAME = 60
_ACCESS_LIST = "system.posix_acl_access"


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, like /dev/stdout, which must not be replaced."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:_DRAFT_NAME]}.{os.getpid()}.tmp")


def _cannot_write(name: str, error: OSError) -> UserError:
    return UserError(f"cannot write {name}: {reason(error)}")


def check_writable(name: str) -> None:
    """Raises UserError if the file cannot be written. Call it before any long work."""
    path = Path(name)
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not _is_stream(path):
            draft = _draft_of(path.resolve())
            draft.touch(exist_ok=False)
            draft.unlink()
    except OSError as error:
        raise _cannot_write(name, error) from error


def remove_drafts(folder: Path, pattern: str) -> None:
    """Removes the drafts that a killed writer left behind for files that match `pattern`."""
    for draft in folder.glob(f".{pattern[:_DRAFT_NAME]}.*.tmp"):
        with contextlib.suppress(OSError):
            draft.unlink()


def _is_planted(path: Path, old: os.stat_result) -> bool:
    """Whether a stranger may have put this file in a shared folder such as /tmp to get our data."""
    folder = path.parent.stat()
    return bool(folder.st_mode & stat.S_ISVTX) and old.st_uid not in (os.geteuid(), folder.st_uid)


def _copy_permissions(path: Path, old: os.stat_result, draft: int) -> None:
    """Gives the draft the owner, group, access list and mode of the file that it will replace."""
    for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(draft, user, group)
    # File systems such as FAT refuse all of this.
    with contextlib.suppress(OSError):
        os.removexattr(draft, _ACCESS_LIST)  # one that the draft inherited from its folder
    mode = old.st_mode & 0o777
    if os.fstat(draft).st_gid != old.st_gid:
        mode &= ~0o070 | (mode & 0o007) << 3  # a different group gets no more than everyone does
    else:
        with contextlib.suppress(OSError):
            os.setxattr(draft, _ACCESS_LIST, os.getxattr(path, _ACCESS_LIST))
    with contextlib.suppress(OSError):
        os.fchmod(draft, mode)


def _create_draft(draft: Path, path: Path, mode: int | None) -> int:
    """Returns the draft's descriptor. At no moment can more users open it than may read `path`."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    if mode is not None or not path.exists():
        return os.open(draft, flags, 0o666 if mode is None else mode)
    if _is_planted(path, old := path.stat()):
        return os.open(draft, flags, old.st_mode & 0o666)
    descriptor = os.open(draft, flags, 0o600)
    _copy_permissions(path, old, descriptor)
    return descriptor


def write_file(
    name: str, chunks: Iterable[bytes], *, mode: int | None = None, durable: bool = False
) -> None:
    """Creates or replaces a file.

    Unless `mode` is given, a file that exists keeps its permissions. A `durable` file is flushed
    to disk before the rename, so that it is whole after a power cut too.
    """
    try:
        if _is_stream(Path(name)):
            with Path(name).open("ab") as stream:
                stream.writelines(chunks)
            return
        path = Path(name).resolve()
        draft = _draft_of(path)
        try:
            with open(_create_draft(draft, path, mode), "wb") as file:
                file.writelines(chunks)
                if durable:
                    file.flush()
                    os.fsync(file)
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise _cannot_write(name, error) from error


def write_stdout(chunks: Iterable[bytes]) -> None:
    try:
        with open(1, "wb", closefd=False) as stdout:
            stdout.writelines(chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _cannot_write("the report", error) from error


def write_stderr(text: str) -> None:
    """Ignores errors, because a closed or broken stderr must not change an exit status."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)

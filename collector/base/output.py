"""Writes files whole or not at all."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from collector.base.errors import UserError, reason

_DRAFT_NAME = 60


def _is_stream(path: Path) -> bool:
    """A pipe or a device, /dev/stdout for one, is written to and never replaced."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:_DRAFT_NAME]}.{os.getpid()}.tmp")


def _cannot_write(name: str, error: OSError) -> UserError:
    return UserError(f"cannot write {name}: {reason(error)}")


def check_writable(name: str) -> None:
    """So that a bad path is reported before the work, not after it."""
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
    """Removes what a killed writer left of the files that match."""
    for draft in folder.glob(f".{pattern[:_DRAFT_NAME]}.*.tmp"):
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(
    name: str, chunks: Iterable[bytes], *, mode: int = 0o666, durable: bool = False
) -> None:
    """A `durable` file is whole after a power cut too."""
    try:
        if _is_stream(Path(name)):
            with Path(name).open("ab") as stream:
                stream.writelines(chunks)
            return
        path = Path(name).resolve()
        draft = _draft_of(path)
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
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
    """A closed or broken stderr must not change an exit status."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)

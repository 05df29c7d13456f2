"""Finds the best file for a module's symbols, among those that are provably the module's."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from collector.symbols.placement import place_of_range
from collector.symbols.request import Quality, Request
from collector.symbols.table import SymbolTable

SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"


class SymbolFile(NamedTuple):
    quality: Quality
    table: SymbolTable | None


NO_FILE = SymbolFile(Quality.NONE, None)


@contextlib.contextmanager
def _pinned(path: Path) -> Iterator[Path]:
    """A name that stays this regular file's. The path is a target's, and may be a device."""
    descriptor = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("not a regular file")
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _is_unchanged(path: Path, request: Request) -> bool:
    status = path.stat()
    return (status.st_size, status.st_mtime_ns) == (request.file_size, request.file_mtime_ns)


def _better_file(path: Path, request: Request, best: SymbolFile) -> SymbolFile | None:
    with contextlib.suppress(OSError, ValueError, SymbolicError, ELFError), _pinned(path) as pinned:
        if not request.build_id and not _is_unchanged(pinned, request):
            return None
        archive = Archive.open(str(pinned))
        for contents in archive.iter_objects():
            quality = Quality.LINES if "debug" in contents.features else Quality.FUNCTIONS
            if contents.code_id == request.build_id and quality > best.quality:
                return SymbolFile(quality, SymbolTable(pinned, contents))
    return None


def _debug_link(path: Path) -> str | None:
    with (
        contextlib.suppress(OSError, ValueError, ELFError),
        _pinned(path) as pinned,
        pinned.open("rb") as file,
    ):
        if section := ELFFile(file).get_section_by_name(".gnu_debuglink"):
            return os.fsdecode(section.data().partition(b"\0")[0])
    return None


def _candidates(request: Request) -> Iterator[Path]:
    path = Path(os.fsdecode(request.path))
    process = Path(f"/proc/{request.pid}")
    folders = [Path(folder) for folder in (*request.debug_folders, SYSTEM_DEBUG_FOLDER)]
    # The last two reach a file in a container, and a program that was deleted or replaced.
    yield from (path, process / "root" / str(path).lstrip("/"), process / "exe")
    if not request.build_id:
        return
    by_build_id = Path(".build-id", request.build_id[:2], f"{request.build_id[2:]}.debug")
    for folder in (*folders, process / "root" / SYSTEM_DEBUG_FOLDER.lstrip("/")):
        yield folder / by_build_id
    path = Path(os.path.realpath(path)) if b"\0" not in request.path else Path()
    for name in filter(None, (f"{path.name}.debug", _debug_link(path))):
        yield from (path.parent / name, path.parent / ".debug" / name)
        for folder in folders:
            yield from (folder / name, folder / str(path.parent).lstrip("/") / name)


def placed(request: Request) -> Request:
    """For a range that an ITT host reported: the same request, as the loader would have put it."""
    for path in _candidates(request):
        with (
            contextlib.suppress(OSError, ValueError, ELFError, StopIteration),
            _pinned(path) as pinned,
            pinned.open("rb") as file,
        ):
            if _is_unchanged(pinned, request):
                place = place_of_range(ELFFile(file), request.span)
                offsets = [place.start + offset for offset in request.offsets]
                return request._replace(
                    build_id=place.build_id,
                    first_offset=place.first_offset,
                    offsets=offsets,
                    span=0,
                )
    return request._replace(file_size=-1)


def best_file(request: Request, best: SymbolFile) -> SymbolFile:
    """`best` is what an earlier search found."""
    candidates = _candidates(request)
    while best.quality < Quality.LINES and (path := next(candidates, None)):
        best = _better_file(path, request, best) or best
    return best

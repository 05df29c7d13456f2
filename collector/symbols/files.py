"""Finds the file with the best symbols for a module: the module itself, or a separate debug file.

A file is used only if it has the module's build id or, where there is none, the module's size and
modification time. Otherwise a binary that was upgraded on disk would give wrong names.
"""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from symbolic._lowlevel import ffi
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from collector.base.elf import Elf
from collector.symbols.opener import Opener
from collector.symbols.placement import place_of_range
from collector.symbols.request import Quality, Request
from collector.symbols.table import SymbolTable

SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"


class SymbolFile(NamedTuple):
    quality: Quality
    table: SymbolTable | None


NO_FILE = SymbolFile(Quality.NONE, None)


def _is_unchanged(file: BinaryIO, request: Request) -> bool:
    status = os.fstat(file.fileno())
    return (status.st_size, status.st_mtime_ns) == (request.file_size, request.file_mtime_ns)


def _better_file(file: BinaryIO, request: Request, best: SymbolFile) -> SymbolFile | None:
    """The parsed file, if it belongs to the module and tells more than `best`."""
    if not request.build_id and not _is_unchanged(file, request):
        return None
    # symbolic gets a mapping and not a path, since the worker may have no right to open the path.
    # It does not copy the bytes, so `image` must outlive the archive.
    image = ffi.from_buffer("uint8_t[]", mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    for contents in Archive.from_bytes(image).iter_objects():
        quality = Quality.LINES if "debug" in contents.features else Quality.FUNCTIONS
        if contents.code_id == request.build_id and quality > best.quality:
            return SymbolFile(quality, SymbolTable(file, contents))
    return None


def _real_path_and_debug_link(path: Path, open_binary: Opener) -> tuple[Path, str | None]:
    with contextlib.suppress(OSError, ValueError, ELFError), open_binary(path) as file:
        path = Path(f"/proc/self/fd/{file.fileno()}").readlink()
        if section := Elf(file).get_section_by_name(".gnu_debuglink"):
            return path, os.fsdecode(section.data().partition(b"\0")[0])
    return Path(os.path.realpath(path)) if "\0" not in str(path) else Path(), None


def _candidates(request: Request, open_binary: Opener) -> Iterator[Path]:
    path = Path(os.fsdecode(request.path))
    process = Path(f"/proc/{request.pid}")
    folders = [Path(folder) for folder in (*request.debug_folders, SYSTEM_DEBUG_FOLDER)]
    # The process's root reaches a file in a container, and its exe one that was deleted.
    yield from (path, process / "root" / str(path).lstrip("/"), process / "exe")
    if not request.build_id:
        return
    by_build_id = Path(".build-id", request.build_id[:2], f"{request.build_id[2:]}.debug")
    for folder in (*folders, process / "root" / SYSTEM_DEBUG_FOLDER.lstrip("/")):
        yield folder / by_build_id
    path, debug_link = _real_path_and_debug_link(path, open_binary)
    for name in filter(None, (f"{path.name}.debug", debug_link)):
        yield from (path.parent / name, path.parent / ".debug" / name)
        for folder in folders:
            yield from (folder / name, folder / str(path.parent).lstrip("/") / name)


def placed(request: Request, open_binary: Opener) -> Request:
    """Turns a request about a range that was reported through ITT into an ordinary one.

    If the range's file cannot be found, the result matches no file.
    """
    for path in _candidates(request, open_binary):
        with (
            contextlib.suppress(OSError, ValueError, ELFError, StopIteration),
            open_binary(path) as file,
        ):
            if _is_unchanged(file, request):
                place = place_of_range(Elf(file), request.span)
                offsets = [place.start + offset for offset in request.offsets]
                return request._replace(
                    build_id=place.build_id,
                    first_offset=place.first_offset,
                    offsets=offsets,
                    span=0,
                )
    return request._replace(file_size=-1)


def best_file(request: Request, best: SymbolFile, open_binary: Opener) -> SymbolFile:
    """Searches for a file that tells more than `best`, which an earlier search found."""
    candidates = _candidates(request, open_binary)
    while best.quality < Quality.LINES and (path := next(candidates, None)):
        with (
            contextlib.suppress(OSError, ValueError, SymbolicError, ELFError),
            open_binary(path) as file,
        ):
            best = _better_file(file, request, best) or best
    return best

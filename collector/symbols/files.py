"""Finds the file with the best symbols for a module: the module itself, or a separate debug file.

A file is used only if it has the module's build id or, where there is none, the module's size and
modification time. Otherwise a binary that was upgraded on disk would give wrong names.
"""

import contextlib
import mmap
import os
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from symbolic._lowlevel import ffi
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from collector.base.elf import Elf
from collector.symbols.opener import Opener
from collector.symbols.placement import place_of_range
from collector.symbols.places import Places
from collector.symbols.request import Request
from collector.symbols.table import SymbolTable, read_table


def _is_unchanged(file: BinaryIO, request: Request) -> bool:
    status = os.fstat(file.fileno())
    return (status.st_size, status.st_mtime_ns) == (request.file_size, request.file_mtime_ns)


def _better_table(
    file: BinaryIO, request: Request, best: SymbolTable | None, places: Places
) -> SymbolTable | None:
    """The parsed file, if it belongs to the module and tells more than `best`."""
    if not request.build_id and not _is_unchanged(file, request):
        return None
    # symbolic gets a mapping and not a path, since the worker may have no right to open the path.
    # It does not copy the bytes, so `image` must outlive the archive.
    image = ffi.from_buffer("uint8_t[]", mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    for contents in Archive.from_bytes(image).iter_objects():
        if contents.code_id == request.build_id and (not best or "debug" in contents.features):
            return read_table(file, contents, places)
    return None


def placed(request: Request, open_binary: Opener) -> Request:
    """Turns a request about a range that was reported through ITT into an ordinary one.

    If the range's file cannot be found, the result matches no file.
    """
    for path in Places(request, open_binary).module_and_debug_files():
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


def best_table(
    request: Request, best: SymbolTable | None, open_binary: Opener
) -> SymbolTable | None:
    """Searches for files that tell more than `best`, which an earlier search found."""
    places = Places(request, open_binary)
    candidates = places.module_and_debug_files()
    while not (best and best.has_dwarf) and (path := next(candidates, None)):
        with (
            contextlib.suppress(OSError, ValueError, SymbolicError, ELFError),
            open_binary(path) as file,
        ):
            best = _better_table(file, request, best, places) or best
    if best:
        best.search(places)
    return best

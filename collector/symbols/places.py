"""The folders and paths in which the worker looks for one module's files."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.symbols.opener import Opener
from collector.symbols.request import Request, cached_path

SYSTEM_DEBUG_FOLDER = Path("/usr/lib/debug")


def real_path(file: BinaryIO) -> Path:
    """An open file's path without symbolic links, whose folders the worker may not enter."""
    return Path(f"/proc/self/fd/{file.fileno()}").readlink()


def _below(folder: Path, path: Path) -> Path:
    return folder / str(path).lstrip("/")


class Places:
    def __init__(self, request: Request, opener: Opener) -> None:
        self._request, self.open = request, opener
        self._process = Path(f"/proc/{request.pid}")
        self.module = Path(os.fsdecode(request.path))
        self.debug_folders = [*map(Path, request.debug_folders), SYSTEM_DEBUG_FOLDER]

    @functools.cached_property
    def _real_module_and_debug_link(self) -> tuple[Path, str | None]:
        path = self.module
        with contextlib.suppress(OSError, ValueError, ELFError), self.open(path) as file:
            path = real_path(file)
            if section := Elf(file).get_section_by_name(".gnu_debuglink"):
                return path, os.fsdecode(section.data().partition(b"\0")[0])
        return Path(os.path.realpath(path)) if "\0" not in str(path) else Path(), None

    @property
    def real_module(self) -> Path:
        return self._real_module_and_debug_link[0]

    def in_both_roots(self, paths: Iterable[Path]) -> Iterator[Path]:
        """Each path once, and then as the process sees it, which may be in a container."""
        yield from (distinct := dict.fromkeys(paths))
        yield from (_below(self._process / "root", path) for path in distinct if path.is_absolute())

    def by_build_id(self, build_id: str) -> Iterator[Path]:
        name = Path(".build-id", build_id[:2], f"{build_id[2:]}.debug")
        yield from (folder / name for folder in self.debug_folders)
        yield _below(self._process / "root", SYSTEM_DEBUG_FOLDER) / name
        yield from (cached_path(Path(cache), build_id) for cache in self._request.caches)

    def folders_for_links(self) -> Iterator[Path]:
        """Where a file that is named after the module may be."""
        parent = self.real_module.parent
        yield from (parent, parent / ".debug")
        for folder in self.debug_folders:
            yield from (folder, _below(folder, parent))

    def module_and_debug_files(self) -> Iterator[Path]:
        yield from self.in_both_roots([self.module])
        yield self._process / "exe"  # which reaches a program that was deleted
        if not self._request.build_id:
            return
        yield from self.by_build_id(self._request.build_id)
        path, debug_link = self._real_module_and_debug_link
        for name in filter(None, (f"{path.name}.debug", debug_link)):
            yield from (folder / name for folder in self.folders_for_links())

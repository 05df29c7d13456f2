"""Finds the other files over which a module's DWARF is spread: .dwo, .dwp, and that of dwz."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.symbols.dwarf.cursor import DAMAGE, Cursor
from collector.symbols.dwarf.sections import DebugSections
from collector.symbols.places import Places

_UNREADABLE = (OSError, ELFError, *DAMAGE)


class SharedLink(NamedTuple):
    """How a file refers to the one to which dwz has moved part of its DWARF."""

    path: Path
    id: str  # that file's build id, or in DWARF 5 its checksum, in hex


def shared_link(elf: Elf) -> SharedLink | None:
    """In a shared file of DWARF 5, the link has that file's own checksum."""
    with contextlib.suppress(*_UNREADABLE):
        if section := elf.get_section_by_name(".gnu_debugaltlink"):
            path, _, build_id = section.data().partition(b"\0")
            return SharedLink(Path(os.fsdecode(path)), build_id.hex())
        if section := elf.get_section_by_name(".debug_sup"):
            cursor = Cursor(section.data(), 3)  # past the version and a flag
            return SharedLink(Path(os.fsdecode(cursor.text())), cursor.take(cursor.leb()).hex())
    return None


class Companions:
    """Searches on behalf of one request. `debug_path` is where the module's DWARF was found."""

    def __init__(self, places: Places, debug_path: Path) -> None:
        self._places, self._debug_path = places, debug_path

    @functools.cached_property
    def _owners(self) -> list[Path]:
        """The paths of the module and its debug file, beside which a companion may lie."""
        paths = self._places.module, self._places.real_module, self._debug_path
        return list(dict.fromkeys(paths))

    def _near(self, path: Path) -> list[Path]:
        """The path itself, and where its file may be after it was moved with the program."""
        folders = [*(owner.parent for owner in self._owners), *self._places.debug_folders]
        return [path, *(folder / name for name in (path, path.name) for folder in folders)]

    def _split_files_among(self, paths: Iterable[Path]) -> Iterator[DebugSections]:
        for path in self._places.in_both_roots(paths):
            with contextlib.suppress(*_UNREADABLE):
                with self._places.open(path) as file:
                    sections = DebugSections(file, ".dwo")
                yield sections

    @functools.cached_property
    def _packages(self) -> list[DebugSections]:
        names = [name for own in self._owners for name in (own.name, own.stem)]
        folders = [*(owner.parent for owner in self._owners), *self._places.debug_folders]
        folders += self._places.folders_for_links()
        paths = (folder / f"{name}.dwp" for name in names for folder in folders)
        return list(self._split_files_among(paths))

    def split_files(self, folder: bytes, name: bytes) -> Iterator[DebugSections]:
        """The files that may hold the split unit that was written to this folder and name."""
        yield from (package for package in self._packages if not package.is_overwritten)
        given = Path(os.fsdecode(name))
        yield from self._split_files_among([os.fsdecode(folder) / given, *self._near(given)[1:]])

    def shared_file(self, link: SharedLink) -> DebugSections | None:
        paths = [*self._near(link.path), *self._places.by_build_id(link.id)]
        paths += (folder / ".dwz" / link.path.name for folder in self._places.debug_folders)
        # A package of debug files may have been unpacked into a --debug-dir.
        if ".dwz" in (parts := link.path.parts):
            below = Path(*parts[parts.index(".dwz") :])
            paths += (folder / below for folder in self._places.debug_folders)
        for path in self._places.in_both_roots(paths):
            with contextlib.suppress(*_UNREADABLE), self._places.open(path) as file:
                elf = Elf(file)
                own = shared_link(elf)
                if link.id == (own.id if own and not own.path.name else elf.build_id()):
                    return DebugSections(file)
        return None

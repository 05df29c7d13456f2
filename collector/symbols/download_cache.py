"""The folder in which downloaded debug files are kept, and the bound on its size."""

import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from collector.storage.state_folder import home_folder
from collector.symbols.request import cached_path

MOST_BYTES = 4 << 30
_UNUSED_SECONDS = 30 * 86400
# Notes of what a server lacks, and the parts of files that a killed daemon has left.
_SCRAPS, _SCRAP_SECONDS = "scraps", 86400


def _folders(variables: Mapping[str, str]) -> list[Path]:
    """Our own folder, and then that of elfutils, which gdb fills and we only read."""
    base = Path(variables.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path(home_folder(), ".cache")
    if chosen := variables.get("DEBUGINFOD_CACHE_PATH"):
        return [Path(chosen, "itt-collector").absolute(), Path(chosen).absolute()]
    return [base / "itt-collector/debuginfod", base / "debuginfod_client"]


class DownloadCache:
    """Several threads and commands may use it at once. Its methods raise OSError."""

    def __init__(self, variables: Mapping[str, str], most_bytes: int = MOST_BYTES) -> None:
        self.folders, self._most_bytes = _folders(variables), most_bytes
        self._scraps = self.folders[0] / _SCRAPS

    def _miss_path(self, server: str, build_id: str) -> Path:
        return self._scraps / hashlib.sha256(os.fsencode(f"{server} {build_id}")).hexdigest()

    def is_known_miss(self, server: str, build_id: str, seconds: float) -> bool:
        """Whether the server has said, within that time, that it lacks the file."""
        with contextlib.suppress(OSError):
            return 0 <= time.time() - self._miss_path(server, build_id).stat().st_mtime < seconds
        return False

    def note_miss(self, server: str, build_id: str) -> None:
        self._miss_path(server, build_id).touch()
        self._remove_scraps()

    @contextlib.contextmanager
    def new_file(self) -> Iterator[BinaryIO]:
        """A file to download into. It is removed afterwards, unless it was given to `keep`."""
        self.folders[0].mkdir(0o700, parents=True, exist_ok=True)
        self._scraps.mkdir(exist_ok=True)
        path = self._scraps / f"{secrets.token_hex(8)}.part"
        try:
            with path.open("x+b") as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def keep(self, file: BinaryIO, build_id: str) -> None:
        os.fsync(file.fileno())
        self._make_room(os.fstat(file.fileno()).st_size)
        path = cached_path(self.folders[0], build_id)
        path.parent.mkdir(exist_ok=True)
        os.replace(file.name, path)

    def _remove_scraps(self) -> None:
        for path in self._scraps.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _SCRAP_SECONDS:
                    path.unlink()

    def _make_room(self, needed: int) -> None:
        """Removes the files that have gone unused for longest."""
        self._remove_scraps()
        files = []
        for path in self.folders[0].glob(str(cached_path(Path(), "*"))):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
        for used_at, size, path in sorted(files, reverse=True):
            needed += size
            if needed > self._most_bytes or time.time() - used_at > _UNUSED_SECONDS:
                with contextlib.suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

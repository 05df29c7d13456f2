"""A running process, as /proc shows it. Nothing here stops or changes the process."""

import contextlib
import functools
import os
import re
import struct

from collector.base.errors import UserError
from collector.base.text import decode
from collector.base.threads import live_folder
from collector.commands.doctor import moved_environment

_DELETED = " (deleted)"
_SEGMENT = re.compile(r".*/(?P<space>[\w.-]+)\.(?P<id>[0-9]+-[0-9a-f]+)\.(?:seg|new)")
_AT_SECURE = 23  # the entry of the auxiliary vector that marks a privileged program


class ProcessInfo:
    """One process. Its properties raise OSError if we may not read them, or if it has ended."""

    def __init__(self, pid: int) -> None:
        try:
            lines = decode((live_folder(pid) / "status").read_bytes()).split("\n")
        except OSError as error:
            raise UserError(
                f"no process has the PID {pid}; for one that ends quickly, "
                "`itt-collector run -- CMD` says why it has no events"
            ) from error
        self.status = {k: v.strip() for k, _, v in (line.partition(":") for line in lines)}
        self.pid = int(self.status["Tgid"])  # `pid` may be a thread's
        self.name = self.status["Name"]
        self.folder = live_folder(self.pid)
        self.users = [int(user) for user in self.status["Uid"].split()]  # real, effective, ...
        self.groups = [int(group) for group in self.status["Gid"].split()]

    @functools.cached_property
    def _environment_block(self) -> bytes:
        return (self.folder / "environ").read_bytes()

    @property
    def has_overwritten_environment(self) -> bool:
        """If so, a variable that `environment` lacks may still have been set at its start."""
        return moved_environment.is_overwritten(self._environment_block)

    @functools.cached_property
    def environment(self) -> dict[str, str]:
        """Its variables at its start or, if its title has overwritten those, as they are now."""
        entries = self._environment_block.split(b"\0")
        if self.has_overwritten_environment:
            entries = moved_environment.moved_entries(self.folder) or entries
        pairs = (os.fsdecode(entry).partition("=") for entry in reversed(entries))
        return {name: value for name, equals, value in pairs if equals}

    @functools.cached_property
    def _mappings(self) -> list[tuple[str, str]]:
        """The permissions and the path of each mapping of a file."""
        lines = os.fsdecode((self.folder / "maps").read_bytes()).split("\n")
        rows = (line.split(maxsplit=5) for line in lines if " /" in line)
        return [(row[1], row[-1].removesuffix(_DELETED)) for row in rows]

    @property
    def mapped_files(self) -> list[str]:
        return list(dict.fromkeys(path for _, path in self._mappings))

    @property
    def loaded_files(self) -> list[str]:
        """The files whose code it can run. One that failed to load may stay mapped, as data."""
        return list(dict.fromkeys(path for rights, path in self._mappings if "x" in rights))

    @property
    def executable(self) -> str:
        return os.readlink(self.folder / "exe").removesuffix(_DELETED)

    @property
    def segment(self) -> re.Match[str] | None:
        """The path of its mapped segment, with the groups `space` (the namespace) and `id`."""
        return next(filter(None, map(_SEGMENT.fullmatch, self.mapped_files)), None)

    @property
    def is_privileged(self) -> bool:
        """Whether it is setuid or the like, in which case its loader ignored our variables."""
        try:
            vector = (self.folder / "auxv").read_bytes()
        except PermissionError:
            return self.users[0] != self.users[1] or self.groups[0] != self.groups[1]
        with contextlib.suppress(struct.error):
            return bool(dict(struct.iter_unpack("QQ", vector)).get(_AT_SECURE))
        return False

    @property
    def file_size_limit(self) -> int | None:
        found = re.search(r"Max file size +(\d+)", (self.folder / "limits").read_text())
        return int(found[1]) if found else None

    def sees(self, path: str) -> str:
        """A path by which we can open what the process calls `path`, also in a container."""
        return f"{self.folder}/root{path}" if path.startswith("/") else f"{self.folder}/cwd/{path}"

    def may(self, status: os.stat_result, access: int) -> bool:
        """Whether a file's mode gives the process `access`, a sum of os.R_OK, W_OK and X_OK."""
        groups = {self.groups[-1], *map(int, self.status.get("Groups", "").split())}
        shift = 6 if status.st_uid == self.users[-1] else 3 if status.st_gid in groups else 0
        return self.users[-1] == 0 or status.st_mode >> shift & access == access

"""A running process, as /proc shows it. Nothing here touches the process."""

import contextlib
import functools
import os
import re
import struct

from collector.base.errors import UserError
from collector.base.text import decode
from collector.base.threads import live_folder

_DELETED = " (deleted)"
_SEGMENT = re.compile(r".*/(?P<space>[\w.-]+)\.(?P<id>[0-9]+-[0-9a-f]+)\.(?:seg|new)")
_AT_SECURE = 23


class ProcessInfo:
    """The properties raise OSError if they are not ours to read, or the process has gone."""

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
    def environment(self) -> dict[str, str]:
        """As it was at the start, unless the process has written its title over it."""
        entries = (self.folder / "environ").read_bytes().split(b"\0")
        pairs = (os.fsdecode(entry).partition("=") for entry in reversed(entries))
        return {name: value for name, equals, value in pairs if equals}

    @functools.cached_property
    def mapped_files(self) -> list[str]:
        lines = (self.folder / "maps").read_bytes().split(b"\n")
        names = (os.fsdecode(line.split(maxsplit=5)[-1]) for line in lines if b" /" in line)
        return list(dict.fromkeys(name.removesuffix(_DELETED) for name in names))

    @property
    def executable(self) -> str:
        return os.readlink(self.folder / "exe").removesuffix(_DELETED)

    @property
    def segment(self) -> re.Match[str] | None:
        return next(filter(None, map(_SEGMENT.fullmatch, self.mapped_files)), None)

    @property
    def is_privileged(self) -> bool:
        """Whether its loader ignored the caller's variables."""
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
        """Our name for what the process calls `path`."""
        return f"{self.folder}/root{path}" if path.startswith("/") else f"{self.folder}/cwd/{path}"

    def may(self, status: os.stat_result, access: int) -> bool:
        """By the file's mode. `access` is made of os.R_OK and its kin."""
        groups = {self.groups[-1], *map(int, self.status.get("Groups", "").split())}
        shift = 6 if status.st_uid == self.users[-1] else 3 if status.st_gid in groups else 0
        return self.users[-1] == 0 or status.st_mode >> shift & access == access

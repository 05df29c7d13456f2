"""How much more memory a process can use before it, or something near it, is killed."""

import contextlib
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_CGROUPS = Path("/sys/fs/cgroup")
# The files with the limits and with the usage, and the prefix in memory.stat, in each version.
_VERSION_1 = ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"
_VERSION_2 = ("memory.max", "memory.high"), "memory.current", ""
_SPARE_TASKS = 16
_NO_LIMIT = 1 << 62  # version 1 shows a number near 2^63 where no limit is set


class Room(NamedTuple):
    # The free bytes under each limit that applies: by cgroup folder, and "" for the machine.
    free_bytes: dict[str, int]
    is_known: bool  # False if the process is in a cgroup that we cannot see
    dies_as_group: bool  # memory.oom.group: if one process is killed for memory, all are
    has_spare_tasks: bool  # one more process would not bring it near pids.max

    @property
    def least(self) -> int:
        return min(self.free_bytes.values())

    def without(self, size: int, taken_from: "Room") -> "Room":
        """What is left of this room if another process takes `size` bytes of its own."""
        shared = taken_from.free_bytes
        left = {name: free - size * (name in shared) for name, free in self.free_bytes.items()}
        return self._replace(free_bytes=left)


def _number(path: Path) -> int | None:
    """None also for a limit that reads "max"."""
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def _cgroup(pid: int, controller: str) -> tuple[list[Path], bool]:
    """The folders of the process's cgroup and of its ancestors, and whether it is version 1."""
    lines = Path(f"/proc/{pid}/cgroup").read_text(errors="surrogateescape").splitlines()
    groups = {names: path for _, names, path in (line.split(":", 2) for line in lines)}
    names = next((names for names in groups if controller in names.split(",")), "")
    group = PurePosixPath(groups.get(names, "/").lstrip("/"))
    if ".." in group.parts:
        return [], False
    # A container without its own cgroup namespace has its cgroup mounted as the root.
    folders = (_CGROUPS / names / folder for folder in (group, *group.parents))
    return [folder for folder in folders if (folder / "cgroup.procs").exists()], bool(names)


def _free_bytes(folder: Path, is_version_1: bool) -> int | None:
    limit_files, usage_file, prefix = _VERSION_1 if is_version_1 else _VERSION_2
    limits = [limit for name in limit_files if (limit := _number(folder / name)) is not None]
    if not limits or (usage := _number(folder / usage_file)) is None:
        return None
    # The kernel drops file pages that have not been used lately before it kills anything.
    cache = re.findall(rf"(?m)^{prefix}inactive_file (\d+)", (folder / "memory.stat").read_text())
    return min(limits) - usage + sum(map(int, cache))


def _has_spare_tasks(folder: Path) -> bool:
    limit, current = _number(folder / "pids.max"), _number(folder / "pids.current")
    return limit is None or current is None or limit - current > _SPARE_TASKS


def room_of(pid: int) -> Room:
    available = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    free_bytes = {"": int(available[0]) << 10}
    folders, is_version_1 = _cgroup(pid, "memory")
    for folder in folders:
        if (free := _free_bytes(folder, is_version_1)) is not None:
            free_bytes[str(folder)] = free
    return Room(
        free_bytes,
        is_known=bool(folders),
        dies_as_group=any(_number(folder / "memory.oom.group") for folder in folders),
        has_spare_tasks=all(map(_has_spare_tasks, _cgroup(pid, "pids")[0])),
    )


def cgroup_free_bytes(pid: int) -> int | None:
    """The room under the tightest limit of the process's cgroups. None if we see no limit."""
    with contextlib.suppress(OSError, ValueError):
        folders, is_version_1 = _cgroup(pid, "memory")
        rooms = (_free_bytes(folder, is_version_1) for folder in folders)
        limited = [max(0, free) for free in rooms if free is not None and free < _NO_LIMIT]
        return min(limited, default=None)
    return None

"""Learns which programs the command has started without the agent, as `env -i` does.

Each process appends to one file when it starts such a program; see agent/exit/launches.c.
"""

import os
import shutil

from collector.namespace import SHM_FOLDER, Namespace


def prepare(space: Namespace) -> None:
    """Makes the file. Every user may append to it, because a process may change its user."""
    path = SHM_FOLDER / space.launches_file
    path.touch(0o600, exist_ok=False)
    path.chmod(0o622)


def without_agent(space: Namespace) -> list[str]:
    """The real paths of those programs, each once."""
    fields = os.fsdecode((SHM_FOLDER / space.launches_file).read_bytes()).split("\0")
    paths = (
        os.path.join(folder, path) if "/" in path else shutil.which(path) or path
        for folder, path in set(zip(fields[0::2], fields[1::2], strict=False))
    )
    return sorted({os.path.realpath(path) if "/" in path else path for path in paths})


def doubt_about(path: str) -> str:
    return (
        f"{path} was started without the agent: its environment was cleared, or LD_PRELOAD was "
        "replaced. Keep the ITT_COLLECTOR_ variables, and write LD_PRELOAD=$LD_PRELOAD:LIBRARY"
    )

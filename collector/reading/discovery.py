"""Finds the segments of a namespace."""

import time

from collector import namespace

_UNFINISHED_SEGMENT_SECONDS = 10
# A folder's modification time moves in steps of up to a scheduler tick. So an unchanged time proves
# that nothing was added only if it was already older than this when we listed the folder.
_MTIME_STEP_NS = 50_000_000


class Discovery:
    """Reports each segment of a namespace once."""

    def __init__(self, space: namespace.Namespace) -> None:
        self._namespace = space
        self._known: set[str] = set()
        self._settled_mtime: int | None = None

    def new_segments(self) -> dict[str, str]:
        """Maps the file name of each segment not yet reported to its process's id.

        They are in the order of their PIDs, so that a parent is nearly always before its children.
        """
        mtime = namespace.SHM_FOLDER.stat().st_mtime_ns
        if mtime == self._settled_mtime:
            return {}
        settled = time.time_ns() - mtime > _MTIME_STEP_NS
        files = self._namespace.segment_files()
        self._settled_mtime = mtime if settled else None
        new = {
            name: id_
            for name, id_ in files.items()
            if name not in self._known and name.endswith(".seg")
        }
        self._known = set(files)
        return dict(sorted(new.items(), key=lambda pair: pair[1].partition("-")[0].zfill(10)))

    def still_there(self, segments: dict[str, str]) -> dict[str, str]:
        return {name: id_ for name, id_ in segments.items() if name in self._known}

    def remove_unfinished(self) -> None:
        """Removes what a process left when it was killed during set-up."""
        for name in [name for name in tuple(self._known) if name.endswith(".new")]:
            namespace.remove_if_abandoned(name, _UNFINISHED_SEGMENT_SECONDS)

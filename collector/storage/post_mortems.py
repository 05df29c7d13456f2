"""Post-mortems: a capture of each ended process in the state directory, within a budget."""

import contextlib
import os
import re
import threading
import time
from pathlib import Path
from typing import NamedTuple

from collector.base.errors import RecurringFailure, UserError, reason
from collector.base.output import check_writable, remove_drafts, write_file
from collector.model import Process, Report
from collector.storage import capture
from collector.storage.fair_shares import is_trusted, of_heaviest_user

MOST_CAPTURES = 1000
_FOLDER = "exits"
_SUFFIX = ".capture"


class _Kept(NamedTuple):
    size: int
    ended_at: float
    user: int | None  # None for root and the daemon's own


def _stem(program: str) -> str:
    """The program's name is the target's text, and must not steer the path."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", program).strip("-")[:64] or "program"


def _user_in(path: Path) -> int | None:
    found = re.search(r"\.u([0-9]+)\.[^.]+$", path.name)
    return int(found[1]) if found else None


def _series_of(path: Path) -> tuple[str, int | None]:
    """A capture supersedes the earlier ones of its program and user."""
    return path.name.partition(".")[0], _user_in(path)


def _oldest_first(folder: Path, stem: str = "*") -> dict[Path, _Kept]:
    found = {}
    for path in folder.glob(f"{stem}.*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            found[path] = _Kept(status.st_size, status.st_mtime, _user_in(path))
    return dict(sorted(found.items(), key=lambda item: item[1].ended_at))


def last_exit_among(processes: tuple[Process, ...], program: str) -> Process | None:
    ended = [p for p in reversed(processes) if p.program == program and not p.running]
    return max(ended, key=lambda process: process.ended_at or 0, default=None)


def last_exit_in(state_folder: str, program: str) -> Process | None:
    """A damaged capture is an error: the one before it is not the last exit."""
    folder = Path(state_folder, _FOLDER)
    try:
        os.listdir(folder)
    except OSError as error:
        raise UserError(f"cannot read {folder}: {reason(error)}") from error
    for path in reversed(_oldest_first(folder, _stem(program))):
        if process := last_exit_among(capture.load(str(path)).processes, program):
            return process
    return None


class ExitArchive:
    """Any thread may use it."""

    def __init__(self, state_folder: str, most_bytes: int, most_seconds: float) -> None:
        self.state_folder = state_folder
        self.dropped = 0  # for lack of room, not for their age
        self._folder = Path(state_folder, _FOLDER)
        self._most_bytes, self._most_seconds = most_bytes, most_seconds
        self._lock = threading.Lock()
        self._failure = RecurringFailure()
        self._ours: set[Path] = set()
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            remove_drafts(self._folder, "*")
            self._kept = _oldest_first(self._folder)
        except OSError as error:
            raise UserError(f"cannot use {state_folder} for state: {reason(error)}") from error
        self._latest = {_series_of(path): path for path in self._kept}
        self._bytes = sum(kept.size for kept in self._kept.values())
        check_writable(str(self._folder / "capture"))
        self.expire()
        self._make_room()

    def _remove(self, path: Path) -> None:
        self._bytes -= self._kept.pop(path).size
        self._ours.discard(path)
        if self._latest.get(_series_of(path)) == path:
            del self._latest[_series_of(path)]
        with contextlib.suppress(OSError):
            path.unlink()

    def _of_heaviest_user(self) -> list[Path]:
        if len({user for _, user in self._latest}) == 1:
            return list(self._kept)
        are_too_many = len(self._kept) > MOST_CAPTURES
        items = of_heaviest_user(
            self._kept.items(),
            lambda item: item[1].user,
            lambda item: 1 if are_too_many else item[1].size,
        )
        return [path for path, _ in items]

    def _make_room(self) -> None:
        """A flood of short workers must not push out the one crash of a service."""
        while len(self._kept) > MOST_CAPTURES or self._bytes > self._most_bytes:
            paths = self._of_heaviest_user()
            superseded = (path for path in paths if self._latest.get(_series_of(path)) != path)
            self._remove(next(superseded, None) or paths[0])
            self.dropped += 1

    def expire(self) -> None:
        cutoff = time.time() - self._most_seconds
        with self._lock:
            for path in [path for path, kept in self._kept.items() if kept.ended_at < cutoff]:
                self._remove(path)

    def _path(self, process: Process) -> Path:
        user = "" if is_trusted(process.user_id) else f".u{process.user_id}"
        return self._folder / f"{_stem(process.program)}.{process.id}{user}{_SUFFIX}"

    def _write(self, path: Path, process: Process) -> bool:
        data, ended_at = capture.encode(Report(time.time(), (process,))), process.ended_at or 0
        try:
            if len(data) > self._most_bytes:
                raise UserError(f"{path.name} is not kept: it is larger than --exits-size")
            write_file(str(path), [data])
        except UserError as error:
            self._failure.happened(str(error))
            return False
        with contextlib.suppress(OSError):
            os.utime(path, (ended_at, ended_at))
        self._failure.is_over()
        self._bytes += len(data) - self._kept.get(path, _Kept(0, 0, None)).size
        self._kept[path] = _Kept(len(data), ended_at, _user_in(path))
        return True

    def add(self, process: Process) -> None:
        path = self._path(process)
        with self._lock:
            # A daemon that was killed just after it wrote this one knew more than we do.
            if path in self._kept:
                return
            if not self._write(path, process):
                self.dropped += 1
                return
            self._ours.add(path)
            rival = self._latest.setdefault(_series_of(path), path)
            if self._kept[rival].ended_at <= self._kept[path].ended_at:
                self._latest[_series_of(path)] = path
            self._make_room()

    def improve(self, process: Process) -> None:
        """Writes a capture again, if it is still kept, now that its symbols are known."""
        with self._lock:
            if (path := self._path(process)) in self._ours and self._write(path, process):
                self._make_room()

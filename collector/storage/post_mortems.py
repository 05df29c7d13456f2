"""Post-mortems: a capture of each ended process, kept in the state directory within a budget.

    exits/PROGRAM.ID.capture       a process of root, or of the daemon's own user
    exits/PROGRAM.ID.uUID.capture  a process of another user
    exits.index                    a summary of each capture, so that none need be opened to choose

The index has a line of JSON, [file name, Exit], for each capture, and the daemon appends new
ones. It is only a cache. A capture that it lacks, such as one that release 0.1.0 stored, is
opened when someone asks for its program.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from collector.base.errors import RecurringFailure, UserError, reason
from collector.base.output import check_writable, remove_drafts, write_file
from collector.model import Process, Report
from collector.sites import Sites
from collector.storage import capture
from collector.storage.exits import Exit, KeptExits, last_exit
from collector.storage.fair_shares import is_trusted

MOST_CAPTURES = 1000
_FOLDER, _INDEX = "exits", "exits.index"
_SUFFIX = ".capture"
# The index is rewritten, without the captures that have gone, after this many appends.
_MOST_APPENDS = 2 * MOST_CAPTURES
# At its start, the daemon reads up to this much of the newest captures that the index lacks.
_MOST_BYTES_TO_INDEX = 4 << 20


class _IndexEntry(NamedTuple):
    file_name: str
    exit: Exit

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def _stem(program: str) -> str:
    """A target chooses its program's name, so only harmless characters reach the path."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", program).strip("-")[:64] or "program"


def _user_in(file_name: str) -> int | None:
    found = re.search(r"\.u([0-9]+)\.[^.]+$", file_name)
    return int(found[1]) if found else None


def _captures_in(folder: Path) -> dict[str, os.stat_result]:
    """By file name, newest first. A capture's modification time is when its process ended."""
    found = {}
    for name in os.listdir(folder):
        if name.endswith(_SUFFIX) and not name.startswith("."):
            with contextlib.suppress(FileNotFoundError):
                found[name] = (folder / name).stat()
    return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime))


def _read_index(state_folder: str) -> dict[str, Exit]:
    """By file name. A line that is damaged, or still being written, is left out."""
    index = {}
    with contextlib.suppress(OSError), Path(state_folder, _INDEX).open("rb") as file:
        for line in file:
            with contextlib.suppress(*capture.MALFORMED):
                entry = msgspec.json.decode(line, type=_IndexEntry)
                index[entry.file_name] = entry.exit
    return index


def _load(path: Path) -> Process:
    processes = capture.load(str(path)).processes
    if len(processes) != 1 or processes[0].running:
        raise UserError(f"{path} is not the capture of one ended process")
    return processes[0]


def last_exit_in(
    state_folder: str, name: str, in_memory: Iterable[Process] = (), of_user: int | None = None
) -> Process | None:
    """The last exit of this program among the directory's captures and the ended `in_memory`.

    With `of_user`, only that user's processes count.
    If its capture is damaged, that is an error: the one before it would be the wrong answer.
    """
    folder, index = Path(state_folder, _FOLDER), _read_index(state_folder)
    try:
        captures = _captures_in(folder)
    except OSError as error:
        raise UserError(f"cannot read {folder}: {reason(error)}") from error
    known = {_file_name(process): process for process in in_memory}
    exits = {file_name: Exit.of(process) for file_name, process in known.items()}
    for file_name, status in captures.items():
        if file_name in index:
            exits.setdefault(file_name, index[file_name])
        elif file_name not in exits and file_name.partition(".")[0] == _stem(name):
            try:
                exits[file_name] = Exit.of(_load(folder / file_name))
            except UserError:
                others = (exit_ for exit_ in exits.values() if exit_.program == name)
                if not any(other.ended_at > status.st_mtime for other in others):
                    raise
    candidates = (item for item in exits.items() if of_user in (None, item[1].user_id))
    if (chosen := last_exit(candidates, name)) is None:
        return None
    return known.get(chosen) or _load(folder / chosen)


def _file_name(process: Process) -> str:
    user = "" if process.user_id is None or is_trusted(process.user_id) else f".u{process.user_id}"
    return f"{_stem(process.program)}.{process.id}{user}{_SUFFIX}"


def _id_in(file_name: str) -> str:
    return file_name.split(".")[1]


def _outline(file_name: str, exit_: Exit) -> Process:
    """A process with only what the index says of it, for lists."""
    return Process(
        id=_id_in(file_name),
        pid=exit_.pid,
        parent_pid=exit_.parent_pid,
        program=exit_.program,
        executable=exit_.executable,
        user_id=exit_.user_id if exit_.user_id is not None else _user_in(file_name),
        started_at=max(0, exit_.ended_at - exit_.seconds),
        ended_at=exit_.ended_at,
        last_seen_at=exit_.last_seen_at,
        seconds=exit_.seconds,
        sample_bytes=exit_.sample_bytes,
        post_mortem_bytes=exit_.held_bytes,
        incomplete_reasons=(),
        events=0,
        lost_events=0,
        resident_bytes=None,
        heaps=(),
        sites=Sites(),
        counters=(),
        modules=(),
        module_loads={},
        notices=(),
        overflows={},
        frames=b"",
        locations=(),
    )


class ExitArchive:
    """Writes the captures, and removes them to stay within the budget. Any thread may use it."""

    def __init__(self, state_folder: str, most_bytes: int, most_seconds: float) -> None:
        self.state_folder = state_folder
        self.dropped = 0  # captures lost for lack of room, not for their age
        self._folder, self._index = Path(state_folder, _FOLDER), Path(state_folder, _INDEX)
        self._most_bytes, self._most_seconds = most_bytes, most_seconds
        self._lock = threading.Lock()
        self._failure = RecurringFailure()
        self._kept: KeptExits[str] = KeptExits()  # by file name, with sizes in bytes
        self._ours: set[str] = set()  # the captures that this daemon wrote
        self._unread: set[str] = set()  # those of which only the name, size and date are known
        self._appends = 0
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            remove_drafts(self._folder, "*")
            remove_drafts(self._index.parent, _INDEX)
            self._take_stock()
        except OSError as error:
            raise UserError(f"cannot use {state_folder} for state: {reason(error)}") from error
        check_writable(str(self._folder / "capture"))
        self.expire()
        self._make_room()
        self._rewrite_index()

    def _take_stock(self) -> None:
        captures, exits = _captures_in(self._folder), _read_index(self.state_folder)
        bytes_left = _MOST_BYTES_TO_INDEX
        for name, status in captures.items():
            if name not in exits and status.st_size <= bytes_left:
                bytes_left -= status.st_size
                with contextlib.suppress(UserError):
                    exits[name] = Exit.of(_load(self._folder / name))
            if name not in exits:
                # It may be a crash, so it is kept like one.
                exits[name] = Exit((), status.st_mtime, name.partition(".")[0], crashed=True)
                self._unread.add(name)
        for name in sorted(captures, key=lambda name: exits[name].when):
            dated = exits[name]._replace(ended_at=captures[name].st_mtime)
            self._kept.add(name, dated, captures[name].st_size, _user_in(name))

    def latest_end_order(self) -> tuple[int, ...]:
        with self._lock:
            return max((exit_.end_order for _, exit_ in self._kept.items()), default=())

    def outlines(self) -> list[Process]:
        """An outline of each capture that is kept. None is opened."""
        with self._lock:
            kept = list(self._kept.items())
        return [_outline(name, exit_) for name, exit_ in kept]

    def load(self, id_: str) -> list[Process]:
        """The process with this id, if its capture is kept. Raises UserError if that is damaged."""
        with self._lock:
            names = [name for name, _ in self._kept.items() if _id_in(name) == id_]
        return [_load(self._folder / name) for name in names[:1]]

    def _rewrite_index(self) -> None:
        self._appends = 0
        entries = [_IndexEntry(*item) for item in self._kept.items() if item[0] not in self._unread]
        with contextlib.suppress(UserError):
            if entries or self._index.exists():
                write_file(str(self._index), map(_IndexEntry.line, entries), mode=0o600)

    def _append_to_index(self, entry: _IndexEntry) -> None:
        self._appends += 1
        if self._appends > _MOST_APPENDS:
            self._rewrite_index()
            return
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        with contextlib.suppress(OSError), open(os.open(self._index, flags, 0o600), "ab") as file:
            file.write(entry.line())

    def _remove(self, name: str) -> None:
        self._kept.remove(name)
        self._ours.discard(name)
        with contextlib.suppress(OSError):
            (self._folder / name).unlink()

    def _make_room(self) -> None:
        while (too_many := len(self._kept) > MOST_CAPTURES) or self._kept.size > self._most_bytes:
            self._remove(self._kept.next_to_drop(by_count=too_many))
            self.dropped += 1

    def expire(self) -> None:
        """Removes the captures that are older than --exits-age."""
        cutoff = time.time() - self._most_seconds
        with self._lock:
            for name, exit_ in self._kept.items():
                if exit_.ended_at < cutoff:
                    self._remove(name)

    def _write(self, name: str, process: Process) -> int | None:
        """Returns the capture's size, or None if it could not be written."""
        data, ended_at = capture.encode(Report(time.time(), (process,))), process.ended_at or 0
        try:
            if len(data) > self._most_bytes:
                raise UserError(f"{name} is not kept: it is larger than --exits-size")
            write_file(str(self._folder / name), [data])
        except UserError as error:
            self._failure.happened(str(error))
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / name, (ended_at, ended_at))
        self._failure.is_over()
        return len(data)

    def add(self, process: Process) -> None:
        name = _file_name(process)
        with self._lock:
            # The previous daemon wrote it and was killed before it removed the segment. It had
            # followed the process, so its capture is the better one.
            if name in self._kept:
                return
            if (size := self._write(name, process)) is None:
                self.dropped += 1
                return
            self._ours.add(name)
            self._kept.add(name, exit_ := Exit.of(process), size, _user_in(name))
            self._append_to_index(_IndexEntry(name, exit_))
            self._make_room()

    def improve(self, process: Process) -> None:
        """Writes a capture again, if it is still kept, now that its symbols are known."""
        name = _file_name(process)
        with self._lock:
            if name in self._ours and (size := self._write(name, process)):
                self._kept.resize(name, size)
                self._make_room()

"""The daemon's cache of symbols. It asks the symbol worker for those that it lacks."""

import itertools
import math
import os
import posixpath
import sys
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.base.errors import Level, say
from collector.base.text import fit
from collector.base.threads import live_thread
from collector.model import Location, Module, Process, Symbol
from collector.symbols.debuginfod import Debuginfod
from collector.symbols.request import LOOK_AGAIN_SECONDS, Quality, Request
from collector.symbols.worker_process import WorkerDiedError, WorkerProcess

_MOST_FILES = 2048
# A worker that dies may have been killed from outside, or by the file that it was reading. We
# cannot tell which (the OOM killer can be either), so the file is tried again after each of these
# waits in turn, and then repeatedly after the last.
_RETRY_SECONDS = (0, 1, 4, 15, 60, 300, 3600)
# How long a report waits for debuginfod. A daemon's next report has what comes later.
_DAEMON_WAIT_SECONDS, _COMMAND_WAIT_SECONDS = 2, 5

# The first fields of a Request, which identify the file.
FileKey = tuple[bytes, str | None, int, int, int, int | None]


@dataclass
class _KnownFile:
    symbols: dict[int, tuple[Symbol, ...]] = field(default_factory=dict)  # by offset
    quality: int = Quality.NONE
    looked_at: float = 0
    failures: int = 0  # how many workers in a row died or hung on it
    retry_at: float = 0
    # Offsets that have no symbols only because of those failures.
    unanswered: set[int] = field(default_factory=set)
    awaited: str | None = None  # the build id of a debug file that is being downloaded for it

    def improvable(self) -> set[int]:
        """The offsets of which another file could tell more."""
        if self.quality == Quality.LINES:
            return set()
        return {
            offset
            for offset, symbols in self.symbols.items()
            if not (symbols and all(map(all, symbols)) and self.quality == Quality.SOME_LINES)
        }


class _Reply(NamedTuple):
    quality: int
    answers: list[tuple[Symbol, ...]]
    missing_build_id: str | None


def _detail(symbols: tuple[Symbol, ...] | None) -> int:
    return -1 if symbols is None else sum(bool(part) for symbol in symbols for part in symbol)


def _key(module: Module, user: int | None) -> FileKey:
    span = 0 if module.source == "loader" else max(1, (module.end or 0) - (module.start or 0))
    return module.raw_path, module.build_id, module.file_size, module.file_mtime_ns, span, user


def _has_file(module: Module) -> bool:
    return module.source == "loader" or bool(module.file_size)


def _symbol(function: str | None, file: str | None, line: int | None) -> Symbol:
    """Thousands of symbols name the same few functions and files, so they share the strings."""
    return Symbol(function and sys.intern(function), file and sys.intern(file), line)


def _offsets_by_module(process: Process) -> Iterator[tuple[Module, set[int]]]:
    offsets: dict[int, set[int]] = defaultdict(set)
    for location in process.locations:
        if location.module is not None and location.offset is not None:
            offsets[location.module].add(location.offset)
    for index, wanted in offsets.items():
        if _has_file(process.modules[index]):
            yield process.modules[index], wanted


class Symbolizer:
    """`fetch` fills the cache: it blocks, and only one thread may call it. `annotate` copies
    symbols from the cache into a process: it never waits, and any thread may call it."""

    def __init__(self, debug_folders: list[str]) -> None:
        self._debug_folders = debug_folders
        self._files: OrderedDict[FileKey, _KnownFile] = OrderedDict()  # least recently used first
        self._worker: WorkerProcess | None = None
        self._closed = False
        self._next_retry_at = math.inf
        self.on_reading: Callable[[str], None] = lambda _path: None
        self._debuginfod = Debuginfod(os.environ)
        self._has_download_ended = False
        self._debuginfod.on_end = self._note_download_end
        self.is_for_one_report = False  # a command's, which has no later chance to get names

    def _note_download_end(self) -> None:
        self._has_download_ended = True

    def start(self) -> None:
        """Starts a worker unless one is running. It does not wait for the worker to be ready."""
        if self._closed or (self._worker and self._worker.is_alive()):
            return
        if self._worker:
            self._worker.stop()
        self._worker = WorkerProcess()
        if self._closed:  # another thread closed us meanwhile, and saw only the old worker
            self._worker.stop()

    def _ask(self, known: _KnownFile, request: Request) -> _Reply | None:
        """None if the file cannot be read now."""
        while time.monotonic() >= known.retry_at:
            self.start()
            if self._closed or not self._worker:
                break
            try:
                quality, answers, missing = self._worker.ask(request)
            except (WorkerDiedError, TimeoutError) as error:
                self._worker.stop()
                self._postpone(known, request, has_hung=isinstance(error, TimeoutError))
            else:
                known.failures = 0
                symbols = [tuple(itertools.starmap(_symbol, answer)) for answer in answers]
                return _Reply(quality, symbols, missing)
        self._next_retry_at = min(self._next_retry_at, known.retry_at)
        return None

    def _postpone(self, known: _KnownFile, request: Request, *, has_hung: bool) -> None:
        last = len(_RETRY_SECONDS) - 1
        seconds = _RETRY_SECONDS[last if has_hung else min(known.failures, last)]
        known.failures += 1
        known.retry_at = time.monotonic() + seconds
        if seconds and not self._closed:
            say(
                f"the symbol worker {'hung' if has_hung else 'died'} while it read "
                f"{os.fsdecode(request.path)}; that file will be tried again in {seconds} s",
                Level.WARNING,
            )

    def _known(self, key: FileKey) -> _KnownFile:
        known = self._files.setdefault(key, _KnownFile())
        self._files.move_to_end(key)
        if len(self._files) > _MOST_FILES:
            self._files.popitem(last=False)
        return known

    def _wanted(self, known: _KnownFile, offsets: set[int], look_again: bool) -> list[int]:
        wanted = offsets.difference(known.symbols) | known.unanswered
        if known.awaited and not self._debuginfod.is_coming(known.awaited):
            known.awaited = None
            wanted |= known.improvable()
        elif look_again and time.monotonic() - known.looked_at > LOOK_AGAIN_SECONDS:
            wanted |= offsets & known.improvable()
        return sorted(wanted)

    def _fetch_file(
        self, module: Module, process: Process, offsets: set[int], look_again: bool
    ) -> _KnownFile:
        key, downloads = _key(module, process.user_id), self._debuginfod
        known = self._known(key)
        if not (wanted := self._wanted(known, offsets, look_again)):
            return known
        self.on_reading(module.path)
        thread, arrivals = live_thread(process.visible_pid or process.pid), downloads.arrivals
        where = self._debug_folders, downloads.folders, arrivals
        if not (
            reply := self._ask(known, Request(*key, module.first_offset, thread, *where, wanted))
        ):
            # Until the retry, these are shown by module and offset.
            known.unanswered.update(offsets.difference(known.symbols))
            known.symbols.update(dict.fromkeys(known.unanswered, ()))
            return known
        # The others came from a worse file than the one that has now been found.
        earlier = known.improvable().difference(wanted) if reply.quality > known.quality else set()
        for offset, answer in zip(wanted, reply.answers, strict=True):
            if _detail(answer) >= _detail(known.symbols.get(offset)):
                known.symbols[offset] = answer
        if reply.quality >= min(known.quality, Quality.SOME_LINES):
            known.quality = reply.quality
        known.looked_at, known.unanswered = time.monotonic(), earlier
        # A file may also have come while the worker was searching. It is then read next.
        missing, has_come = reply.missing_build_id, downloads.arrivals > arrivals
        if missing and (downloads.want(missing, module.path) or has_come):
            known.awaited = missing
            if not downloads.is_coming(missing):
                self._note_download_end()
        return self._fetch_file(module, process, set(), look_again=False) if earlier else known

    def fetch(self, process: Process, *, look_again: bool = False) -> None:
        """With `look_again`, also searches for debug files for the modules that lack some, and
        waits briefly for those that are being downloaded."""
        modules = list(_offsets_by_module(process))
        seconds: float = _DAEMON_WAIT_SECONDS
        if self.is_for_one_report:
            seconds = self._debuginfod.chosen_seconds or _COMMAND_WAIT_SECONDS
        # A debug file that has come may need a second one, which it shares with others.
        for is_last in (False, False, True):
            files = [self._fetch_file(m, process, offsets, look_again) for m, offsets in modules]
            awaited = [known.awaited for known in files if known.awaited]
            if is_last or not (look_again and awaited):
                return
            self._debuginfod.wait(awaited, seconds)

    def is_retry_due(self) -> bool:
        """Whether a download has ended, or a file on which the worker died may be tried again."""
        return self._has_download_ended or time.monotonic() >= self._next_retry_at

    def begin_retries(self) -> None:
        """Call it before fetching every process that awaits a retry. That sets the next time."""
        self._next_retry_at, self._has_download_ended = math.inf, False

    def awaits_retry(self, process: Process) -> bool:
        """Whether one of the process's files has yet to be read again, or to be downloaded."""
        files = (self._files.get(_key(module, process.user_id)) for module in process.modules)
        return any(known and (known.unanswered or known.awaited) for known in files)

    def learn(self, process: Process) -> None:
        """Caches the symbols that an earlier daemon found, since their files may be gone by now."""
        for module, offset, symbols, _ in process.locations:
            if symbols and offset is not None and module is not None:
                known = self._known(_key(process.modules[module], process.user_id))
                known.symbols[offset] = symbols
                quality = Quality.LINES if symbols[0].line else Quality.FUNCTIONS
                known.quality = max(known.quality, quality)

    def annotate(self, process: Process) -> Process:
        """The process with the cached symbols. A location that was never fetched gets None."""
        files = [self._files.get(_key(module, process.user_id)) for module in process.modules]
        has_file = list(map(_has_file, process.modules))

        def named(location: Location) -> Location:
            module, offset, symbols, language = location
            if module is None or offset is None or not has_file[module]:
                return Location(module, offset, symbols or (), language)
            known = files[module]
            return Location(module, offset, known.symbols.get(offset) if known else None)

        return process._replace(locations=tuple(map(named, process.locations)))

    def close(self) -> None:
        """Ends the worker and the downloads. Any thread may call it, and `fetch` then returns."""
        late = dict.fromkeys(map(posixpath.basename, self._debuginfod.unfinished()))
        if late and self.is_for_one_report and not self._closed:
            say(
                f"debuginfod was too slow with the debug files of {fit(', '.join(late), 120)}; "
                "set DEBUGINFOD_MAXTIME to the seconds that a report may wait",
                Level.WARNING,
            )
        self._closed = True
        self._debuginfod.close()
        if worker := self._worker:
            worker.stop()

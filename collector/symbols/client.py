"""Asks the symbol worker, which may crash or hang on a file, and keeps its answers."""

import contextlib
import copy
import os
import select
import signal
import subprocess
import sys
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgpack

from collector.base.errors import Level, say
from collector.environment import without_agent
from collector.model import Location, Module, Process, Symbol
from collector.symbols.request import Quality, Request

_MOST_FILES = 2048
_WORKER_PATIENCE_SECONDS = 300
# Debug files may be installed while a process runs.
_LOOK_AGAIN_SECONDS = 5

FileKey = tuple[bytes, str | None, int, int, int, int | None]


@dataclass
class _KnownFile:
    symbols: dict[int, tuple[Symbol, ...]] = field(default_factory=dict)
    quality: int = Quality.NONE
    looked_at: float = 0


def _key(module: Module, user: int | None) -> FileKey:
    span = 0 if module.source == "loader" else max(1, (module.end or 0) - (module.start or 0))
    return module.raw_path, module.build_id, module.file_size, module.file_mtime_ns, span, user


def _has_file(module: Module) -> bool:
    return module.source == "loader" or bool(module.file_size)


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "collector.symbols.worker"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=without_agent(os.environ),
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )

    def ask(self, request: Request) -> Any:
        """None if the worker crashed or took too long."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        unpacker, poller = msgpack.Unpacker(max_buffer_size=0), select.poll()
        poller.register(replies, select.POLLIN)
        try:
            unsent = memoryview(msgpack.packb(request))
            while unsent:
                unsent = unsent[requests.write(unsent) :]
        except BrokenPipeError:
            return None
        while poller.poll(_WORKER_PATIENCE_SECONDS * 1000):
            if not (data := os.read(replies.fileno(), 1 << 16)):
                break
            unpacker.feed(data)
            for reply in unpacker:
                return reply
        return None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        # With its opener. Until the wait, the group's number cannot be given to another.
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class Symbolizer:
    """`fetch` blocks, and belongs to one thread. `annotate` only reads what that has found."""

    def __init__(self, debug_folders: list[str]) -> None:
        self._debug_folders = debug_folders
        self._files: OrderedDict[FileKey, _KnownFile] = OrderedDict()
        self._worker: _Worker | None = None
        self._closed = False
        self.on_reading: Callable[[str], None] = lambda _path: None

    def start(self) -> None:
        """Lets the worker's own start-up overlap with whatever comes next."""
        # One that died while idle, by the OOM killer say, is no reason to blame the next file.
        if not self._closed and not (self._worker and self._worker.is_alive()):
            self._worker = _Worker()

    def _ask(self, request: Request) -> tuple[int, list[list[list[Any]]]]:
        self.start()
        reply = self._worker.ask(request) if self._worker else None
        if reply is not None:
            return reply[0], reply[1]
        if self._worker and not self._closed:
            say(f"the symbols of {os.fsdecode(request.path)} could not be read", Level.WARNING)
            self._worker.kill()
        return Quality.UNREADABLE, [[]] * len(request.offsets)

    def _found(self, key: FileKey) -> _KnownFile | None:
        """The names in an earlier release's saved state have no user, and serve for all."""
        return self._files.get(key) or self._files.get((*key[:-1], None))

    def _known(self, key: FileKey) -> _KnownFile:
        if key not in self._files:
            self._files[key] = copy.deepcopy(self._found(key)) or _KnownFile()
        known = self._files[key]
        self._files.move_to_end(key)
        if len(self._files) > _MOST_FILES:
            self._files.popitem(last=False)
        return known

    def _fetch_file(
        self, module: Module, process: Process, offsets: set[int], look_again: bool
    ) -> None:
        key, pid = _key(module, process.user_id), process.visible_pid or process.pid
        known = self._known(key)
        outdated = time.monotonic() - known.looked_at > _LOOK_AGAIN_SECONDS
        if not (look_again and outdated and known.quality < Quality.LINES):
            offsets = offsets - known.symbols.keys()
        if not offsets:
            return
        answers: list[list[list[Any]]] = [[]] * len(offsets)
        quality, wanted = known.quality, sorted(offsets)
        if quality != Quality.UNREADABLE:
            self.on_reading(module.path)
            request = Request(*key, module.first_offset, pid, self._debug_folders, wanted)
            quality, answers = self._ask(request)
        if known.symbols and known.quality < quality < Quality.UNREADABLE:
            # A better file has turned up, so the earlier answers are asked for again.
            earlier, known.symbols, known.quality = set(known.symbols), {}, quality
            self._fetch_file(module, process, earlier - offsets, look_again=False)
        for offset, answer in zip(wanted, answers, strict=True):
            known.symbols.setdefault(offset, tuple(Symbol(*symbol) for symbol in answer))
        known.quality, known.looked_at = max(known.quality, quality), time.monotonic()

    def fetch(self, process: Process, *, look_again: bool = False) -> None:
        offsets: dict[int, set[int]] = defaultdict(set)
        for location in process.locations:
            if location.module is not None and location.offset is not None:
                offsets[location.module].add(location.offset)
        for index, wanted in offsets.items():
            if _has_file(process.modules[index]):
                self._fetch_file(process.modules[index], process, wanted, look_again)

    def learn(self, process: Process) -> None:
        """Takes the names that an earlier daemon found: their files may be gone by now."""
        for module, offset, symbols in process.locations:
            if symbols and offset is not None and module is not None:
                known = self._known(_key(process.modules[module], process.user_id))
                known.symbols[offset] = symbols
                quality = Quality.LINES if symbols[0].line else Quality.FUNCTIONS
                known.quality = max(known.quality, quality)

    def annotate(self, process: Process) -> Process:
        files = [self._found(_key(module, process.user_id)) for module in process.modules]

        def named(location: Location) -> Location:
            module, offset, _ = location
            if module is None or offset is None or not _has_file(process.modules[module]):
                return Location(module, offset, ())
            known = files[module]
            return Location(module, offset, known.symbols.get(offset) if known else None)

        return process._replace(locations=tuple(map(named, process.locations)))

    def close(self) -> None:
        """From any thread. A fetch under way ends at once, with the names that it has."""
        self._closed = True
        if worker := self._worker:
            worker.kill()

"""Has debug files fetched from the debuginfod servers in DEBUGINFOD_URLS, in the background.

Each download is a process of its own (`download.py`). So the daemon parses nothing that a server
sends, and can end a download at any moment, even one that waits for a name server.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from collector.base.errors import Level, reason, say
from collector.environment import without_agent
from collector.symbols.download_cache import DownloadCache
from collector.symbols.request import NOT_ON_SERVER

_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,64}")
# Each server has its own places, so that a silent one keeps no file from coming from another.
_MOST_PER_SERVER, _MOST_SERVERS, _MOST_REMEMBERED = 4, 16, 4096
_MOST_BYTES, _MOST_SECONDS, _SILENT_SECONDS = 2 << 30, 900, 90
# A file that did not come is asked for again after this long.
_RETRY_SECONDS = 600
# The next server is asked too once this one has taken that long without sending much.
_HEAD_START_SECONDS, _MUCH_BYTES = 0.5, 1 << 20
_POLL_SECONDS = 0.02
# Reports wait for downloads only once in this time, however many processes they cover.
_WAITING_PERIOD_SECONDS = 30


def _number(variables: Mapping[str, str], name: str) -> int | None:
    """As in elfutils, 0 stands for a variable that is not set."""
    text = variables.get(name, "").strip()
    if text and not re.fullmatch(r"-?[0-9]{1,18}", text):
        say(f"{name} is ignored, because {text!r} is not a whole number", Level.WARNING)
        return None
    return int(text) if text and int(text) > 0 else None


def _without_password(server: str) -> str:
    return re.sub(r"(?<=//)[^/]*@", "", server)


class _Attempt:
    """One download from one server."""

    def __init__(self, server: str, build_id: str, cache: DownloadCache, limits: list[int]) -> None:
        self.server, self._started_at = server, time.monotonic()
        module = ["-P", "-m", "collector.symbols.download"]
        with contextlib.ExitStack() as stack:
            self.file = stack.enter_context(cache.new_file())
            self.process = subprocess.Popen(
                [sys.executable, *module, build_id, *map(str, limits)],
                # It ends when its stdin closes, even if we have no right to signal it.
                stdin=subprocess.PIPE,
                stdout=self.file,
                stderr=subprocess.PIPE,
                # The address may have a password, so it is not an argument.
                env={**without_agent(os.environ), "DEBUGINFOD_URLS": server},
                start_new_session=True,
            )
            self._file_remover = stack.pop_all()

    @property
    def is_promising(self) -> bool:
        is_young = time.monotonic() - self._started_at < _HEAD_START_SECONDS
        return is_young or os.fstat(self.file.fileno()).st_size > _MUCH_BYTES

    def cause_of_failure(self) -> str:
        said = self.process.communicate()[1].decode(errors="replace").strip()
        return said[-200:] or "it took too long"

    def stop(self) -> None:
        with contextlib.suppress(OSError), self._file_remover, self.process:
            self.process.kill()


@dataclass(eq=False)
class _Wish:
    """A file that is wanted."""

    build_id: str
    module: str  # the path of the first module that needed it
    servers: list[str]  # those that have yet to be asked
    is_retry: bool
    attempts: list[_Attempt] = field(default_factory=list)
    made_at: float = field(default_factory=time.monotonic)
    is_over: threading.Event = field(default_factory=threading.Event)
    ended_at: float = 0


class Debuginfod:
    """Only one thread may call `want` and `wait`."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        words = variables.get("DEBUGINFOD_URLS", "").split()
        # elfutils also takes words such as ima:enforcing there, and servers without a scheme.
        servers = (w if "://" in w else f"http://{w}" for w in words if not w.startswith("ima:"))
        self._servers = list(dict.fromkeys(server.rstrip("/") for server in servers))[
            :_MOST_SERVERS
        ]
        self._cache = DownloadCache(variables) if self._servers else None
        self.folders = [str(folder) for folder in self._cache.folders] if self._cache else []
        variables = variables if self._servers else {}
        self.chosen_seconds = _number(variables, "DEBUGINFOD_MAXTIME")
        self._limits = [
            _number(variables, "DEBUGINFOD_MAXSIZE") or _MOST_BYTES,
            self.chosen_seconds or _MOST_SECONDS,
            _number(variables, "DEBUGINFOD_TIMEOUT") or _SILENT_SECONDS,
        ]
        self.on_end: Callable[[], None] = lambda: None  # called on another thread
        self.arrivals = 0
        self._wishes: dict[str, _Wish] = {}  # by build id, the oldest first
        self._open: list[_Wish] = []  # the newest first, since a report may be waiting for it
        self._thread: threading.Thread | None = None  # runs while any wish is open
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._told: set[str] = set()
        self._waiting_since = -float(_WAITING_PERIOD_SECONDS)

    def want(self, build_id: str, module: str) -> bool:
        """Starts to fetch this file, unless that was tried a short time ago. False if it was."""
        if not self._cache or not _BUILD_ID.fullmatch(build_id) or self._closed.is_set():
            return False
        if self.is_coming(build_id):
            return True
        if earlier := self._wishes.get(build_id):
            if time.monotonic() - earlier.ended_at < _RETRY_SECONDS:
                return False
            del self._wishes[build_id]
        if len(self._wishes) >= _MOST_REMEMBERED:
            if self.is_coming(oldest := next(iter(self._wishes))):
                return False
            del self._wishes[oldest]
        is_miss = self._cache.is_known_miss
        if not (servers := [s for s in self._servers if not is_miss(s, build_id, _RETRY_SECONDS)]):
            return False
        self._wishes[build_id] = wish = _Wish(build_id, module, servers, earlier is not None)
        with self._lock:
            self._open.insert(0, wish)
            if not self._thread:
                self._thread = threading.Thread(target=self._work, args=[self._cache])
                self._thread.start()
        return True

    def is_coming(self, build_id: str | None) -> bool:
        wish = self._wishes.get(build_id or "")
        return wish is not None and not wish.is_over.is_set()

    def wait(self, build_ids: Iterable[str], seconds: float) -> None:
        """Waits for these files, but not for one that was first wanted longer ago than that."""
        wishes = [self._wishes[each] for each in build_ids if self.is_coming(each)]
        if not (wishes := [w for w in wishes if time.monotonic() < w.made_at + seconds]):
            return
        if time.monotonic() - self._waiting_since > seconds + _WAITING_PERIOD_SECONDS:
            self._waiting_since = time.monotonic()
        for wish in wishes:
            if not wish.is_retry:
                wish.is_over.wait(
                    min(wish.made_at, self._waiting_since) + seconds - time.monotonic()
                )

    def _work(self, cache: DownloadCache) -> None:
        while True:
            with self._lock:
                if not (wishes := list(self._open)):
                    self._thread = None
                    return
            busy = Counter(attempt.server for wish in wishes for attempt in wish.attempts)
            for wish in wishes:
                try:
                    is_open = not self._closed.is_set() and self._advance(wish, cache, busy)
                except OSError as error:
                    self._tell("", f"cannot keep debug files in {self.folders[0]}: {reason(error)}")
                    is_open = False
                if not is_open:
                    self._end(wish)
            self._closed.wait(_POLL_SECONDS)

    def _end(self, wish: _Wish) -> None:
        while wish.attempts:
            wish.attempts.pop().stop()
        with self._lock:
            self._open.remove(wish)
        wish.ended_at = time.monotonic()
        wish.is_over.set()
        self.on_end()

    def _tell(self, subject: str, message: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            say(message, Level.WARNING)

    def _advance(self, wish: _Wish, cache: DownloadCache, busy: Counter[str]) -> bool:
        """Looks after its attempts, and starts another if it is time. False once it is over."""
        for attempt in [each for each in wish.attempts if each.process.poll() is not None]:
            if self._conclude(attempt, wish, cache):
                return False
            wish.attempts.remove(attempt)
            attempt.stop()
        server = next((each for each in wish.servers if busy[each] < _MOST_PER_SERVER), None)
        if server and not any(attempt.is_promising for attempt in wish.attempts):
            wish.attempts.append(_Attempt(server, wish.build_id, cache, self._limits))
            wish.servers.remove(server)
            busy[server] += 1
        return bool(wish.servers or wish.attempts)

    def _conclude(self, attempt: _Attempt, wish: _Wish, cache: DownloadCache) -> bool:
        """Whether the file has come."""
        status = attempt.process.returncode
        if status == 0:
            cache.keep(attempt.file, wish.build_id)
            self.arrivals += 1
            self._told.discard(attempt.server)
        elif status == NOT_ON_SERVER:
            cache.note_miss(attempt.server, wish.build_id)
        else:
            self._tell(
                attempt.server,
                f"the debug file of {wish.module} did not come from "
                f"{_without_password(attempt.server)}: {attempt.cause_of_failure()}",
            )
        return status == 0

    def unfinished(self) -> list[str]:
        """The paths of the modules whose files are still on their way."""
        return [wish.module for wish in list(self._wishes.values()) if not wish.is_over.is_set()]

    def close(self) -> None:
        """Ends every download. Any thread may call it."""
        self._closed.set()
        if thread := self._thread:
            thread.join()

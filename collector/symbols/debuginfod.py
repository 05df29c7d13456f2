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
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from collector.base.errors import Level, reason, say
from collector.environment import without_agent
from collector.symbols.download_cache import DownloadCache
from collector.symbols.request import NOT_ON_SERVER

_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,64}")
_MOST_AT_ONCE, _MOST_REMEMBERED = 6, 4096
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


@dataclass
class _Wish:
    """A file that is wanted."""

    module: str  # the path of the first module that needed it
    is_retry: bool
    made_at: float = field(default_factory=time.monotonic)
    is_over: threading.Event = field(default_factory=threading.Event)
    ended_at: float = 0


class _Attempt:
    """One download from one server."""

    def __init__(self, server: str, build_id: str, file: BinaryIO, limits: list[int]) -> None:
        self.server, self.file, self._started_at = server, file, time.monotonic()
        module = ["-P", "-m", "collector.symbols.download"]
        self.process = subprocess.Popen(
            [sys.executable, *module, build_id, *map(str, limits)],
            # It ends when its stdin closes. The address may have a password, so it is no argument.
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=subprocess.PIPE,
            env={**without_agent(os.environ), "DEBUGINFOD_URLS": server},
            start_new_session=True,
        )

    @property
    def is_promising(self) -> bool:
        is_young = time.monotonic() - self._started_at < _HEAD_START_SECONDS
        return is_young or os.fstat(self.file.fileno()).st_size > _MUCH_BYTES

    def cause_of_failure(self) -> str:
        said = self.process.communicate()[1].decode(errors="replace").strip()
        return said[-200:] or "it took too long"

    def stop(self) -> None:
        # Leaving the block closes its stdin, which ends it even if we may not signal it.
        with self.process, contextlib.suppress(OSError):
            self.process.kill()


class Debuginfod:
    """Only one thread may call `want` and `wait`."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        words = variables.get("DEBUGINFOD_URLS", "").split()
        # elfutils also takes words such as ima:enforcing there, and servers without a scheme.
        servers = (w if "://" in w else f"http://{w}" for w in words if not w.startswith("ima:"))
        self._servers = list(dict.fromkeys(server.rstrip("/") for server in servers))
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
        self._queue: list[str] = []
        self._threads: set[threading.Thread] = set()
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
        self._wishes[build_id] = _Wish(module, is_retry=earlier is not None)
        with self._lock:
            self._queue.append(build_id)
            if len(self._threads) < _MOST_AT_ONCE:
                self._threads.add(thread := threading.Thread(target=self._work, name="debuginfod"))
                thread.start()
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

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads.discard(threading.current_thread())
                    return
                # The newest first, since a report may be waiting for it.
                wish = self._wishes[build_id := self._queue.pop()]
            try:
                self._fetch(build_id, wish)
            except OSError as error:
                self._tell(
                    "cache", f"cannot keep debug files in {self.folders[0]}: {reason(error)}"
                )
            finally:
                wish.ended_at = time.monotonic()
                wish.is_over.set()
                self.on_end()

    def _tell(self, subject: str, message: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            say(message, Level.WARNING)

    def _fetch(self, build_id: str, wish: _Wish) -> None:
        cache = self._cache
        assert cache is not None
        servers = [s for s in self._servers if not cache.is_known_miss(s, build_id, _RETRY_SECONDS)]
        attempts: list[_Attempt] = []
        with contextlib.ExitStack() as stack:
            while (servers or attempts) and not self._closed.is_set():
                if servers and not any(attempt.is_promising for attempt in attempts):
                    file = stack.enter_context(cache.new_file())
                    attempts.append(_Attempt(servers.pop(0), build_id, file, self._limits))
                    stack.callback(attempts[-1].stop)
                for attempt in [a for a in attempts if a.process.poll() is not None]:
                    attempts.remove(attempt)
                    if self._conclude(attempt, build_id, wish, cache):
                        return
                self._closed.wait(_POLL_SECONDS)

    def _conclude(
        self, attempt: _Attempt, build_id: str, wish: _Wish, cache: DownloadCache
    ) -> bool:
        """Whether the file has come."""
        status = attempt.process.returncode
        if status == 0:
            cache.keep(attempt.file, build_id)
            with self._lock:
                self.arrivals += 1
            self._told.discard(attempt.server)
        elif status == NOT_ON_SERVER:
            cache.note_miss(attempt.server, build_id)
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
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

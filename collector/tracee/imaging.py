"""Takes an image of a running process, with the shortest pause that is safe for it.

There are three ways, in this order of preference:

1. The process forks, and the child is read. The pause is a few milliseconds for each GiB.
2. Its pages are copied into this process while it is stopped.
3. If they do not fit here either, it stays stopped for as long as the image is in use.
"""

import contextlib
import mmap
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from collector.base import text
from collector.base.room import room_of
from collector.base.threads import live_thread
from collector.tracee import forked_copy, maps, system_calls, threads
from collector.tracee.errors import TraceError
from collector.tracee.image import Image, explaining_failures, worth_reading
from collector.tracee.kernel_words import KernelWords
from collector.tracee.maps import PAGE_BYTES, Mapping
from collector.tracee.memory import PIECE_BYTES, CopiedPages, Memory, ProcessMemory, Source
from collector.tracee.pagemap import written_pages
from collector.tracee.ranges import WORD_BYTES, Ranges, Words
from collector.tracee.registers import Thread
from collector.tracee.system_calls import Routines

# No machine is faster than these, in bytes a second. They only spare a process a stop that is sure
# to be given up.
_FASTEST_COPY, _FASTEST_FORK = 10 << 30, 500 << 30
_BYTES_PER_COPY, _BYTES_TO_JUDGE_PACE = 16 * PIECE_BYTES, 64 << 20
# Whoever uses a copy needs about as much memory again.
_ROOM_PER_COPIED_BYTE = 2
_MOST_NUDGING_SECONDS = 0.004
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_NOT_INHERITED = frozenset(("dc", "wf"))  # MADV_DONTFORK and MADV_WIPEONFORK


@dataclass
class Plan:
    """What the caller knows about the process, and wants of the image."""

    pid: int
    max_pause: float  # in seconds, for all the images that are taken by this plan
    library_code: Mapping | None  # the C library's, without which the process cannot be forked
    is_wanted: Callable[[Mapping], bool]
    is_in_awkward_place: Callable[[Thread], bool]  # such a thread is given a moment to leave it
    # Told how many more bytes this process may use without endangering anything.
    limit_memory: Callable[[int], None]
    during_stop: Callable[[], None] = lambda: None
    # These are filled in as images are taken.
    paused_seconds: float = field(default=0.0, init=False)
    fork_obstacle: str | None = field(default=None, init=False)
    has_io_uring: bool = field(default=False, init=False)


def _touched_words(size: int) -> Words:
    """Memory whose page faults have been taken already, so that they do not lengthen the pause."""
    area = mmap.mmap(-1, size + PAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        area.madvise(mmap.MADV_HUGEPAGE)
    words = np.frombuffer(area, np.int64)
    words[:: PAGE_BYTES // WORD_BYTES] = 0
    return words


def _end_if_asked() -> None:
    """Signals are held off while an image exists. This gives way to them at a safe moment."""
    if signal.sigpending() & _ENDING_SIGNALS:
        raise TraceError("the scan was interrupted")


def _after(checkpoint: Callable[[], None], source: Source) -> Source:
    def read_into(address: int, words: Words) -> None:
        checkpoint()
        source(address, words)

    return read_into


class _Imaging:
    """The taking of one image. Whatever can be done before the stop is done when this is made."""

    def __init__(self, plan: Plan, cleanup: contextlib.ExitStack) -> None:
        self._plan, self._cleanup = plan, cleanup
        self._pid = live_thread(plan.pid)
        self._live = ProcessMemory(self._pid)
        self._earlier = maps.read_detailed_mappings(self._pid)
        if not self._earlier:
            raise ProcessLookupError
        self._kernel_words = KernelWords(self._pid)
        plan.has_io_uring = self._kernel_words.has_io_uring
        self._deadline = float("inf")

        room, own_room = room_of(self._pid), room_of(os.getpid())
        self._routines = self._prepare_fork(forked_copy.obstacle(self._pid, self._earlier, room))
        if self._routines:
            own_room = own_room.without(forked_copy.bytes_at_worst(self._earlier) // 2, room)
        self._own_room = own_room.least
        plan.limit_memory(self._own_room)

        wanted = self._wanted(self._earlier)
        self._to_copy = sum(each.written_bytes for each in wanted if self._must_copy(each))
        total = sum(each.written_bytes for each in wanted)
        if self._to_copy / _FASTEST_COPY + total / _FASTEST_FORK > self._seconds_left():
            raise self._too_long()
        expected = self._to_copy + self._to_copy // 16 + _BYTES_PER_COPY
        self._buffer = _touched_words(expected if self._has_room_for(self._to_copy) else 0)

    def _prepare_fork(self, obstacle: str | None) -> Routines | None:
        code = None if obstacle else self._plan.library_code
        routines = system_calls.find_routines(self._live, code) if code else None
        self._plan.fork_obstacle = None if routines else obstacle or "it does not use glibc"
        return routines

    def _wanted(self, mappings: list[Mapping]) -> list[Mapping]:
        return list(filter(self._plan.is_wanted, worth_reading(mappings)))

    def _must_copy(self, mapping: Mapping) -> bool:
        """A child lacks some mappings, and those that it shares keep changing."""
        return not self._routines or mapping.is_shared or bool(mapping.flags & _NOT_INHERITED)

    def _has_room_for(self, size: int) -> bool:
        return size * _ROOM_PER_COPIED_BYTE < self._own_room

    def _seconds_left(self) -> float:
        return self._plan.max_pause - self._plan.paused_seconds

    def _too_long(self) -> TraceError:
        cause = ""
        if obstacle := self._plan.fork_obstacle:
            cause = f": {text.size(self._to_copy)} must be read during the pause, since {obstacle}"
        elif self._to_copy > _BYTES_PER_COPY:
            cause = f": {text.size(self._to_copy)} of shared memory must be read during the pause"
        return TraceError(
            f"it would pause for more than {self._plan.max_pause:g} s{cause}; "
            "--max-pause allows a longer pause"
        )

    def _checkpoint(self) -> None:
        _end_if_asked()
        if time.monotonic() > self._deadline:
            raise self._too_long()

    def _timed_sources(self, pages: Ranges, mappings: list[Mapping]) -> list[tuple[Ranges, Source]]:
        """Reads from the stopped process, for as long as the pause may last."""
        sources = self._live.sources(pages, mappings)
        return [(part, _after(self._checkpoint, source)) for part, source in sources]

    @contextlib.contextmanager
    def _pause(self) -> Iterator[threads.StoppedProcess]:
        began = time.monotonic()
        self._deadline = began + self._seconds_left()
        try:
            with threads.stop(self._plan.pid, self._seconds_left()) as stopped:
                self._nudge(stopped)
                self._plan.during_stop()
                self._checkpoint()
                yield stopped
        except TraceError as error:
            if isinstance(error.__cause__, TimeoutError):
                raise TraceError(f"{error}; --max-pause allows a longer wait") from error
            raise
        finally:
            self._plan.paused_seconds += time.monotonic() - began

    def _nudge(self, stopped: threads.StoppedProcess) -> None:
        until = time.monotonic() + min(_MOST_NUDGING_SECONDS, self._seconds_left() / 4)
        while awkward := list(filter(self._plan.is_in_awkward_place, stopped.threads)):
            for thread in awkward:
                if time.monotonic() > until:
                    return
                stopped.run_briefly(thread.id)

    def _check_pace(self, done: int, seconds: float, left: int) -> None:
        """Gives up early on a copy that will not end in time, rather than use up the pause."""
        finish = time.monotonic() + left * seconds / done
        if done > _BYTES_TO_JUDGE_PACE and finish > self._deadline:
            raise self._too_long()

    def _copy(self, pages: Ranges, mappings: list[Mapping]) -> CopiedPages:
        if pages.total > self._buffer.nbytes:
            self._buffer = np.empty(pages.total // WORD_BYTES, np.int64)
        copied = CopiedPages(pages, self._buffer)
        began, done, total = time.thread_time(), 0, pages.total
        for part, read_into in self._timed_sources(pages, mappings):
            for start, end in part:
                for address in range(start, end, _BYTES_PER_COPY):
                    count = min(_BYTES_PER_COPY, end - address) // WORD_BYTES
                    read_into(address, copied.view(address, count))
                    done += count * WORD_BYTES
                    self._check_pace(done, time.thread_time() - began, total - done)
        return copied

    def _fork(
        self, stopped: threads.StoppedProcess, mappings: list[Mapping]
    ) -> forked_copy.ForkedCopy | None:
        if not (routines := self._routines):
            return None
        caller = system_calls.choose_caller(stopped, mappings, routines)
        if not (child := caller and forked_copy.fork(caller)):
            self._plan.fork_obstacle = "it could not be made to fork"
            self._to_copy = sum(each.written_bytes for each in self._wanted(self._earlier))
            return None

        def discard() -> None:
            self._plan.paused_seconds += child.discard(self._plan.pid, routines)

        self._cleanup.callback(discard)
        return child

    def _with_earlier_flags(self, mappings: list[Mapping]) -> list[Mapping]:
        """Reading the flags again would double the pause, and they hardly ever change."""
        starts = np.array([mapping.start for mapping in self._earlier])
        indexes = np.searchsorted(starts, [mapping.start for mapping in mappings], "right") - 1
        earlier = (self._earlier[index] for index in indexes.tolist())
        return [
            now._replace(flags=then.flags) if then.start <= now.start < then.end else now
            for now, then in zip(mappings, earlier, strict=True)
        ]

    def _copy_what_child_lacks(
        self, child: int, mappings: list[Mapping]
    ) -> tuple[Ranges, CopiedPages]:
        """Returns the extent of those mappings too."""
        missing = maps.extent(mappings) - maps.extent(maps.read_mappings(child))
        is_missing = missing.contains(np.array([mapping.start for mapping in mappings]))
        lacking = [
            mapping
            for mapping, is_absent in zip(mappings, is_missing, strict=True)
            if is_absent or self._must_copy(mapping)
        ]
        # A runtime may reserve many GiB, and going through those pages would take long.
        unused = {each[:3] for each in self._earlier if each.permissions[:3] == "---"}
        unused -= {each[:3] for each in self._earlier if each.written_bytes}
        wanted = [
            each
            for each in lacking
            if each.may_hold_pointers and self._plan.is_wanted(each) and each[:3] not in unused
        ]
        pages = written_pages(self._pid, wanted, self._checkpoint)
        if not self._has_room_for(pages.total):
            raise TraceError(f"there is no room to copy {text.size(pages.total)} of its memory")
        return maps.extent(lacking), self._copy(pages, self._earlier)

    def _memory_of_child(self, child: int, lacking: Ranges, copied: CopiedPages) -> Memory:
        inherited = maps.read_detailed_mappings(child)
        wiped = maps.extent(mapping for mapping in inherited if "wf" in mapping.flags)
        if len(wiped - lacking):
            raise TraceError("its mappings changed while it was being stopped; try again")
        pages = written_pages(child, self._wanted(inherited)) - lacking
        from_child = _after(_end_if_asked, ProcessMemory(child).read_slowly_into)
        return Memory((pages, from_child), (copied.pages, copied.read_into))

    def take(self) -> Image:
        with contextlib.ExitStack() as pause:
            stopped = pause.enter_context(self._pause())
            kernel_words = self._kernel_words.read()
            mappings = self._with_earlier_flags(maps.read_mappings(self._pid))
            if child := self._fork(stopped, mappings):
                lacking, copied = self._copy_what_child_lacks(child.pid, mappings)
                pause.close()
                child.drop_descriptors()
                memory = self._memory_of_child(child.pid, lacking, copied)
            else:
                mappings = maps.read_detailed_mappings(self._pid)
                pages = written_pages(self._pid, self._wanted(mappings), self._checkpoint)
                if self._has_room_for(pages.total):
                    memory = Memory((pages, self._copy(pages, mappings).read_into))
                else:
                    memory = Memory(*self._timed_sources(pages, mappings))
                    self._cleanup.push(pause.pop_all())
        return Image(self._pid, stopped.threads, mappings, memory, kernel_words, child)


@contextlib.contextmanager
def take_image(plan: Plan) -> Iterator[Image]:
    """The image's memory is valid within the `with` block, which must run in one thread."""
    with explaining_failures(plan.pid), contextlib.ExitStack() as cleanup:
        cleanup.enter_context(threads.signals_held_off())
        yield _Imaging(plan, cleanup).take()

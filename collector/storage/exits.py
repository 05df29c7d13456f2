"""Decides which ended process is a program's last exit, and which ones to drop when room is short.

The process that ended last is often not the one that a user is looking for. When a server's master
is killed, its workers end a moment later, and after a restart short helpers come and go all the
time. So a crash outranks the workers and helpers that end after it.

A "crash" is any end without a call of exit(). We cannot tell a signal from _exit or exec, which
are how helpers usually end, so the bytes that each process held settle the doubtful cases.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from collector.model import Process

Key = TypeVar("Key", bound=Hashable)

# A child that outlives its parent by this long is a service in its own right, not a helper.
INDEPENDENT_AFTER_SECONDS = 60
# A service has started by this long after its launcher's end.
_LAUNCH_SECONDS = 1
_FAR_MORE = 8  # times as many bytes
_LITTLE_BYTES = 1 << 20


class Exit(NamedTuple):
    """What the decisions need to know of an ended process. Most fields are the Process's own.

    The state directory's index stores it, so add a field only at the end, with a default.
    """

    end_order: tuple[int, ...]
    ended_at: float
    program: str
    executable: str | None = None
    user_id: int | None = None
    pid: int = 0
    parent_pid: int = 0
    seconds: float = 0.0
    crashed: bool = False
    is_helper: bool = False
    held_bytes: int = 0
    sample_bytes: int = 0
    last_seen_at: float | None = None

    @classmethod
    def of(cls, process: Process) -> "Exit":
        held = (heap.figures.live_bytes + heap.figures.unverified_bytes for heap in process.heaps)
        return cls(
            process.end_order,
            process.ended_at or 0.0,
            process.program,
            process.executable,
            process.user_id,
            process.pid,
            process.parent_pid,
            process.seconds,
            crashed=process.exited is False,
            is_helper=process.is_helper,
            held_bytes=min(max(held, default=0), 2**64 - 1),
            sample_bytes=process.sample_bytes,
            last_seen_at=process.last_seen_at,
        )

    @property
    def when(self) -> tuple[tuple[int, ...], float]:
        """Sorts exits from first to last. Those that release 0.1.0 stored have only a date."""
        return self.end_order, self.ended_at

    def held_far_more_than(self, other: "Exit") -> bool:
        # One or two chance samples must not decide it.
        return self.held_bytes > _FAR_MORE * other.held_bytes + 2 * self.sample_bytes

    def is_child_of(self, other: "Exit") -> bool:
        # Release 0.1.0 did not mark helpers.
        return self.parent_pid == other.pid and (self.is_helper or not self.end_order)

    def seconds_after(self, earlier: "Exit") -> float:
        if self.end_order and self.end_order[:-1] == earlier.end_order[:-1]:
            return (self.end_order[-1] - earlier.end_order[-1]) / 1e9
        return self.ended_at - earlier.ended_at


def _outranks(earlier: Exit, later: Exit) -> bool:
    """Whether `earlier` remains the last exit although `later` ended after it."""
    if not earlier.crashed or earlier.program != later.program:
        return False
    if not (later.is_helper or later.is_child_of(earlier)):
        # A new run replaces an old one. A master that exits does not hide its worker's crash.
        is_its_master = earlier.is_child_of(later) and later.seconds >= later.seconds_after(earlier)
        return is_its_master and not later.crashed and earlier.held_far_more_than(later)
    if earlier.held_far_more_than(later):
        return True
    if later.held_far_more_than(earlier) and later.crashed:
        return False
    # A launcher forks the service and leaves at once through _exit, as daemon(3) does.
    gap = later.seconds_after(earlier)
    if gap > earlier.seconds and gap - later.seconds < _LAUNCH_SECONDS:
        return False
    if not earlier.is_helper or later.is_child_of(earlier):
        return True
    return not later.crashed and not later.held_far_more_than(earlier)


def last_exit(exits: Iterable[tuple[Key, Exit]], name: str) -> Key | None:
    """The key of the last exit of the program, or of the executable, with this name."""
    found = [item for item in exits if name in (item[1].program, item[1].executable)]
    # Another user must not answer for a program by giving an executable its name.
    if owners := {exit_.user_id for _, exit_ in found if exit_.program == name}:
        found = [item for item in found if item[1].user_id in owners]
    last_by_program: dict[str, tuple[Key, Exit]] = {}
    for key, exit_ in sorted(found, key=lambda item: item[1].when):
        last = last_by_program.get(exit_.program)
        if not last or not _outranks(last[1], exit_):
            last_by_program[exit_.program] = key, exit_
    lasts = sorted(last_by_program.values(), key=lambda item: item[1].when)
    return lasts[-1][0] if lasts else None


def last_exit_among(processes: Iterable[Process], name: str) -> Process | None:
    ended = [process for process in processes if not process.running]
    index = last_exit(enumerate(map(Exit.of, ended)), name)
    return None if index is None else ended[index]


class _Worth(IntEnum):
    """When room is short, the exits of the lowest worth go first."""

    HELPER = 0
    EARLIER_EXIT = 1
    EARLIER_CRASH = 2
    LAST_EXIT = 3
    LAST_CRASH = 4

    @classmethod
    def of(cls, exit_: Exit, *, is_last: bool) -> "_Worth":
        crashed = exit_.crashed and (not exit_.is_helper or exit_.held_bytes > _LITTLE_BYTES)
        if is_last:
            return cls.LAST_CRASH if crashed else cls.LAST_EXIT
        if crashed:
            return cls.EARLIER_CRASH
        return cls.HELPER if exit_.is_helper else cls.EARLIER_EXIT


class _Kept(NamedTuple):
    exit: Exit
    size: int
    user: int | None
    worth: _Worth


class KeptExits(Generic[Key]):
    """The exits that a store holds, and which of them it should drop next.

    The daemon has one for the ended processes in memory, and one for the captures on disk.
    """

    # Each worth keeps its newest 1 in so many of a user's exits. Otherwise a store that is full
    # of old crashes would drop every new helper at once.
    _RESERVED_SHARE = 16

    def __init__(self) -> None:
        self.size = 0  # the sum of the sizes, in the store's own unit
        self._kept: dict[Key, _Kept] = {}
        self._last_by_program: dict[str, Key] = {}
        # By user and worth, the keys from oldest to newest. The dictionaries are ordered sets.
        self._queues: dict[int | None, dict[_Worth, dict[Key, None]]] = {}
        self._counts: Counter[int | None] = Counter()
        self._sizes: Counter[int | None] = Counter()

    def __len__(self) -> int:
        return len(self._kept)

    def __contains__(self, key: Key) -> bool:
        return key in self._kept

    def items(self) -> list[tuple[Key, Exit]]:
        return [(key, kept.exit) for key, kept in self._kept.items()]

    def _enqueue(self, key: Key, kept: _Kept) -> None:
        self._kept[key] = kept
        self._queues.setdefault(kept.user, defaultdict(dict))[kept.worth][key] = None

    def _replaces_last(self, exit_: Exit) -> bool:
        """If this becomes its program's last exit, lowers the worth of the one that was."""
        if (key := self._last_by_program.get(exit_.program)) is None:
            return True
        last = self._kept[key]
        if last.exit.when <= exit_.when:
            replaces = not _outranks(last.exit, exit_)
        else:
            replaces = _outranks(exit_, last.exit)
        if replaces:
            del self._queues[last.user][last.worth][key]
            self._enqueue(key, last._replace(worth=_Worth.of(last.exit, is_last=False)))
        return replaces

    def add(self, key: Key, exit_: Exit, size: int, user: int | None) -> None:
        """`user` is the one whose share it counts against."""
        if is_last := self._replaces_last(exit_):
            self._last_by_program[exit_.program] = key
        self._enqueue(key, _Kept(exit_, 0, user, _Worth.of(exit_, is_last=is_last)))
        self._counts[user] += 1
        self.resize(key, size)

    def resize(self, key: Key, size: int) -> None:
        kept = self._kept[key]
        self._kept[key] = kept._replace(size=size)
        self._sizes[kept.user] += size - kept.size
        self.size += size - kept.size

    def remove(self, key: Key) -> None:
        self.resize(key, 0)
        kept = self._kept.pop(key)
        del self._queues[kept.user][kept.worth][key]
        if self._last_by_program.get(kept.exit.program) == key:
            del self._last_by_program[kept.exit.program]
        self._counts[kept.user] -= 1
        if not self._counts[kept.user]:
            del self._counts[kept.user], self._sizes[kept.user], self._queues[kept.user]

    def next_to_drop(self, *, by_count: bool) -> Key:
        """The oldest exit of the lowest worth, from the user who has the most exits (`by_count`)
        or takes the most room. So one user's flood never costs another user anything."""
        usage = self._counts if by_count else self._sizes
        user = max(usage, key=usage.__getitem__)
        queues = [(worth, keys) for worth, keys in sorted(self._queues[user].items()) if keys]
        reserved = self._counts[user] // self._RESERVED_SHARE
        # No reserve is kept at the cost of a last exit.
        ample = (
            keys for worth, keys in queues if worth < _Worth.LAST_EXIT and len(keys) > reserved
        )
        return next(iter(next(ample, queues[0][1])))

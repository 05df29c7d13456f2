"""Keeps track of a namespace's processes: opens new segments, and retires ended processes.

A segment is the file in /dev/shm that one process writes, and a namespace is the prefix of those
files' names. A segment that has been found is in one of three places:

- `_targets`: it is open, and the pump (the engine's thread) reads its events.
- `_waiting`: its process runs, but it has not been opened, usually for lack of room.
- `_backlog`: its process ended before it could be opened. It is read once and removed.

To retire a process is to take its final snapshot, pass that to `on_ended`, and remove its segment.

`open_new` runs on the event loop, which is never busy for long, because a new process waits only
briefly for its segment to be opened. Every other method runs on the daemon's one snapshot thread,
so a process is never seen both as running and as ended, or as neither.
"""

import errno
import itertools
import time
from collections import Counter
from collections.abc import Callable, Container

from collector import namespace
from collector.base.errors import Level, RecurringFailure, reason, say
from collector.daemon.backlog import Backlog, EndedSegment, if_ended
from collector.daemon.budget import MOST_PROCESSES, Budget
from collector.daemon.end_order import EndOrder
from collector.daemon.program_names import ProgramNames
from collector.daemon.relatives import Relatives, may_have_been_a_launcher
from collector.engine import Pump, SiteDetail
from collector.layout import SEGMENT_FORKED
from collector.model import Process
from collector.reading.discovery import Discovery
from collector.reading.target import Target
from collector.ring import Segment, SegmentError, turn_away
from collector.storage.exits import INDEPENDENT_AFTER_SECONDS, Exit, KeptExits
from collector.storage.fair_shares import is_trusted, may_take

# One pass reads all of an ended process's events, unless a forged segment has them out of order.
_MOST_FINAL_PASSES = 100
_TEMPORARY_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_NAME_RENEWAL_SECONDS = 10
# While the backlog keeps being refilled, work on it pauses this often to let requests through.
_BACKLOG_TURN_SECONDS = 0.25
# How many of the most recently ended processes are searched for an ended process's parent.
_RECENT_PARENTS = 256


def _records(process: Process) -> int:
    """A measure of the memory that a snapshot takes."""
    parts = process.locations, process.modules, process.spans, process.history
    # Sites are stored compactly, so one with its frames takes a quarter of another record's memory.
    return sum(map(len, parts)) + len(process.sites) // 4


class Tracker:
    def __init__(
        self,
        space: namespace.Namespace,
        pump: Pump,
        budget: Budget,
        on_ended: Callable[[Process], None],
        names: ProgramNames | None = None,
    ) -> None:
        """`on_ended` gets each final snapshot, while the process's segment still exists."""
        self._discovery = Discovery(space)
        self._pump = pump
        self._budget = budget
        self._on_ended = on_ended
        self.names = names or ProgramNames()
        self._relatives = Relatives()
        self.end_order = EndOrder()
        self._renewed_at = self._progressed_at = time.monotonic()
        # When we last looked for ended processes, and when we last found a new segment.
        self._checked_ns = self._discovered_ns = 0
        self._targets: dict[str, Target] = {}  # by file name
        # The running processes that there is no room for yet: ids by file name, oldest first.
        self._waiting: dict[str, str] = {}
        self._users_of_waiting: dict[str, int | None] = {}
        self._left_waiting: tuple[str, ...] = ()  # those that the last `open_new` could not open
        self._turned_away: set[str] = set()  # those that were told not to wait for us
        self._backlog = Backlog(max(MOST_PROCESSES, budget.retention.processes))
        self._full_backlog = RecurringFailure()
        self._rejected: set[str] = set()  # unreadable segments, to remove when their processes end
        # The final snapshots that are still kept, in the order of their retirement.
        self._ended: dict[int, Process] = {}
        self._kept: KeptExits[int] = KeptExits()
        self._serial_numbers = itertools.count()
        self.is_closing = False  # once set, the backlog is left for the next daemon
        # A hook that gets each ended process and its final snapshot, while its segment is open.
        self.before_retiring: Callable[[Target, Process], None] = lambda _target, _process: None
        # "rejected"     segments that could not be read
        # "turned_away"  running processes that there was no room for
        # "omitted"      ended processes whose snapshots are no longer kept
        # "unread"       ended processes that were dropped from the backlog
        # "events", "lost_events"  sums over the ended processes
        self.counts: Counter[str] = Counter()

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(self._targets.values())

    @property
    def ended(self) -> tuple[Process, ...]:
        return tuple(self._ended.values())

    @property
    def omitted_processes(self) -> int:
        """How many ended processes a report lacks."""
        return self.counts["omitted"] + self.counts["unread"]

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def stalled_seconds(self) -> float:
        """How long ago the snapshot thread last made progress. Any thread may ask."""
        return time.monotonic() - self._progressed_at

    def is_waiting(self, id_: str) -> bool:
        """Whether this process's segment was found, and has not been opened yet."""
        return id_ in self._backlog or id_ in self._waiting.values()

    def _reject(self, file_name: str, why: str) -> None:
        """Warns of an unreadable segment, and notes it for removal when its process ends."""
        say(f"set aside {namespace.SHM_FOLDER / file_name}: {why}", Level.WARNING)
        self.counts["rejected"] += 1
        self._rejected.add(file_name)

    def _named(self, target: Target) -> Target:
        """Gives a target the program name that its user may have; see program_names.py."""
        header = target.segment.header
        # A child under release 0.1.0's agent, which ended before its command line was read.
        is_nameless = not target.executable and header.flags & SEGMENT_FORKED
        wanted = header.parent_pid, target.executable or target.program, target.segment.owner
        for parent in self.targets if is_nameless or target.takes_parents_name else ():
            if (parent.segment.header.pid, parent.executable, parent.segment.owner) == wanted:
                target.program, target.executable = parent.program, parent.executable
        target.program, target.executable = self.names.names_for(
            target.program,
            target.executable,
            target.segment.owner,
            lambda name: self._relatives.have_name(target, self.targets, name),
            claims=not may_have_been_a_launcher(target),
        )
        self._relatives.note(target)
        return target

    def _open(self, file_name: str, id_: str) -> Target | None:
        """None if the segment has gone or is unreadable. Raises OSError if it may work later."""
        try:
            segment = Segment(file_name)
            try:
                return self._named(Target(id_, segment))
            except SegmentError:
                segment.close()
                raise
        except FileNotFoundError:
            pass
        except SegmentError as error:
            self._reject(file_name, str(error))
        except OSError as error:
            if error.errno in _TEMPORARY_ERRORS:
                raise
            self._reject(file_name, reason(error))
        return None

    def _add_to_backlog(self, segments: list[EndedSegment]) -> None:
        if dropped := self._backlog.add(segments):
            self.counts["unread"] += dropped
            self._full_backlog.happened(
                "processes are ending faster than they can be read, so the smallest are dropped; "
                "the totals will lack their allocations"
            )

    def _find_new(self, first: Container[str]) -> None:
        """Puts each new segment in `_waiting`, or in the backlog if its process has ended."""
        self._waiting = self._discovery.still_there(self._waiting)
        ended = []
        for file_name, id_ in self._discovery.new_segments().items():
            self._discovered_ns = time.monotonic_ns()
            if id_ not in first and (segment := if_ended(file_name, id_)):
                ended.append(segment)
            elif file_name not in self._targets:
                self._waiting[file_name] = id_
        self._add_to_backlog(ended)
        if first:
            self._waiting = dict(sorted(self._waiting.items(), key=lambda s: s[1] not in first))

    def open_new(self, first: Container[str] = ()) -> None:
        """Opens the segments that have appeared.

        The processes whose ids are in `first` go before all others. After a restart, those are the
        ones that the previous daemon followed.
        """
        self._find_new(first)
        self._users_of_waiting = {
            name: self._users_of_waiting.get(name) or namespace.owner_of(name)
            for name in self._waiting
        }
        if self._waiting:
            self._open_waiting()
        self._left_waiting = tuple(self._waiting)

    def _open_waiting(self) -> None:
        """Opens waiting segments while there is room, and their users are within a fair share."""
        held: Counter[int | None] = Counter(target.segment.owner for target in self.targets)
        for file_name, user in self._users_of_waiting.items():
            free = self._budget.processes - len(self._targets)
            if not may_take(free, 0 if is_trusted(user) else held[user]):
                if file_name not in self._turned_away:
                    self._move_to_backlog_if_ended(file_name)
                continue
            try:
                target = self._open(file_name, self._waiting[file_name])
            except OSError:
                return
            del self._waiting[file_name]
            if target:
                held[target.segment.owner] += 1
                self._pump.add(target.segment.engine.reader)
                # This comes last, since the snapshot thread may then retire it at once.
                self._targets[file_name] = target

    def _move_to_backlog_if_ended(self, file_name: str) -> None:
        if segment := if_ended(file_name, self._waiting[file_name]):
            del self._waiting[file_name]
            self._add_to_backlog([segment])

    def _turn_away_waiting(self) -> None:
        """Tells the processes that have no room not to wait for us. They keep their place in line,
        and their segments are removed if they end before their turn."""
        for file_name in filter(self._waiting.__contains__, self._left_waiting):
            if file_name not in self._turned_away:
                if not self._turned_away:
                    room = len(self._targets)
                    say(f"there is room for {room} processes; more must wait", Level.WARNING)
                turn_away(file_name)
                self._turned_away.add(file_name)
                self.counts["turned_away"] += 1
            namespace.remove_if_abandoned(file_name)

    def remember(self, process: Process) -> None:
        """Keeps a final snapshot for reports, and drops others if that passes the limits."""
        retention, key = self._budget.retention, next(self._serial_numbers)
        self._ended[key] = process
        self._kept.add(key, Exit.of(process), _records(process), process.user_id)
        while (too_many := len(self._kept) > retention.processes) or (
            len(self._kept) > 1 and self._kept.size > retention.records
        ):
            self._kept.remove(key := self._kept.next_to_drop(by_count=too_many))
            del self._ended[key]
            self.counts["omitted"] += 1

    def account_for(self, process: Process) -> None:
        """Takes in the final snapshot of a process that has just been found to have ended."""
        self.counts.update(events=process.events, lost_events=process.lost_events)
        self._on_ended(process)
        self.remember(process)

    def _is_helper(self, target: Target, ending: Exit) -> bool:
        """Whether an ended process was a worker or helper of another one of its program."""
        # A short-lived fork counts even if we do not know its parent, since a parent that never
        # allocates has no segment.
        if target.segment.header.flags & SEGMENT_FORKED and (
            ending.seconds < INDEPENDENT_AFTER_SECONDS
        ):
            return True
        parent = ending.parent_pid, ending.program
        return any((t.segment.header.pid, t.program) == parent for t in self.targets) or any(
            (process.pid, process.program) == parent
            and ending.seconds_after(Exit.of(process)) < INDEPENDENT_AFTER_SECONDS
            for process in itertools.islice(reversed(self._ended.values()), _RECENT_PARENTS)
        )

    def _retire(self, target: Target, alive_at_ns: int = 0) -> None:
        """Reads an ended process's last events, takes its final snapshot and removes its segment.

        `alive_at_ns` is taken as the time of its end if it left none itself, as when it was killed.
        """
        self._progressed_at, segment = time.monotonic(), target.segment
        self._pump.remove(segment.engine.reader)
        for _ in range(_MOST_FINAL_PASSES):
            if not segment.engine.reader.drain():
                break
        process = target.snapshot(SiteDetail.ALL, running=False)
        process = process._replace(end_order=self.end_order.of(segment, alive_at_ns))
        process = process._replace(is_helper=self._is_helper(target, Exit.of(process)))
        if damage := target.damage():
            self._reject(segment.file_name, damage)
        self.before_retiring(target, process)
        self.account_for(process)
        namespace.remove(segment.file_name)
        target.close()
        self._targets.pop(segment.file_name, None)

    def _retire_backlog(self) -> None:
        """Retires the backlog one segment at a time, so that thousands take no extra memory."""
        arrivals, turn_ends_at = self._backlog.arrivals, time.monotonic() + _BACKLOG_TURN_SECONDS
        while not self.is_closing and (segment := self._backlog.take()):
            try:
                target = self._open(segment.file_name, segment.process_id)
            except OSError:
                self._backlog.put_back(segment)
                return
            if target:
                self._retire(target)
            if self._backlog.arrivals > arrivals and time.monotonic() > turn_ends_at:
                return
        self._full_backlog.is_over()

    def retire_ended(self) -> None:
        """Retires every process that has ended, unless a flood keeps refilling the backlog."""
        self._progressed_at = time.monotonic()
        if self._progressed_at - self._renewed_at > _NAME_RENEWAL_SECONDS:
            self._renewed_at = self._progressed_at
            self.names.renew(target.program for target in self.targets)
        last_checked_ns, self._checked_ns = self._checked_ns, time.monotonic_ns()
        ended = [t for t in self.targets if t.damage() or not t.segment.is_alive()]
        # A killed process ended at some time since the last check. Take the latest such time,
        # unless a process has started meanwhile: that may be its replacement, which came after.
        alive_at_ns = last_checked_ns if self._discovered_ns > last_checked_ns else self._checked_ns
        for target in ended:
            self._retire(target, alive_at_ns)
        self._retire_backlog()
        if not ended:
            self._turn_away_waiting()
        self._turned_away.intersection_update(tuple(self._waiting))
        self._discovery.remove_unfinished()
        for file_name in tuple(self._rejected):
            namespace.remove_if_abandoned(file_name)
            if not (namespace.SHM_FOLDER / file_name).exists():
                self._rejected.discard(file_name)

    def running(self, detail: SiteDetail) -> list[Process]:
        processes = []
        for target in self.targets:
            processes.append(target.snapshot(detail))
            self._progressed_at = time.monotonic()
        return processes

    def with_new_locations(self) -> list[Process]:
        """Snapshots of the processes that have new code addresses, whose symbols are needed."""
        return [t.snapshot(SiteDetail.NONE) for t in self.targets if t.has_new_locations()]

    def close(self) -> None:
        """Leaves the segments of running processes for the next daemon."""
        while self._targets:
            self._targets.popitem()[1].close()

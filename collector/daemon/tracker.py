"""The processes of a namespace, as they come and go.

`open_new` belongs to the event loop, where nothing slow runs. Every other method belongs to one
bookkeeping thread, so a process is never seen both as running and as ended, or as neither.
"""

import errno
import time
from collections import Counter, deque
from collections.abc import Callable, Container

from collector import namespace
from collector.base.errors import Level, reason, say
from collector.daemon.budget import Budget
from collector.daemon.program_names import ProgramNames
from collector.engine import Pump, SiteDetail
from collector.model import Process
from collector.reading import procfs
from collector.reading.discovery import Discovery
from collector.reading.target import Target
from collector.ring import Segment, SegmentError, turn_away
from collector.storage.fair_shares import is_trusted, may_take, of_heaviest_user

# With rising stamps one pass empties a dead process's lanes. Only a hostile file needs many.
_MOST_FINAL_PASSES = 100
_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_RENEWAL_SECONDS = 10


def _records(process: Process) -> int:
    parts = process.locations, process.modules, process.spans, process.history
    # A site is a row of columns and a few frames, a quarter of the memory of the other records.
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
        """`on_ended` is called while the process's segment still exists."""
        self._discovery = Discovery(space)
        self._pump = pump
        self._budget = budget
        self._on_ended = on_ended
        self.names = names or ProgramNames()
        self._renewed_at = self._moved_at = time.monotonic()
        self._targets: dict[str, Target] = {}
        # File names with their ids, oldest first, of the segments that there was no room for yet.
        self._waiting: dict[str, str] = {}
        self._users_of_waiting: dict[str, int | None] = {}
        # These had ended when they were found. The bookkeeper opens them one at a time, so that a
        # burst of thousands takes no memory.
        self._found_ended: deque[tuple[str, str]] = deque()
        self._turned_away: set[str] = set()
        self._left_waiting: tuple[str, ...] = ()  # by the last attempt to open them
        self._set_aside: set[str] = set()
        self._users_of_ended: Counter[int | None] = Counter()
        self._ended_records = 0
        self.is_closing = False  # what is not yet opened is left for the next daemon
        self.before_retiring: Callable[[Target, Process], None] = lambda _target, _process: None
        self.ended: deque[Process] = deque()
        # "rejected" segments, "turned_away" and "omitted" processes; the ended ones' "events" and
        # "lost_events".
        self.counts: Counter[str] = Counter()

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(self._targets.values())

    def stalled_seconds(self) -> float:
        """Since the bookkeeper last got on with its work. Any thread may ask."""
        return time.monotonic() - self._moved_at

    def is_waiting(self, id_: str) -> bool:
        return id_ in self._waiting.values() or any(id_ == ended for _, ended in self._found_ended)

    def _reject(self, file_name: str, why: str) -> None:
        say(f"set aside {namespace.SHM_FOLDER / file_name}: {why}", Level.WARNING)
        self.counts["rejected"] += 1
        self._set_aside.add(file_name)

    def _named(self, target: Target) -> Target:
        def is_kin(name: str) -> bool:
            if not (pid := target.visible_pid):
                return False
            bearers = {t.visible_pid for t in self.targets if t.program == name} - {None}
            parents = map(procfs.parent_of, filter(None, bearers))
            return procfs.parent_of(pid) in bearers or pid in parents

        target.program = self.names.name_for(target.program, target.segment.owner, is_kin)
        return target

    def _open(self, file_name: str, id_: str) -> Target | None:
        """Raises OSError if it may work later."""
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
            if error.errno in _PASSING_ERRORS:
                raise
            self._reject(file_name, reason(error))
        return None

    def _find_new(self, first: Container[str]) -> None:
        self._waiting = self._discovery.still_there(self._waiting)
        ended = []
        for file_name, id_ in self._discovery.new_segments().items():
            if id_ not in first and (made_at := namespace.made_at_if_abandoned(file_name)):
                ended.append((made_at, file_name, id_))
            elif file_name not in self._targets:
                self._waiting[file_name] = id_
        self._found_ended.extend(entry[1:] for entry in sorted(ended))
        if first:
            self._waiting = dict(sorted(self._waiting.items(), key=lambda s: s[1] not in first))

    def open_new(self, first: Container[str] = ()) -> None:
        """The processes with the `first` ids are opened before all others, ended or not."""
        self._find_new(first)
        self._users_of_waiting = {
            name: self._users_of_waiting.get(name) or namespace.owner_of(name)
            for name in self._waiting
        }
        if self._waiting:
            self._open_waiting()
        self._left_waiting = tuple(self._waiting)

    def _open_waiting(self) -> None:
        held: Counter[int | None] = Counter(target.segment.owner for target in self.targets)
        for file_name, user in self._users_of_waiting.items():
            free = self._budget.processes - len(self._targets)
            if not may_take(free, 0 if is_trusted(user) else held[user]):
                continue
            try:
                target = self._open(file_name, self._waiting[file_name])
            except OSError:
                return
            del self._waiting[file_name]
            if target:
                held[target.segment.owner] += 1
                self._pump.add(target.segment.engine.reader)
                # Last, since the bookkeeper may retire it at once.
                self._targets[file_name] = target

    def _turn_away_waiting(self) -> None:
        """They stay in line, but must neither wait for us nor pile up once they have ended."""
        for file_name in filter(self._waiting.__contains__, self._left_waiting):
            if file_name not in self._turned_away:
                if not self._turned_away:
                    room = len(self._targets)
                    say(f"there is room for {room} processes; more must wait", Level.WARNING)
                turn_away(file_name)
                self._turned_away.add(file_name)
                self.counts["turned_away"] += 1
            namespace.remove_if_abandoned(file_name)

    def _omit_one(self) -> None:
        """The oldest, of the user who has most of what is short."""
        are_too_many = len(self.ended) > self._budget.retention.processes
        oldest = self.ended[0]
        if len(self._users_of_ended) > 1:
            weight = (lambda _: 1) if are_too_many else _records
            oldest = of_heaviest_user(self.ended, lambda process: process.user_id, weight)[0]
        del self.ended[next(i for i, process in enumerate(self.ended) if process is oldest)]
        self._users_of_ended -= Counter([oldest.user_id])
        self._ended_records -= _records(oldest)
        self.counts["omitted"] += 1

    def remember(self, process: Process) -> None:
        retention = self._budget.retention
        self.ended.append(process)
        self._users_of_ended[process.user_id] += 1
        self._ended_records += _records(process)
        while len(self.ended) > retention.processes or (
            len(self.ended) > 1 and self._ended_records > retention.records
        ):
            self._omit_one()

    def account_for(self, process: Process) -> None:
        self.counts.update(events=process.events, lost_events=process.lost_events)
        self._on_ended(process)
        self.remember(process)

    def _retire(self, target: Target) -> None:
        self._moved_at, segment = time.monotonic(), target.segment
        self._pump.remove(segment.engine.reader)
        for _ in range(_MOST_FINAL_PASSES):
            if not segment.engine.reader.drain():
                break
        process = target.snapshot(SiteDetail.ALL, running=False)
        if damage := target.damage():
            self._reject(segment.file_name, damage)
        self.before_retiring(target, process)
        self.account_for(process)
        namespace.remove(segment.file_name)
        segment.close()
        self._targets.pop(segment.file_name, None)

    def _retire_found_ended(self) -> None:
        for _ in range(len(self._found_ended)):
            if self.is_closing:
                return
            try:
                target = self._open(*self._found_ended[0])
            except OSError:
                return
            self._found_ended.popleft()
            if target:
                self._retire(target)

    def retire_ended(self) -> None:
        self._moved_at = time.monotonic()
        if self._moved_at - self._renewed_at > _RENEWAL_SECONDS:
            self._renewed_at = self._moved_at
            self.names.renew(target.program for target in self.targets)
        ended = [t for t in self.targets if t.damage() or not t.segment.is_alive()]
        for target in ended:
            self._retire(target)
        self._retire_found_ended()
        if not ended:
            self._turn_away_waiting()
        self._turned_away.intersection_update(tuple(self._waiting))
        self._discovery.remove_unfinished()
        for file_name in tuple(self._set_aside):
            namespace.remove_if_abandoned(file_name)
            if not (namespace.SHM_FOLDER / file_name).exists():
                self._set_aside.discard(file_name)

    def running(self, detail: SiteDetail) -> list[Process]:
        processes = []
        for target in self.targets:
            processes.append(target.snapshot(detail))
            self._moved_at = time.monotonic()
        return processes

    def with_new_locations(self) -> list[Process]:
        return [t.snapshot(SiteDetail.NONE) for t in self.targets if t.has_new_locations()]

    def close(self) -> None:
        """Leaves the segments of running processes for the next daemon."""
        while self._targets:
            self._targets.popitem()[1].segment.close()

"""The processes of a namespace, as they come and go.

`attach_new` belongs to the event loop, where nothing slow runs. Every other method belongs to one
bookkeeping thread, so a process is never seen both as running and as ended, or as neither.
"""

import errno
from collections import Counter, deque
from collections.abc import Callable, Container

from collector import namespace
from collector.budget import Budget
from collector.discovery import Discovery
from collector.engine import Pump, SiteDetail
from collector.errors import reason, say
from collector.model import Process
from collector.ring import Segment, SegmentError, turn_away
from collector.target import Target

# With rising stamps one pass empties a dead process's lanes. Only a hostile file needs many.
_MOST_FINAL_PASSES = 100
_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def _records(process: Process) -> int:
    return len(process.sites) + len(process.locations) + len(process.modules)


class Tracker:
    def __init__(
        self,
        space: namespace.Namespace,
        pump: Pump,
        budget: Budget,
        on_ended: Callable[[Process], None],
    ) -> None:
        """`on_ended` is called while the process's segment still exists."""
        self._discovery = Discovery(space)
        self._pump = pump
        self._budget = budget
        self._on_ended = on_ended
        self._targets: dict[str, Target] = {}
        # File names with their ids, oldest first, of the segments that there was no room for yet.
        self._waiting: dict[str, str] = {}
        # These had ended when they were found. The bookkeeper opens them one at a time, so that a
        # burst of thousands takes no memory.
        self._found_ended: deque[tuple[str, str]] = deque()
        self._turned_away: set[str] = set()
        self._is_out_of_resources = False
        self._set_aside: set[str] = set()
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

    def is_waiting(self, id_: str) -> bool:
        return id_ in self._waiting.values() or any(id_ == ended for _, ended in self._found_ended)

    def _reject(self, file_name: str, why: str) -> None:
        say(f"set aside {namespace.SHM_FOLDER / file_name}: {why}")
        self.counts["rejected"] += 1
        self._set_aside.add(file_name)

    def _open(self, file_name: str, id_: str) -> Target | None:
        """Raises OSError if it may work later."""
        try:
            segment = Segment(file_name)
            try:
                return Target(id_, segment)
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

    def attach_new(self, first: Container[str] = ()) -> None:
        """The processes with the `first` ids are attached before all others, ended or not."""
        self._find_new(first)
        self._is_out_of_resources = False
        while self._waiting and len(self._targets) < self._budget.processes:
            file_name, id_ = next(iter(self._waiting.items()))
            try:
                target = self._open(file_name, id_)
            except OSError:
                self._is_out_of_resources = True
                return
            del self._waiting[file_name]
            if target:
                self._pump.add(target.segment.engine.reader)
                # Last, since the bookkeeper may retire it at once.
                self._targets[file_name] = target

    def _turn_away_waiting(self) -> None:
        """They stay in line, but must neither wait for us nor pile up once they have ended."""
        for file_name in tuple(self._waiting):
            if file_name not in self._turned_away:
                if not self._turned_away:
                    say(f"there is room for {len(self._targets)} processes; more must wait")
                turn_away(file_name)
                self._turned_away.add(file_name)
                self.counts["turned_away"] += 1
            namespace.remove_if_abandoned(file_name)

    def remember(self, process: Process) -> None:
        retention = self._budget.retention
        self.ended.append(process)
        self._ended_records += _records(process)
        while len(self.ended) > retention.processes or (
            len(self.ended) > 1 and self._ended_records > retention.records
        ):
            self._ended_records -= _records(self.ended.popleft())
            self.counts["omitted"] += 1

    def account_for(self, process: Process) -> None:
        self.counts.update(events=process.events, lost_events=process.lost_events)
        self._on_ended(process)
        self.remember(process)

    def _retire(self, target: Target) -> None:
        segment = target.segment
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
        is_full = self._is_out_of_resources or len(self._targets) >= self._budget.processes
        ended = [t for t in self.targets if t.damage() or not t.segment.is_alive()]
        for target in ended:
            self._retire(target)
        self._retire_found_ended()
        if is_full and not ended:
            self._turn_away_waiting()
        self._turned_away.intersection_update(tuple(self._waiting))
        self._discovery.remove_unfinished()
        for file_name in tuple(self._set_aside):
            namespace.remove_if_abandoned(file_name)
            if not (namespace.SHM_FOLDER / file_name).exists():
                self._set_aside.discard(file_name)

    def running(self, detail: SiteDetail) -> list[Process]:
        return [target.snapshot(detail) for target in self.targets]

    def with_new_locations(self) -> list[Process]:
        return [t.snapshot(SiteDetail.NONE) for t in self.targets if t.has_new_locations()]

    def close(self) -> None:
        """Leaves the segments of running processes for the next daemon."""
        while self._targets:
            self._targets.popitem()[1].segment.close()

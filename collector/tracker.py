"""The processes of a namespace, as they come and go.

`attach_new` belongs to the event loop, where nothing slow runs. Every other method belongs to one
bookkeeping thread, so a process is never seen both as running and as ended, or as neither.
"""

import errno
from collections import deque
from typing import NamedTuple

from collector import namespace
from collector.engine import Pump, SiteDetail
from collector.errors import reason, say
from collector.model import Process
from collector.ring import Discovery, Segment, SegmentError
from collector.target import Target

# With rising stamps one pass empties a dead process's lanes. Only a hostile file needs many.
_MOST_FINAL_PASSES = 100
_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Retention(NamedTuple):
    """How much is kept of ended processes. The latest always stays."""

    processes: int
    records: int  # sites, locations and modules, which take most of the memory


def _records(process: Process) -> int:
    return len(process.sites) + len(process.locations) + len(process.modules)


class Tracker:
    def __init__(self, space: namespace.Namespace, pump: Pump, retention: Retention) -> None:
        self._discovery = Discovery(space)
        self._pump = pump
        self._retention = retention
        self._targets: dict[str, Target] = {}
        self._set_aside: set[str] = set()
        self._ended_records = 0
        self.ended: deque[Process] = deque()
        self.omitted = 0
        self.rejected = 0

    def _reject(self, file_name: str, why: str) -> None:
        say(f"set aside {namespace.SHM_FOLDER / file_name}: {why}")
        self.rejected += 1
        self._set_aside.add(file_name)

    def _attach(self, file_name: str, id_: str) -> None:
        segment = Segment(file_name)
        try:
            target = Target(id_, segment)
        except SegmentError:
            segment.close()
            raise
        self._pump.add(segment.engine.reader)
        # Last, since the bookkeeper may retire it at once.
        self._targets[file_name] = target

    def attach_new(self) -> None:
        for file_name, id_ in self._discovery.new_segments().items():
            try:
                if file_name not in self._targets:
                    self._attach(file_name, id_)
            except FileNotFoundError:
                pass
            except SegmentError as error:
                self._reject(file_name, str(error))
            except OSError as error:
                if error.errno in _PASSING_ERRORS:
                    self._discovery.report_again(file_name)
                else:
                    self._reject(file_name, reason(error))

    def _remember(self, process: Process) -> None:
        self.ended.append(process)
        self._ended_records += _records(process)
        while len(self.ended) > self._retention.processes or (
            len(self.ended) > 1 and self._ended_records > self._retention.records
        ):
            self._ended_records -= _records(self.ended.popleft())
            self.omitted += 1

    def _retire(self, target: Target) -> Process:
        segment = target.segment
        self._pump.remove(segment.engine.reader)
        for _ in range(_MOST_FINAL_PASSES):
            if not segment.engine.reader.drain():
                break
        process = target.snapshot(SiteDetail.ALL, running=False)
        if damage := target.damage():
            self._reject(segment.file_name, damage)
        namespace.remove(segment.file_name)
        segment.close()
        del self._targets[segment.file_name]
        self._remember(process)
        return process

    def retire_ended(self) -> list[Process]:
        ended = [
            self._retire(target)
            for target in tuple(self._targets.values())
            if target.damage() or not target.segment.is_alive()
        ]
        self._discovery.remove_unfinished()
        for file_name in tuple(self._set_aside):
            namespace.remove_if_abandoned(file_name)
            if not (namespace.SHM_FOLDER / file_name).exists():
                self._set_aside.discard(file_name)
        return ended

    def running(self, detail: SiteDetail) -> list[Process]:
        return [target.snapshot(detail) for target in tuple(self._targets.values())]

    def running_pids(self) -> set[int]:
        return {target.segment.header.pid for target in tuple(self._targets.values())}

    def with_new_locations(self) -> list[Process]:
        targets = tuple(self._targets.values())
        return [
            target.snapshot(SiteDetail.NONE) for target in targets if target.has_new_locations()
        ]

    def close(self) -> None:
        """Leaves the segments of running processes for the next daemon."""
        while self._targets:
            self._targets.popitem()[1].segment.close()

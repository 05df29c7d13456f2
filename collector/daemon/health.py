"""The daemon's metrics about itself, and its warnings about processes that it cannot see."""

import os

from collector.base.errors import Level, RecurringFailure, say
from collector.daemon.budget import Budget
from collector.daemon.tracker import Tracker
from collector.layout import Unobserved
from collector.metrics.series import Series
from collector.model import Process
from collector.namespace import SHM_FOLDER, Namespace, is_shm_full, shm_free_bytes
from collector.reading.procfs import resident_bytes
from collector.reading.unobserved import unobserved_processes
from collector.storage.post_mortems import ExitArchive
from collector.views.unobserved import unobserved_note


class Health:
    def __init__(
        self, space: Namespace, tracker: Tracker, budget: Budget, exits: ExitArchive | None
    ) -> None:
        self._namespace = space
        self._tracker, self._budget, self._exits = tracker, budget, exits
        self._full_shm = RecurringFailure()
        self._logged_causes: set[Unobserved] = set()
        self.scrape_seconds: float | None = None

    def drain_lag(self) -> float:
        """The age of the oldest unread event, in seconds. Ask before a snapshot reads them all."""
        return max((t.segment.engine.reader.lag() for t in self._tracker.targets), default=0)

    def unobserved(self) -> tuple[int, ...]:
        """How many processes had events but got no segment, by cause."""
        return unobserved_processes(self._namespace)

    def log_unobserved(self) -> None:
        """Logs the first process that goes unobserved for each cause."""
        for cause, count in zip(Unobserved, self.unobserved(), strict=True):
            if count and cause not in self._logged_causes:
                self._logged_causes.add(cause)
                say(unobserved_note(cause, count), Level.WARNING)

    def watch_shm(self) -> None:
        """Logs when /dev/shm fills up, since new processes then go unseen."""
        if not is_shm_full():
            self._full_shm.is_over()
            return
        self._full_shm.happened(
            f"{SHM_FOLDER} is full: new processes are not seen, and others may lose events"
        )

    def series(self, running: list[Process], drain_lag: float) -> Series:
        counts = self._tracker.counts
        values = {
            "drain_lag_seconds": drain_lag,
            "events_total": counts["events"] + sum(process.events for process in running),
            "lost_events_total": counts["lost_events"] + sum(p.lost_events for p in running),
            "rejected_segments_total": counts["rejected"],
            "resident_bytes": resident_bytes(os.getpid()),
            "memory_limit_bytes": self._budget.memory_bytes,
            "shm_free_bytes": shm_free_bytes(),
            "scrape_duration_seconds": self.scrape_seconds,
        }
        series: Series = {f"itt_collector_{k}": {(): v} for k, v in values.items() if v is not None}
        series["itt_collector_overflows_total"] = {
            ("processes",): counts["turned_away"],
            ("user_programs",): self._tracker.names.refused,
            ("ended_processes",): counts["omitted"],
            ("ended_backlog",): counts["unread"],
            ("exit_captures",): self._exits.dropped if self._exits else 0,
        }
        series["itt_collector_unobserved_processes_total"] = {
            (cause.name.lower(),): count
            for cause, count in zip(Unobserved, self.unobserved(), strict=True)
        }
        return series

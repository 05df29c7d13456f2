"""Fetches what `top` shows. It blocks, and runs outside the screen's event loop."""

from typing import NamedTuple

from collector.analysis.call_tree import CallTree
from collector.analysis.selection import Selection
from collector.analysis.trends import Growth, Trends
from collector.arrays import np
from collector.base.errors import UserError
from collector.base.times import AFTER_WARM_UP, Since
from collector.client import loading
from collector.model import Process, Report
from collector.sites import Sites
from collector.views.text.status import in_order

# In a younger process, growth is mostly its start-up, so it counts from when it is first shown.
_TELLING_HISTORY_SECONDS = 60


class ProcessSites(NamedTuple):
    """One process's sites, with what `top` adds to them."""

    process: Process
    tree: CallTree
    growth: Growth  # unknown until a second look, and after a gap
    growth_seconds: float | None  # how long ago the baseline was taken
    suspect_rows: set[int]


class _Baseline(NamedTuple):
    """What a process's sites held when it was first shown."""

    taken_at: float
    sites: Sites  # only the column of live bytes
    continuity: object


def _continuity(process: Process) -> object:
    """A value that changes at a gap, and when another daemon starts the process's history anew."""
    if process.complete:
        return None
    return process.lost_events, process.incomplete_reasons, [p.seconds for p in process.history[:1]]


class Feed:
    def __init__(self, name: str | None, selection: Selection, since: Since) -> None:
        self._name, self._selection, self._since = name, selection, since
        self._is_zeroed = False
        self.mismatch: str | None = None  # why the selection leaves none of the daemon's processes
        self.title = loading.daemon_url(name) or str(name)
        self._capture = None if loading.daemon_url(name) else loading.load(name, selection)
        self._baselines: dict[str, _Baseline] = {}

    @property
    def is_live(self) -> bool:
        return self._capture is None

    def _url(self) -> str:
        """The daemon's URL.

        It is looked up each time, since a local daemon may come back at another port.
        """
        self.title = str(loading.daemon_url(self._name))
        return self.title

    def _selected(self, report: Report) -> Report:
        """Applies the selection. A process that is missing may yet start, so it is no error."""
        self.mismatch = None
        try:
            return self._selection.require(report)
        except UserError as error:
            self.mismatch = str(error) if report.processes else None
            return self._selection.apply(report)

    def overview(self) -> Report:
        report = self._capture or self._selected(loading.load_brief(self._url()))
        known = {process.id for process in report.processes}
        for id_ in set(self._baselines) - known:
            self._baselines.pop(id_, None)
        return report._replace(processes=tuple(in_order(report)))

    def reset_growth(self) -> None:
        self._baselines, self._is_zeroed = {}, True

    def sites(self, id_: str) -> ProcessSites | None:
        """One process's sites, or None if the daemon no longer knows the process."""
        wanted = Selection(process=id_, domain=self._selection.domain)
        report = wanted.apply(self._capture or loading.ask(self._url(), wanted.query()))
        if not report.processes:
            return None
        process = report.processes[0]
        trends = Trends(process, self._since)
        growth, seconds = self._growth_while_shown(process, report.taken_at)
        has_history = self._since != AFTER_WARM_UP or process.seconds >= _TELLING_HISTORY_SECONDS
        if has_history and not self._is_zeroed and trends.baseline_seconds is not None:
            growth, seconds = trends.growth(), process.seconds - trends.baseline_seconds
        suspects = {suspect.row for suspect in trends.suspects()}
        return ProcessSites(process, CallTree(process), growth, seconds, suspects)

    def _growth_while_shown(self, process: Process, now: float) -> tuple[Growth, float | None]:
        sites = process.sites
        if not process.running or not self.is_live:
            return Growth.unknown(len(sites)), None
        baseline = self._baselines.get(process.id)
        if not baseline or baseline.continuity != _continuity(process):
            live = Sites(sites.slots, {"live_bytes": sites.columns.get("live_bytes", b"")})
            self._baselines[process.id] = _Baseline(now, live, _continuity(process))
            return Growth.unknown(len(sites)), None
        then = baseline.sites.with_slots(sites.stored("slot")).column("live_bytes")
        is_known = sites.stored("unverified_blocks") == 0
        grown = (sites.column("live_bytes") - then).view(np.int64)
        return Growth(grown * is_known, is_known), now - baseline.taken_at

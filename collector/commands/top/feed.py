"""Fetches what `top` shows. It blocks, and runs outside the screen's event loop."""

import itertools
from typing import NamedTuple

from collector.analysis.call_tree import CallTree
from collector.analysis.pins import pins_of
from collector.analysis.scopes import growth_in_use
from collector.analysis.selection import Selection
from collector.analysis.trends import Growth, Suspect, Trends
from collector.analysis.whole_program import (
    WholeProgram,
    processes_with_id,
    program_in,
    smallest_visible_leak,
)
from collector.arrays import np
from collector.base.errors import UserError
from collector.base.times import AFTER_WARM_UP, Since
from collector.client import loading
from collector.client.credentials import without_password
from collector.commands.top import listing
from collector.model import Process, Report
from collector.sites import Sites
from collector.views.function_names import instance_names
from collector.views.text.answer import answer
from collector.views.text.fragmentation import is_fragmented

# In a younger process, growth is mostly its start-up, so it counts from when it is first shown.
_TELLING_HISTORY_SECONDS = 60


class Overview(NamedTuple):
    report: Report  # without sites
    entries: list[listing.Entry]


class ProcessSites(NamedTuple):
    """The sites of one process, or the summed sites of a program's, with what `top` adds."""

    process: Process
    workers: list[Process]  # the processes that were added up
    tree: CallTree
    instances: dict[str, str]  # by title, the names that tell a template's instances apart
    growth: Growth  # unknown until a second look, and after a gap
    growth_seconds: float | None  # how long ago the baseline was taken
    suspects: dict[int, tuple[Suspect, Process]]  # by row, each with the worker that has it
    smallest_visible_leak: int | None
    answer: str | None  # the sentence on what has grown
    pinned_bytes: dict[int, int]  # by slot, the free heap that a site's old blocks pin


class _Baseline(NamedTuple):
    """What a process's sites held when it was first shown."""

    taken_at: float
    sites: Sites  # only the column of live bytes
    latest: Process  # the latest snapshot, without its sites


def _has_gap_between(earlier: Process, later: Process) -> bool:
    """Whether events were lost between two snapshots, or a new daemon began counting anew."""
    if later.complete:
        return False
    # A new daemon's history starts at another time. An empty history that gains its first point is
    # still the same one.
    start_before, start_now = ([point.seconds for point in p.history[:1]] for p in (earlier, later))
    return (
        bool(start_before and start_before != start_now)
        or later.events < earlier.events
        or later.lost_events != earlier.lost_events
        or later.incomplete_reasons != earlier.incomplete_reasons
    )


class Feed:
    def __init__(self, name: str | None, selection: Selection, since: Since) -> None:
        self._name, self._selection, self._since = name, selection, since
        self._is_zeroed = False
        self.mismatch: str | None = None  # why the selection leaves none of the daemon's processes
        self.title = without_password(loading.daemon_url(name) or str(name))
        self._capture = None if loading.daemon_url(name) else loading.load(name, selection)
        self._baselines: dict[str, _Baseline] = {}

    @property
    def is_live(self) -> bool:
        return self._capture is None

    def _url(self) -> str:
        """The daemon's URL.

        It is looked up each time, since a local daemon may come back at another port.
        """
        url = str(loading.daemon_url(self._name))
        self.title = without_password(url)
        return url

    def _selected(self, report: Report) -> Report:
        """Applies the selection. A process that is missing may yet start, so it is no error."""
        self.mismatch = None
        try:
            return self._selection.require(report)
        except UserError as error:
            self.mismatch = str(error) if report.processes else None
            return self._selection.apply(report)

    def overview(self) -> Overview:
        report = self._capture or self._selected(
            loading.load_brief(self._url(), with_post_mortems=True)
        )
        known = {process.id for process in report.processes}
        for id_ in set(self._baselines) - known:
            self._baselines.pop(id_, None)
        return Overview(report, listing.entries(report))

    def reset_growth(self) -> None:
        self._baselines, self._is_zeroed = {}, True

    def sites(self, id_: str) -> ProcessSites | None:
        """The sites of a process or a program, or None if the daemon no longer knows it."""
        program = program_in(id_)
        wanted = Selection(program, id_ if program is None else None, self._selection.domain)
        report = wanted.apply(self._capture or loading.ask(self._url(), wanted.query()))
        if not (workers := processes_with_id(report.processes, id_)):
            return None
        whole, trends = WholeProgram(workers), [Trends(each, self._since) for each in workers]
        growths = [
            self._growth(*pair, report.taken_at) for pair in zip(workers, trends, strict=True)
        ]
        tree, memory = CallTree(whole.process), whole.process.memory
        pins = pins_of(whole) if memory and is_fragmented(memory) else []
        frames = map(tree.stacks.frames_at, range(len(whole.process.locations)))
        return ProcessSites(
            whole.process,
            workers,
            tree,
            instance_names(itertools.chain.from_iterable(frames)),
            growth_in_use(whole.process, whole.growth([growth for growth, _ in growths])),
            max((seconds for _, seconds in growths if seconds is not None), default=None),
            {row: pairs[0] for row, pairs in whole.suspects(trends).items()},
            smallest_visible_leak(trends),
            answer(workers, self._since),
            {whole.process.sites[row].slot: size for row, size, _ in pins},
        )

    def _growth(self, process: Process, trends: Trends, now: float) -> tuple[Growth, float | None]:
        while_shown = self._growth_while_shown(process, now)
        is_young = self.is_live and process.running and process.seconds < _TELLING_HISTORY_SECONDS
        has_history = self._since != AFTER_WARM_UP or not is_young
        if has_history and not self._is_zeroed and trends.baseline_seconds is not None:
            return trends.growth(), process.seconds - trends.baseline_seconds
        return while_shown

    def _growth_while_shown(self, process: Process, now: float) -> tuple[Growth, float | None]:
        sites = process.sites
        if not process.running or not self.is_live:
            return Growth.unknown(len(sites)), None
        baseline = self._baselines.get(process.id)
        latest = process._replace(
            sites=Sites(), frames=b"", locations=(), history=process.history[:1]
        )
        if not baseline or _has_gap_between(baseline.latest, process):
            live = Sites(sites.slots, {"live_bytes": sites.columns.get("live_bytes", b"")})
            self._baselines[process.id] = _Baseline(now, live, latest)
            return Growth.unknown(len(sites)), None
        self._baselines[process.id] = baseline._replace(latest=latest)
        then = baseline.sites.with_slots(sites.stored("slot")).column("live_bytes")
        is_known = sites.stored("unverified_blocks") == 0
        grown = (sites.column("live_bytes") - then).view(np.int64)
        return Growth(grown * is_known, is_known), now - baseline.taken_at

"""Fetches what `top` shows. It blocks, and runs outside the screen's event loop."""

from collections import Counter
from typing import NamedTuple

from collector import source
from collector.model import Figures, Process, Report
from collector.selection import Selection
from collector.stacks import Stacks
from collector.views.status import in_order

SiteKey = tuple[str, int, str | None]  # the domain, the stack and the task


class Row(NamedTuple):
    key: SiteKey
    name: str
    figures: Figures
    growth: int | None  # None without a second look, or after a gap


class Sites(NamedTuple):
    """One process's."""

    process: Process
    stacks: Stacks
    rows: list[Row]
    growth_seconds: float | None  # how long ago the baseline was taken


class _Baseline(NamedTuple):
    taken_at: float
    live_bytes: Counter[SiteKey]


class Feed:
    def __init__(self, name: str | None, selection: Selection) -> None:
        self._name, self._selection = name, selection
        self.title = source.daemon_url(name) or str(name)
        self._capture = None if source.daemon_url(name) else source.load(name, selection)
        self._baselines: dict[str, _Baseline] = {}

    @property
    def is_live(self) -> bool:
        return self._capture is None

    def _url(self) -> str:
        """Asked each time, since a local daemon may come back at another port."""
        self.title = str(source.daemon_url(self._name))
        return self.title

    def overview(self) -> Report:
        report = self._capture or self._selection.apply(source.load_brief(self._url()))
        known = {process.id for process in report.processes}
        for id_ in set(self._baselines) - known:
            self._baselines.pop(id_, None)
        return report._replace(processes=tuple(in_order(report)))

    def reset_growth(self) -> None:
        self._baselines = {}

    def sites(self, id_: str) -> Sites | None:
        """None if the daemon no longer knows the process."""
        wanted = Selection(process=id_, domain=self._selection.domain)
        report = wanted.apply(self._capture or source.ask(self._url(), wanted.query()))
        if not report.processes:
            return None
        process = report.processes[0]
        stacks, baseline = Stacks(process), self._baselines.get(id_)
        rows, live = [], Counter[SiteKey]()
        for site in process.sites:
            key, figures = (site.domain, site.stack, site.task), site.figures
            live[key] += figures.live_bytes
            is_known = baseline is not None and not figures.unverified_blocks
            growth = (
                figures.live_bytes - baseline.live_bytes[key] if baseline and is_known else None
            )
            rows.append(Row(key, stacks.site_name(site.stack) or "...", figures, growth))
        if process.running and self.is_live:
            self._baselines.setdefault(id_, _Baseline(report.taken_at, live))
        return Sites(
            process, stacks, rows, report.taken_at - baseline.taken_at if baseline else None
        )

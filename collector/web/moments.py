"""Keeps the snapshots that open dashboards are showing.

A page asks for a site's details, or for a file to save, some time after it got its figures. Those
must describe the same moment as the screen, above all while the page is frozen. So each snapshot
that is sent to a page is kept for a while, under a random key that the page sends back.
"""

import asyncio
import secrets
from dataclasses import dataclass

from collector.model import Report
from collector.web.viewers import Viewer, current_visit

_MOST_MOMENTS = 32
# These are kept however large they are: the one on a screen, and the one that is on its way there.
_FEWEST_MOMENTS = 2
# A frozen page renews its moment at each poll, but a browser may let a hidden tab poll only once a
# minute.
_KEPT_SECONDS, _KEPT_FROZEN_SECONDS = 60, 600
_BYTES_PER_LOCATION = 300


def _size(report: Report) -> int:
    return sum(
        sum(map(len, (p.frames, p.sites.slots, *p.sites.columns.values())))
        + _BYTES_PER_LOCATION * len(p.locations)
        for p in report.processes
    )


@dataclass
class _Moment:
    report: Report
    viewer: Viewer
    size: int
    previous_key: str | None  # of the moment that the page showed when it asked for this one
    expiry: asyncio.TimerHandle | None = None
    is_frozen: bool = False


class Moments:
    """Use it only on the event loop. A client can reach only the moments that it was sent."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept: dict[str, _Moment] = {}  # oldest first

    def _own(self, key: str | None) -> _Moment | None:
        moment = self._kept.get(key or "")
        return moment if moment and moment.viewer == current_visit.get().viewer else None

    def _drop(self, key: str | None) -> None:
        if (moment := self._kept.pop(key or "", None)) and moment.expiry:
            moment.expiry.cancel()

    def _renew(self, key: str, moment: _Moment) -> None:
        if moment.expiry:
            moment.expiry.cancel()
        seconds = _KEPT_FROZEN_SECONDS if moment.is_frozen else _KEPT_SECONDS
        moment.expiry = asyncio.get_running_loop().call_later(seconds, self._drop, key)

    def _is_over_budget(self) -> bool:
        size = sum(moment.size for moment in self._kept.values())
        return len(self._kept) > (_FEWEST_MOMENTS if size > self._most_bytes else _MOST_MOMENTS)

    def add(self, report: Report, shown_key: str | None) -> str:
        """Keeps a report, and returns its key. `shown_key` is the moment now on the page."""
        shown = self._own(shown_key)
        if shown:
            self._drop(shown.previous_key)
        key, viewer = secrets.token_hex(16), current_visit.get().viewer
        moment = _Moment(report, viewer, _size(report), shown_key if shown else None)
        self._kept[key] = moment
        self._renew(key, moment)
        while self._is_over_budget():
            older = (other for other in self._kept if other != key)
            self._drop(min(older, key=lambda other: self._kept[other].is_frozen))
        return key

    def get(self, key: str, *, freeze: bool = False) -> Report | None:
        """The report with this key, if it is still kept. With `freeze`, it is dropped last."""
        if not (moment := self._own(key)):
            return None
        moment.is_frozen |= freeze
        self._renew(key, moment)
        return moment.report

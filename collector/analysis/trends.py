"""Works out from a process's history how much its sites have grown, and which look like leaks.

The history is a list of points, each with the bytes that the largest sites held at one time. A
site's growth is what it holds now, less what it held at an earlier point, the baseline. Both count
live and unverified bytes. The baseline never lies before a gap (a time when events were lost),
because a free that was lost would look like growth.

The package `suspects` judges which sites look like leaks. This module joins its findings to the
sites' rows, for the views.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.analysis.suspects import (
    find,
    has_new_gap,
    held_at,
    points_since_gap,
    smallest_visible_leak,
    stands,
)
from collector.arrays import Array, np
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import MALLOC_DOMAIN, PYTHON_DOMAIN, Ages, Evidence, Finding, Point, Process
from collector.sites import Site

__all__ = ["Growth", "Suspect", "Trends", "by_slot", "held_at"]

# Stands for the process's start, when it held nothing.
_START = Point(0.0, None, (), ())
_LATE_HISTORY_SECONDS = 5  # a daemon that is running takes its first point sooner than this


class Suspect(NamedTuple):
    """A site that looks like a leak."""

    row: int
    grown_bytes: int
    seconds: float  # over which it grew
    evidence: Evidence
    idle_seconds: float  # since the end of that time
    lost_bytes: int | None  # None unless a scan has looked at its blocks
    seconds_to_limit: float | None  # until the process's cgroup is full, if it has a limit
    resident_share: float = 1  # of a site's mappings, whose growth is one of size
    is_estimated: bool = False  # whether its bytes come from samples
    was_freed_at_end: bool = False

    @property
    def score(self) -> float:
        """Suspects are ranked by this, the highest first."""
        return self.grown_bytes * self.resident_share

    @property
    def bytes_per_hour(self) -> int:
        return round(self.grown_bytes * 3600 / self.seconds)


class Growth(NamedTuple):
    """By how much each of a process's sites has grown."""

    bytes: Array  # signed, and 0 where it is not known
    is_known: Array

    @classmethod
    def unknown(cls, sites: int) -> "Growth":
        return cls(np.zeros(sites, np.int64), np.zeros(sites, bool))

    def at(self, row: int) -> int | None:
        return int(self.bytes[row]) if self.is_known[row] else None


def by_slot(slots: Array, listed_slots: Array, values: Array) -> tuple[Array, Array]:
    """Looks slots up among rising `listed_slots`. Gives their values, and which were listed."""
    if not len(listed_slots):
        return np.zeros(len(slots), np.uint64), np.zeros(len(slots), bool)
    at = np.searchsorted(listed_slots, slots).clip(max=len(listed_slots) - 1)
    is_listed = listed_slots[at] == slots
    return values[at] * is_listed, is_listed


class Trends:
    """The growth of one process since the time `since`, and its leak suspects."""

    def __init__(self, process: Process, since: Since = AFTER_WARM_UP) -> None:
        self._process, self.since = process, since
        self._points = points = points_since_gap(process)
        # A gap before the first point is not marked in the history. If there may have been one,
        # the process's start cannot serve as a baseline.
        began_unseen = {"daemon_restarted", "events_lost"} & set(process.incomplete_reasons)
        has_gap = points[0].follows_gap if points else has_new_gap(process)
        # If the history begins late, as after a daemon was killed, the start may be the nearest
        # point to the warm-up's end. Growth from there would be the whole heap.
        first_seen = points[0].seconds if points else process.seconds * process.running
        hides_warm_up = since == AFTER_WARM_UP and first_seen > _LATE_HISTORY_SECONDS
        if not (began_unseen or has_gap or hides_warm_up):
            self._points = [_START, *points]
        wanted = since.age_of(process.started_at, process.seconds)
        self._baseline = min(self._points, key=lambda p: abs(p.seconds - wanted), default=None)

    @property
    def baseline_seconds(self) -> float | None:
        """The process's age at the baseline, which is the usable point nearest to `since`.

        It is None if there is no usable point, and growth is then unknown.
        """
        return self._baseline.seconds if self._baseline else None

    def heap_growth(self) -> dict[str, int | None]:
        """The growth of each domain, in bytes."""
        growth: dict[str, int | None] = {}
        for heap in self._process.heaps:
            growth[heap.domain] = None
            if point := self._baseline:
                then = (*point.live_bytes[heap.id :][:1], *point.unverified_bytes[heap.id :][:1])
                growth[heap.domain] = (
                    heap.figures.live_bytes + heap.figures.unverified_bytes - sum(then)
                )
        return growth

    @functools.cached_property
    def _held(self) -> Array:
        sites = self._process.sites
        return sites.column("live_bytes") + sites.column("unverified_bytes")

    def _growth_from(self, point: Point) -> Growth:
        then, is_kept = by_slot(
            self._process.sites.stored("slot"),
            np.frombuffer(point.slots, np.uint32),
            np.frombuffer(point.held_bytes, np.uint64),
        )
        then[~is_kept] = floor = np.uint64(point.floor)
        is_known = is_kept | (self._held > floor) | (floor == 0)
        return Growth((self._held - then).view(np.int64) * is_known, is_known)

    def growth(self) -> Growth:
        """A site that was too small to be in the history gets its least possible growth, if any."""
        if self._baseline:
            return self._growth_from(self._baseline)
        return Growth.unknown(len(self._process.sites))

    def _ages_in_columns(self, slots: Sequence[int], ends: Sequence[float]) -> list[Ages | None]:
        """What a stored report knows of these sites' blocks, which is less than the engine does."""

        def ages(site: Site) -> Ages | None:
            if site.mean_birth_ms is None or site.first_birth_ms is None:
                return None
            births_ms = site.mean_birth_ms, site.first_birth_ms
            mean, oldest = (ends[-1] - birth / 1000 for birth in births_ms)
            figures = site.figures
            return Ages(figures.live_blocks, figures.live_bytes, mean, oldest, 0, math.inf)

        rows, has_row = self._process.sites.rows_of(np.array(slots, np.uint32))
        return [
            ages(self._process.sites[row]) if has else None
            for row, has in zip(rows.tolist(), has_row.tolist(), strict=True)
        ]

    def _standing_findings(self) -> Iterator[tuple[int, Site, Finding]]:
        """Each finding with its row and site, unless the site's blocks are gone or in doubt."""
        process, findings = self._process, self._process.findings
        if findings is None and process.sites:
            findings = find(process, self._ages_in_columns)
        if not findings or not self._points:
            return
        rows, has_row = process.sites.rows_of(np.array([f.slot for f in findings], np.uint64))
        # With a time from the user, a site must also have grown since then.
        growth = None if self.since == AFTER_WARM_UP else self.growth()
        for row, found in itertools.compress(zip(rows.tolist(), findings, strict=True), has_row):
            site, grown = process.sites[row], growth and growth.at(row)
            if stands(found, process, site.domain, site.figures.live_bytes) and (
                grown is None or grown > 0
            ):
                yield row, site, found

    def suspects(self) -> list[Suspect]:
        """The sites that look like leaks. Those that have gained most come first."""
        process, standing = self._process, list(self._standing_findings())
        # An annotated domain can lie inside another, so only the built-in ones are added up.
        built_in = {MALLOC_DOMAIN, PYTHON_DOMAIN, process.mapping_domain}
        in_use = process.sites.bytes_in_use() if standing else ()
        rates: defaultdict[str, float] = defaultdict(float)
        shares = {
            row: 1 if found.was_freed_at_end else int(in_use[row]) / max(1, site.figures.live_bytes)
            for row, site, found in standing
        }
        for row, site, found in standing:
            rate = shares[row] * found.grown_bytes / max(found.seconds, 1)
            rates[MALLOC_DOMAIN if site.domain in built_in else site.domain] += rate
        free, rate = process.cgroup_free_bytes, max(rates.values(), default=0)
        suspects = [
            Suspect(
                row,
                found.grown_bytes,
                max(found.seconds, 1),
                found.evidence,
                idle_seconds=max(0, process.seconds - found.until_seconds),
                lost_bytes=site.lost_bytes,
                seconds_to_limit=free / rate if free is not None and rate else None,
                resident_share=min(1, shares[row]),
                is_estimated=process.is_estimated(site.domain),
                was_freed_at_end=found.was_freed_at_end,
            )
            for row, site, found in standing
        ]
        return sorted(suspects, key=lambda suspect: -suspect.score)

    def smallest_visible_leak(self) -> int | None:
        return smallest_visible_leak(self._process)

"""Estimates how much a sampled queue has grown, from how many of its blocks have passed through.

A queue of a few samples has a very noisy level, but far more samples have come and gone. By
Little's law, a queue holds its rate of arrivals times its wait. So waits that lengthen have one of
two causes, which this module weighs against each other:

- A backlog has steady arrivals. Its level rises with its waits, and its frees are evenly spread.
- A full cache has a steady level. Its traffic is falling, so its frees become rarer.
"""

import math
from typing import NamedTuple

from collector.analysis.suspects.site_history import SiteHistory
from collector.model import Waits

# Waits that lengthen faster than this, per unit of time, are typical of a cache that has just
# filled. A backlog that is served so slowly shows in its level.
_STEEPEST_SLOPE = 0.5
_LEAST_LOG_ODDS = 2
_SAMPLING_ERRORS = 2.5
_LEAST_SHARE_OF_TRAFFIC = 0.7


class _Levels(NamedTuple):
    """What a queue held at its first free and holds now, in samples."""

    then: float
    now: float


def slope_of(waits: Waits) -> float:
    """By how much the waits lengthen, per unit of time. The frees must not all be at one time."""
    products = waits.products - waits.times * waits.waits / waits.frees
    return products / (waits.squared_times - waits.times**2 / waits.frees)


def _levels_of_a_backlog(waits: Waits, slope: float) -> _Levels:
    span = waits.last_ms - waits.first_ms
    # The blocks that were freed over the span had arrived over a shorter time.
    arrivals_per_ms = (waits.frees - 1) / ((1 - slope) * span)
    first_wait = (waits.waits - slope * waits.times) / waits.frees
    then = max(0.5, arrivals_per_ms * first_wait)
    return _Levels(then, then + arrivals_per_ms * slope * span)


def _log_odds_of_a_backlog(waits: Waits, seen: _Levels, backlog: _Levels) -> float:
    """The logarithm of how much likelier the samples are from a backlog than from a full cache."""
    ratio = backlog.now / backlog.then
    cache_level = (backlog.now - backlog.then) / math.log(ratio)

    def of_counts(expected: _Levels) -> float:
        total, expected_total = waits.frees + sum(seen), waits.frees + sum(expected)
        of_levels = seen.then * math.log(expected.then) + seen.now * math.log(expected.now)
        return of_levels - total * math.log(expected_total)

    def of_times(expected_centre: float) -> float:
        """The centre is the mean time of the frees, as a share of their span."""
        centre = waits.times / waits.frees / (waits.last_ms - waits.first_ms)
        variance = 1 / (12 * waits.frees)
        return -((centre - expected_centre) ** 2) / (2 * variance)

    cache_centre = 1 / math.log(ratio) - 1 / (ratio - 1)
    as_cache = of_counts(_Levels(cache_level, cache_level)) + of_times(cache_centre)
    return of_counts(backlog) + of_times(0.5) - as_cache


def _traffic_has_fallen(site: SiteHistory) -> bool:
    """Whether the whole process allocated much less in the last third of these frees' time."""
    start, end = site.ages.waits.first_ms / 1000, site.ages.waits.last_ms / 1000
    count_at, third = site.timeline.activity.reading_at, (end - start) / 3
    early, late = count_at(start + third) - count_at(start), count_at(end) - count_at(end - third)
    return late < _LEAST_SHARE_OF_TRAFFIC * early


def gain_of_a_backlog(site: SiteHistory) -> float:
    """The bytes gained by a site whose waits lengthen, or 0 unless it is clearly a backlog."""
    waits = site.ages.waits
    if not 0 < (slope := slope_of(waits)) <= _STEEPEST_SLOPE or _traffic_has_fallen(site):
        return 0
    seen = _Levels(waits.first_live_bytes / site.unit, site.levels[-1] / site.unit)
    backlog = _levels_of_a_backlog(waits, slope)
    # The level is far off if the blocks leave in batches, each of which counts as one free.
    error = math.sqrt(backlog.now + backlog.now**2 / waits.frees)
    if abs(seen.now - backlog.now) > _SAMPLING_ERRORS * error:
        return 0
    if _log_odds_of_a_backlog(waits, seen, backlog) < _LEAST_LOG_ODDS:
        return 0
    return min(seen.now, (seen.now + backlog.now) / 2 - backlog.then) * site.unit

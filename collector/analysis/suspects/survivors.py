"""The plainest evidence of a leak: blocks from every part of a stretch of time are still live.

A cache or a queue loses its old blocks, and a cache that fills gains ever fewer new ones.
"""

from collector.analysis.suspects.site_history import PARTS, Rise, SiteHistory, fit_line
from collector.analysis.suspects.timeline import SHORTEST_SECONDS, Clock, Curve, differences, spaced

# Freed blocks count as short-lived if the stretch is this many times the longest of their lives.
_LIVES_PER_STRETCH = 16
# The survivors must have been born in so many different periods. Fewer do if they are large, and
# most of the site, whereas a pool takes most of its memory at first.
_FEWEST_PERIODS, _FEWEST_PERIODS_IF_LARGE = 9, 6
_LARGE_BYTES = 4 << 20


def of_survivors(site: SiteHistory, clock: Clock, start: float) -> Rise | None:
    survivors = Curve(clock.period_ends, site.survivors)
    if not site.survivors or survivors.gain(start, clock.now) < site.least_gain:
        return None
    longest, seconds = site.ages.longest_lifetime, clock.seconds_between(start, clock.now)
    if longest * _LIVES_PER_STRETCH <= seconds:
        # The youngest blocks may be a working set, so they are left out.
        end = clock.reading_at(site.timeline.seconds[-1] - 1.25 * longest)
        return _if_steady(site, survivors, clock, start, end, extra_units=0)
    # A spike in the first part of the stretch does not matter, if it was soon over.
    was_brief = longest * 6 <= seconds
    calm_from = start + (clock.now - start) * 0.45 * was_brief
    if not site.has_kept_all(clock, calm_from, survivors.gain(calm_from, clock.now)):
        return _among_deaths(site, survivors, clock, start)
    if not site.outlasts_earlier_rises(clock, start, survivors.gain(start, clock.now)):
        return None
    # A queue that wanders can go without a fall for a while, as a coin can show only heads.
    is_calm = was_brief and 0 < site.ages.waits.last_ms / 1000 < clock.seconds_at(calm_from)
    return _if_steady(site, survivors, clock, start, clock.now, 0 if is_calm else 4 + site.doubt)


def _if_steady(
    site: SiteHistory, survivors: Curve, clock: Clock, start: float, end: float, extra_units: float
) -> Rise | None:
    """Tests a stretch in which the site has freed none of its older blocks."""
    gain = survivors.gain(start, end)
    if gain < site.least_gain:
        return None
    parts = differences([survivors.at(bound) for bound in spaced(start, end, PARTS)])
    # Blocks that come in bursts are as few units as the bursts are, which the scatter shows.
    scatter = sum(change**2 for change in differences(parts)) / (2 * (PARTS - 1))
    units = min(gain / site.unit, 2 * gain**2 / PARTS / (scatter + 1))
    # A sample stands for many blocks, so fewer of them are needed.
    least_units = extra_units + (7 + site.doubt / 3 if site.sample_bytes else 10 + site.doubt / 2)
    # The tail of a warm-up can be steady in one of the many short stretches, by chance.
    if survivors.gain(max(clock.warm_at, 2 * start - end), start) > gain / 2:
        least_units *= 2.5
    is_large = gain >= max(_LARGE_BYTES, 3 * survivors.at(start))
    fewest_periods = _FEWEST_PERIODS_IF_LARGE if is_large else _FEWEST_PERIODS
    if (
        (gain / site.unit if is_large else units) < least_units * (0.6 if site.was_named else 1)
        or not site.keeps_pace(survivors, clock, start, end, units)
        or not _is_spread_out(site, survivors, start, end, fewest_periods)
    ):
        return None
    return Rise("survivors", gain, clock.seconds_at(start), clock.seconds_at(end))


def _is_spread_out(
    site: SiteHistory, survivors: Curve, start: float, end: float, fewest_periods: int
) -> bool:
    """Whether the births took time. A burst is long by the count of its own allocations."""
    periods = sum(size > 0 for size in differences(survivors.between(start, end)))
    seconds_at = Curve(site.survivors, site.timeline.time.period_ends).at
    bounds = spaced(survivors.at(start), survivors.at(end), PARTS)
    return (
        periods >= fewest_periods * (2 / 3 if site.was_named else 1)
        and seconds_at(bounds[-2]) - seconds_at(bounds[1]) >= SHORTEST_SECONDS * 2 / 3
    )


def _among_deaths(site: SiteHistory, survivors: Curve, clock: Clock, start: float) -> Rise | None:
    """Tests a site that also frees old blocks, where chance can do much more.

    The survivors must lie close to a line. The level must have risen with them, since a cache that
    expires its entries also has even survivors, but loses as many older ones.
    """
    bounds = spaced(start, clock.now, PARTS + 1)[:-1]
    end, gain = bounds[-1], survivors.gain(start, bounds[-1])
    if gain < 2 * site.least_gain or gain < 30 * site.unit:
        return None
    if site.ages.mean_lifetime * PARTS > clock.seconds_between(start, end):
        return None
    if (
        fit_line([survivors.at(bound) for bound in bounds])[1] < site.least_straightness
        or not site.keeps_pace(survivors, clock, start, end, min(200, gain / site.unit))
        or not _is_spread_out(site, survivors, start, end, _FEWEST_PERIODS)
    ):
        return None
    level_gain, straightness = fit_line(site.level_means(clock, start))
    least_share, least_straightness = (0.4, 1.5) if site.was_named else (0.75, 4)
    if level_gain < least_share * gain or straightness < least_straightness:
        return None
    if start > clock.warm_at and not site.outlasts_earlier_rises(clock, start, gain):
        return None
    return Rise("survivors", gain, clock.seconds_at(start), clock.seconds_at(end))

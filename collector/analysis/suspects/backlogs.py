"""Evidence against a site that frees its old blocks, but gains new ones faster.

The healthy site that looks most like that is a queue that wanders up and down by chance. Over a
short time it can rise as far, but hardly ever along so straight a line.
"""

import math

from collector.analysis.suspects.arrivals import gain_of_a_backlog, slope_of
from collector.analysis.suspects.site_history import (
    FEW_BLOCKS,
    PARTS,
    Rise,
    SiteHistory,
    fit_line,
)
from collector.analysis.suspects.timeline import (
    FEWEST_POINTS,
    SHORTEST_SECONDS,
    Clock,
    Curve,
    differences,
    spaced,
)
from collector.model import Finding, Waits

_FEWEST_WAITS, _FEWEST_WAITS_WITH_ARRIVALS = 16, 12


def _straightness(waits: Waits) -> float:
    """How straight the line is along which the waits lengthen, as `fit_line` measures it."""
    span = waits.last_ms - waits.first_ms
    time_squares = waits.squared_times - waits.times**2 / waits.frees
    # Frees that are spread evenly give a twelfth. Two clusters give more, and any line fits them.
    if not 0 < time_squares / waits.frees <= span**2 / 7:
        return 0
    slope = slope_of(waits)
    squares = waits.squared_waits - waits.waits**2 / waits.frees - slope**2 * time_squares
    return slope * span / (math.sqrt(max(0, squares) / (waits.frees - 2)) + 1)


def _waits_lengthen(site: SiteHistory, fewest: int = _FEWEST_WAITS, strictness: float = 2) -> bool:
    waits = site.ages.waits
    start, end = waits.first_ms / 1000, waits.last_ms / 1000
    return (
        waits.frees >= fewest
        and min(end, site.timeline.time.now) - start >= SHORTEST_SECONDS
        and _straightness(waits) >= strictness * site.least_straightness
        and not site.timeline.is_overdue(start, end, max(0.1, 5 / waits.frees))
    )


def _continued(site: SiteHistory, earlier: Finding) -> Rise | None:
    """Keeps a backlog whose waits are counted anew, as by a new daemon, until they can tell."""
    waits, time = site.ages.waits, site.timeline.time
    start = earlier.until_seconds - earlier.seconds
    if _waits_lengthen(site):
        gain = earlier.grown_bytes + site.level(time).gain(earlier.until_seconds, time.now)
        return Rise("backlog", gain, start, time.now) if gain >= site.least_gain else None
    span = (waits.last_ms - waits.first_ms) / 1000
    is_too_early = waits.frees < _FEWEST_WAITS or span < max(SHORTEST_SECONDS, earlier.seconds / 4)
    has_kept_its_gain = site.levels[-1] >= 0.75 * earlier.grown_bytes
    if is_too_early and has_kept_its_gain:
        return Rise("backlog", earlier.grown_bytes, start, earlier.until_seconds)
    return None


def of_waits(site: SiteHistory) -> Rise | None:
    """Tests whether each block waits longer than the one before, which sampling does not blur."""
    if site.earlier and site.earlier.evidence == "backlog":
        return _continued(site, site.earlier)
    if not _waits_lengthen(site):
        return None
    # The waits also lengthen in a full cache whose turnover slows down, but its level stays.
    time, start = site.timeline.time, site.ages.waits.first_ms / 1000
    then = site.ages.waits.first_live_bytes
    if math.isinf(site.ages.longest_lifetime):  # the engine has not seen all of its blocks
        then = max(then, site.level(time).at(start))
    gain, noise = site.levels[-1] - then, math.sqrt((site.levels[-1] + then) * site.unit)
    errors = 1.2 + 0.3 * site.doubt if gain >= then else 4.5
    if gain < max(site.least_gain, errors * noise):
        return None
    # So do they in a cache that filled just after its first free.
    if site.level(time).at(start + (time.now - start) / 4) > then + 0.7 * gain:
        return None
    return Rise("backlog", gain, start, time.now)


def of_arrivals(site: SiteHistory) -> Rise | None:
    """Tests a sampled queue whose waits lengthen, but whose level is too noisy to show a rise."""
    if not site.sample_bytes or not _waits_lengthen(site, _FEWEST_WAITS_WITH_ARRIVALS, 1.25):
        return None
    if (gain := gain_of_a_backlog(site)) < site.least_gain:
        return None
    return Rise("backlog", gain, site.ages.waits.first_ms / 1000, site.timeline.time.now)


def _ages_like_a_backlog(site: SiteHistory, seconds: float) -> bool:
    """Whether its blocks wait ever longer, unlike those of a busier service's working set."""
    ages = site.ages
    # A buffer that grows by reallocation is always young, so its age says nothing.
    if ages.blocks <= FEW_BLOCKS:
        return True
    leave_in_order = ages.mean_age >= 0.4 * ages.oldest_age
    if leave_in_order and ages.mean_lifetime:
        return ages.mean_age >= (0.6 if site.was_named else 0.8) * ages.mean_lifetime
    return ages.mean_age >= seconds / 6


def _wandering(level: Curve, start: float, end: float) -> float:
    """How far the level's changes from point to point would typically carry it by chance."""
    changes = differences(level.between(start, end))
    if min(changes) >= 0:  # what wanders also falls
        return 0
    lengths = differences(Curve(level.positions, level.positions).between(start, end))
    pace = sum(changes) / (sum(lengths) or 1)
    return math.dist(changes, [pace * length for length in lengths])


def _is_straight(site: SiteHistory, gain: float, straightness: float, wandering: float) -> bool:
    is_chance = not site.was_named and gain < (4 + site.doubt / 3) * wandering
    least = site.least_straightness * (2 if is_chance else 1)
    return gain >= 2.5 * site.least_gain and straightness >= least


def of_level(site: SiteHistory, clock: Clock, start: float) -> Rise | None:
    """Tests whether the level rises along a line, in whatever order the blocks leave."""
    level, ages = site.level(clock), site.ages
    # Through a few points, many a curve looks straight.
    if (
        level.gain(start, clock.now) < site.least_gain
        or len(level.between(start, clock.now)) < 2 * FEWEST_POINTS
        or not _ages_like_a_backlog(site, clock.seconds_between(start, clock.now))
    ):
        return None
    # If no block has died, the survivors are the same curve, and have been judged.
    if site.survivors and not ages.longest_lifetime and ages.blocks > FEW_BLOCKS:
        return None
    means = site.level_means(clock, start)
    gain, straightness = fit_line(means)
    if (
        not _is_straight(site, gain, straightness, _wandering(level, start, clock.now))
        or means[-1] <= means[0]
        or site.is_repeat(clock, start, gain)
        or not site.outlasts_earlier_rises(clock, start, gain)
    ):
        return None
    # The means of the parts are steadier than single points.
    middles = spaced(start, clock.now, 2 * PARTS)[1::2]
    earlier = [reading for reading in clock.readings if reading <= start]
    smooth = Curve([*earlier, *middles], [*map(level.at, earlier), *means])
    units = min(max(40, straightness**2 / 15), gain / max(1, site.sample_bytes))
    if not site.keeps_pace(smooth, clock, middles[0], middles[-1], units):
        return None
    grown = min(gain, level.gain(start, clock.now))
    return Rise("rising_level", grown, clock.seconds_at(start), clock.seconds_at(clock.now))

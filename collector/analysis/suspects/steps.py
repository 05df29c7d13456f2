"""Evidence against a site that grows in a few large steps: regular bursts, or doublings."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.suspects.site_history import FEW_BLOCKS, Rise, SiteHistory
from collector.analysis.suspects.timeline import SHORTEST_SECONDS, differences

# A few steps are weak evidence, so they must be large.
_LEAST_BYTES, _FEWEST_SAMPLES = 1 << 20, 10
# By k steps: how many times the shortest gap the longest may be. Sizes may differ as much.
_TOLERANCES = {3: 1.25, 4: 1.5, 5: 1.8, 6: 2.2, 7: 2.6, 8: 3.0}
_LEAST_DOUBLING = 1.4


class _Step(NamedTuple):
    seconds: float
    size: float


def _steps(site: SiteHistory) -> list[_Step]:
    """The bursts in which the survivors were born, apart from the start-up and the youngest."""
    ages, timeline = site.ages, site.timeline
    born = zip(ages.mean_birth_by_period, ages.bytes_by_period, strict=True)
    warm_at = min(clock.seconds_at(clock.warm_at) for clock in timeline.clocks)
    settled_at = timeline.seconds[-1] - 1.25 * ages.longest_lifetime
    periods = [_Step(at, size) for at, size in born if size and warm_at < at <= settled_at]
    steps = periods[:1]
    for earlier, period in itertools.pairwise(periods):
        # One burst may fall into several periods, which are longer the older they are.
        span, age = (periods[-1].seconds - since.seconds for since in (periods[0], period))
        if period.seconds - earlier.seconds < max(age / 12 + 1, span / 64):
            steps[-1] = steps[-1]._replace(size=steps[-1].size + period.size)
        else:
            steps.append(period)
    return steps


def _survivors_before(site: SiteHistory, seconds: float) -> float:
    born = zip(site.ages.mean_birth_by_period, site.ages.bytes_by_period, strict=True)
    return sum(size for at, size in born if at < seconds)


def _are_regular(site: SiteHistory, steps: Sequence[_Step]) -> bool:
    tolerance = _TOLERANCES[len(steps)] * (1.5 if site.was_named else 1)
    gaps = differences([step.seconds for step in steps])
    usual = statistics.fmean(step.size for step in steps)
    chance = 2.5 * math.sqrt(usual * site.sample_bytes)
    return max(gaps) <= tolerance * min(gaps) and all(
        usual / tolerance - chance <= step.size <= usual * tolerance + chance for step in steps
    )


def in_steps(site: SiteHistory) -> Rise | None:
    """Tests for bursts of like size at like intervals. A pool's come ever more rarely."""
    every, longest, time = _steps(site), site.ages.longest_lifetime, site.timeline.time
    least = max(_LEAST_BYTES, (_FEWEST_SAMPLES + site.doubt / 2) * site.sample_bytes)
    for count in sorted(_TOLERANCES, reverse=True):
        steps = every[-count:]
        # Among many irregular steps, the last few may be regular by chance.
        if len(steps) < count or (count < 6 and len(every) > count):
            continue
        first, last, gain = steps[0].seconds, steps[-1].seconds, sum(s.size for s in steps)
        gap = (last - first) / (count - 1)
        # A pool takes most of its memory at first. The tail of a warm-up is a few blocks.
        if count < 6 and _survivors_before(site, first) > 1.5 * gain / count:
            continue
        if len(every) > count and gain < 30 * site.unit:
            continue
        if (
            gain >= least
            and last - first >= SHORTEST_SECONDS
            and _are_regular(site, steps)
            and (longest < gap / 2 or site.has_kept_all(time, first - gap, gain))
            and site.outlasts_earlier_rises(time, first - gap, gain)
            and not site.timeline.is_overdue(last - gap, last, 1.75 + 1.25 * longest / gap)
        ):
            return Rise("steps", gain, last - count * gap, last)
    return None


def by_doubling(site: SiteHistory) -> Rise | None:
    """Tests for a vector that is filled at a steady pace. Its steps are ever further apart."""
    seconds, levels = site.timeline.seconds, site.levels
    least = max(_LEAST_BYTES, _FEWEST_SAMPLES * site.sample_bytes)
    if site.ages.blocks > FEW_BLOCKS or levels[-1] < least:
        return None
    changes = [at for at in range(1, len(levels)) if levels[at] != levels[at - 1]][-3:]
    if len(changes) < 3 or any(levels[at] < _LEAST_DOUBLING * levels[at - 1] for at in changes):
        return None
    first, second, last = (seconds[at] for at in changes)
    if (
        last - first < SHORTEST_SECONDS
        or not 1 < (last - second) / max(second - first, 1) < 4
        or site.timeline.is_overdue(second, last, 2.75)
    ):
        return None
    return Rise("doubling", levels[-1] - levels[changes[0]], first, last)

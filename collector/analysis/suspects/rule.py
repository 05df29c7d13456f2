"""Decides whether one site looks like a leak. docs/reports.md has the rule and its accuracy.

Two curves describe a site. Its *level* is what it held at each point of the history. Its
*survivors* at a time are the bytes that it had allocated by then and still holds now. A leak leaves
survivors from every period, whereas a cache or a queue loses its old blocks.

The thresholds were tuned with tests/support/simulator.py. Measure again after changing one.
"""

import itertools
import math
import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.suspects.timeline import (
    FEWEST_POINTS,
    PERIODS_PER_POINT,
    SHORTEST_SECONDS,
    Clock,
    Curve,
    Timeline,
    differences,
    spaced,
)
from collector.model import Ages, Evidence

FEWEST_SAMPLES = 10  # or blocks, in an exact process
LEAST_BYTES = 32 << 10
_LEAST_BYTES_IN_STEPS = 1 << 20  # a few steps are weak evidence, so they must be large
_PARTS = 12  # into which a stretch is cut, to see how even its growth is
_FEW_BLOCKS = 8  # a site with no more may be a buffer that is reallocated
# Freed blocks count as short-lived if the stretch is this many times the longest of their lives.
_LIVES_PER_STRETCH = 16
# By k steps: how many times the shortest gap the longest may be. Sizes may differ as much.
_STEP_TOLERANCES = {3: 1.25, 4: 1.5, 5: 1.8, 6: 2.2, 7: 2.6, 8: 3.0}
_LEAST_DOUBLING = 1.4


class Rise(NamedTuple):
    """How a site has grown, between two ages of its process."""

    evidence: Evidence
    grown_bytes: float
    start: float
    end: float


class _Step(NamedTuple):
    seconds: float
    size: float


def least_gain(sample_bytes: int) -> int:
    """The growth below which no site is a suspect."""
    return max(LEAST_BYTES, FEWEST_SAMPLES * sample_bytes)


def _line(values: Sequence[float]) -> tuple[float, float]:
    """Fits a line to evenly spaced values. Gives its gain, and that over the typical residual."""
    slope, base = statistics.linear_regression(range(len(values)), values)
    squares = sum((value - base - slope * at) ** 2 for at, value in enumerate(values))
    gain = slope * len(values)
    return gain, gain / (math.sqrt(squares / (len(values) - 2)) + 1)


class SiteJudge:
    def __init__(
        self,
        timeline: Timeline,
        levels: Sequence[int],
        ages: Ages,
        sample_bytes: int,
        rivals: int,
        *,
        was_named: bool,
    ) -> None:
        """`rivals` is how many sites are of a similar size or larger. The more there are, the
        likelier it is that one of them rises by chance, and the more evidence is asked for.

        A site that `was_named` before needs less, so that chance does not withdraw it.
        """
        self._timeline, self._levels, self._ages = timeline, levels, ages
        self._sample_bytes, self._was_named = sample_bytes, was_named
        self._survivors = list(itertools.accumulate(ages.bytes_by_period))
        # At each point, the bytes that the site held then and has freed since.
        self._since_freed = list(map(operator.sub, levels, self._survivors[::PERIODS_PER_POINT]))
        # Survivors arrive in units of a sample, or of a block if that is larger.
        self._unit = max(sample_bytes, ages.bytes / max(1, ages.blocks), 1)
        self._doubt = 0 if was_named else math.log(rivals)
        self._least_units = FEWEST_SAMPLES + self._doubt / 2
        self._least_straightness = 12 if was_named else 23 + 3.5 * self._doubt

    def rise(self) -> Rise | None:
        """The evidence that the site leaks, or None."""
        for test in (self._of_survivors, self._of_level):
            for clock in self._timeline.clocks:
                for start in clock.stretch_starts:
                    if rise := test(clock, start):
                        return rise
        return self._in_steps() or self._by_doubling()

    def _keeps_pace(
        self, curve: Curve, clock: Clock, start: float, end: float, units: float
    ) -> bool:
        """Whether growth has neither stopped nor slowed down, as it does when a cache fills.

        Growth that comes in few `units` is uneven by chance, and gets more slack.
        """
        length, gain = end - start, curve.gain(start, end)
        chance = (3 if self._was_named else 1.2) / math.sqrt(units)
        least_share = 0.3 if self._was_named else 0.44
        late_share = curve.gain(start + length / 2, end) / gain
        if not max(least_share - chance / 2, 0.1 if self._was_named else 0.3) <= late_share <= 0.8:
            return False
        # The last few units of a steady leak arrive within this share of the stretch.
        tail = min(0.6, max(1 / _PARTS, (9 if self._was_named else 4) / units))
        if curve.gain(end - length * tail, end) <= gain * tail / 8:
            return False
        # A short stretch of a curve that levels off is nearly straight, but slower than before.
        halfway = (clock.readings[0] + clock.now) / 2
        for before in (max(clock.warm_at, start - length), min(halfway, start)):
            earlier_gain = curve.gain(before, start) * length / max(start - before, length / 2)
            if gain < earlier_gain * (2 * least_share - min(chance, 0.3)):
                return False
        return True

    def _is_repeat(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether the level has been this high before, for long enough to be a cycle."""
        level = Curve(clock.readings, self._levels)
        height = level.at(start) + gain / 2
        spans = zip(clock.readings[1:], differences(clock.readings), self._levels, strict=False)
        high_for = sum(span for end, span, held in spans if end <= start and held > height)
        return 4 * high_for > clock.now - start

    def _has_kept_all(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether the level has risen with the survivors, so that no block of the stretch died."""
        freed = Curve(clock.readings, self._since_freed).between(start, clock.now)
        return bool(freed) and max(freed) - min(freed) <= gain / 20

    def _of_survivors(self, clock: Clock, start: float) -> Rise | None:
        """Tests whether blocks from every part of a stretch are still live."""
        survivors, least = Curve(clock.period_ends, self._survivors), least_gain(self._sample_bytes)
        if not self._survivors or survivors.gain(start, clock.now) < least:
            return None
        # The youngest blocks may be a working set, so they are left out.
        longest = self._ages.longest_lifetime
        is_short_lived = longest * _LIVES_PER_STRETCH <= clock.seconds_between(start, clock.now)
        # A spike in the first part of the stretch does not matter, if it was soon over.
        was_brief = longest * 6 <= clock.seconds_between(start, clock.now)
        calm_from = start + (clock.now - start) * 0.45 * was_brief
        if is_short_lived:
            end = clock.reading_at(self._timeline.seconds[-1] - 1.25 * longest)
        elif self._has_kept_all(clock, calm_from, survivors.gain(calm_from, clock.now)):
            end = clock.now
        else:
            return self._of_survivors_among_deaths(survivors, clock, start)
        gain = survivors.gain(start, end)
        if gain < least:
            return None
        parts = differences([survivors.at(bound) for bound in spaced(start, end, _PARTS)])
        # Blocks that come in bursts are as few units as the bursts are, which the scatter shows.
        scatter = sum(change**2 for change in differences(parts)) / (2 * (_PARTS - 1))
        units = min(gain / self._unit, 1.5 * gain**2 / _PARTS / (scatter + 1))
        # A queue that wanders can go without a fall for a while, as a coin can show only heads.
        least_units = self._least_units + (0 if is_short_lived else 1 + self._doubt)
        # So can the tail of a warm-up, in one of the many short stretches. A new leak starts anew.
        earlier_gain = survivors.gain(max(clock.warm_at, 2 * start - end), start)
        least_units *= 2 if earlier_gain > gain / 2 else 1
        if (
            units < least_units * (0.6 if self._was_named else 1)
            or not self._keeps_pace(survivors, clock, start, end, units)
            or not self._is_spread_out(survivors, clock, start, end)
            or not (is_short_lived or self._outlasts_earlier_rises(clock, start, gain))
        ):
            return None
        return Rise("survivors", gain, clock.seconds_at(start), clock.seconds_at(end))

    def _is_spread_out(self, survivors: Curve, clock: Clock, start: float, end: float) -> bool:
        """Whether the births took time. A burst is long by the count of its own allocations."""
        periods = differences(survivors.between(start, end))
        seconds_at = Curve(self._survivors, self._timeline.time.period_ends).at
        bounds = spaced(survivors.at(start), survivors.at(end), _PARTS)
        return (
            sum(size > 0 for size in periods) >= FEWEST_POINTS - self._was_named * 3
            and seconds_at(bounds[-2]) - seconds_at(bounds[1]) >= SHORTEST_SECONDS * 2 / 3
        )

    def _outlasts_earlier_rises(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether this is more than the next tooth of a queue that is emptied now and then."""
        longest = self._ages.longest_lifetime
        if math.isinf(longest):
            return not self._is_repeat(clock, start, gain)
        if clock.seconds_between(start, clock.now) > 1.5 * longest:
            return True
        # Old points are sparse, so the history may have missed the tops of earlier teeth.
        earlier = Curve(clock.readings, self._levels).between(clock.readings[0], start)
        is_most_of_history = start - clock.readings[0] < (clock.now - start) / 2
        top = max(earlier, default=0) * (1 if is_most_of_history else 4)
        return self._levels[-1] > top + gain / 2

    def _level_means(self, clock: Clock, start: float) -> list[float]:
        level = Curve(clock.readings, self._levels)
        return [level.mean(*part) for part in itertools.pairwise(spaced(start, clock.now, _PARTS))]

    def _of_survivors_among_deaths(
        self, survivors: Curve, clock: Clock, start: float
    ) -> Rise | None:
        """The same test for a site that also frees old blocks, where chance can do much more.

        The survivors must lie close to a line. The level must have risen with them, since a cache
        that expires its entries also has even survivors, but loses as many older ones.
        """
        bounds = spaced(start, clock.now, _PARTS + 1)[:-1]
        end, gain = bounds[-1], survivors.gain(start, bounds[-1])
        if gain < 2 * least_gain(self._sample_bytes) or gain < 30 * self._unit:
            return None
        if self._ages.mean_lifetime * _PARTS > clock.seconds_between(start, end):
            return None
        if (
            _line([survivors.at(bound) for bound in bounds])[1] < self._least_straightness
            or not self._keeps_pace(survivors, clock, start, end, min(200, gain / self._unit))
            or not self._is_spread_out(survivors, clock, start, end)
        ):
            return None
        level_gain, straightness = _line(self._level_means(clock, start))
        least_share, least_straightness = (0.4, 1.5) if self._was_named else (0.75, 4)
        if level_gain < least_share * gain or straightness < least_straightness:
            return None
        if start > clock.warm_at and not self._outlasts_earlier_rises(clock, start, gain):
            return None
        return Rise("survivors", gain, clock.seconds_at(start), clock.seconds_at(end))

    def _ages_like_a_backlog(self, seconds: float) -> bool:
        """Whether its blocks wait ever longer, unlike those of a busier service's working set."""
        ages = self._ages
        # A buffer that grows by reallocation is always young, so its age says nothing.
        if ages.blocks <= _FEW_BLOCKS:
            return True
        leave_in_order = ages.mean_age >= 0.4 * ages.oldest_age
        if leave_in_order and ages.mean_lifetime:
            return ages.mean_age >= (0.6 if self._was_named else 0.8) * ages.mean_lifetime
        return ages.mean_age >= seconds / 6

    def _of_level(self, clock: Clock, start: float) -> Rise | None:
        """Tests whether the level rises along a line, as a backlog's does while it loses blocks."""
        level, least = Curve(clock.readings, self._levels), least_gain(self._sample_bytes)
        # Through a few points, many a curve looks straight.
        if (
            level.gain(start, clock.now) < least
            or len(level.between(start, clock.now)) < 2 * FEWEST_POINTS
        ):
            return None
        if not self._ages_like_a_backlog(clock.seconds_between(start, clock.now)):
            return None
        # If no block has died, the survivors are the same curve, and have been judged.
        if self._survivors and not self._ages.longest_lifetime and self._ages.blocks > _FEW_BLOCKS:
            return None
        means = self._level_means(clock, start)
        gain, straightness = _line(means)
        if gain < 2 * least or straightness < self._least_straightness:
            return None
        middles = spaced(start, clock.now, 2 * _PARTS)[1::2]
        # The means of the parts are steadier than single points.
        earlier = [reading for reading in clock.readings if reading <= start]
        smooth = Curve([*earlier, *middles], [*map(level.at, earlier), *means])
        units = min(max(40, straightness**2 / 15), gain / max(1, self._sample_bytes))
        if means[-1] <= means[0] or self._is_repeat(clock, start, gain):
            return None
        if not self._outlasts_earlier_rises(clock, start, gain):
            return None
        if not self._keeps_pace(smooth, clock, middles[0], middles[-1], units):
            return None
        grown = min(gain, level.gain(start, clock.now))
        return Rise("rising_level", grown, clock.seconds_at(start), clock.seconds_at(clock.now))

    def _steps(self) -> list[_Step]:
        """The bursts in which the survivors were born, apart from the start-up and the youngest."""
        ages, now = self._ages, self._timeline.seconds[-1]
        born = zip(ages.mean_birth_by_period, ages.bytes_by_period, strict=True)
        warm_at = min(clock.seconds_at(clock.warm_at) for clock in self._timeline.clocks)
        settled_at = now - 1.25 * ages.longest_lifetime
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

    def _survivors_before(self, seconds: float) -> float:
        born = zip(self._ages.mean_birth_by_period, self._ages.bytes_by_period, strict=True)
        return sum(size for at, size in born if at < seconds)

    def _are_regular(self, steps: Sequence[_Step]) -> bool:
        tolerance = _STEP_TOLERANCES[len(steps)] * (1.5 if self._was_named else 1)
        gaps = differences([step.seconds for step in steps])
        usual = statistics.fmean(step.size for step in steps)
        chance = 2.5 * math.sqrt(usual * self._sample_bytes)
        return max(gaps) <= tolerance * min(gaps) and all(
            usual / tolerance - chance <= step.size <= usual * tolerance + chance for step in steps
        )

    def _in_steps(self) -> Rise | None:
        """Tests for bursts of like size at like intervals. A pool's come ever more rarely."""
        every, longest = self._steps(), self._ages.longest_lifetime
        for count in sorted(_STEP_TOLERANCES, reverse=True):
            steps = every[-count:]
            # Among many irregular steps, the last few may be regular by chance.
            if len(steps) < count or (count < 6 and len(every) > count):
                continue
            first, last, gain = steps[0].seconds, steps[-1].seconds, sum(s.size for s in steps)
            gap = (last - first) / (count - 1)
            # A pool takes most of its memory at first. The tail of a warm-up is a few blocks.
            if count < 6 and self._survivors_before(first) > 1.5 * gain / count:
                continue
            if len(every) > count and gain < 3 * FEWEST_SAMPLES * self._unit:
                continue
            is_large = gain >= max(_LEAST_BYTES_IN_STEPS, self._least_units * self._sample_bytes)
            if (
                is_large
                and last - first >= SHORTEST_SECONDS
                and self._are_regular(steps)
                and (
                    longest < gap / 2 or self._has_kept_all(self._timeline.time, first - gap, gain)
                )
                and self._outlasts_earlier_rises(self._timeline.time, first - gap, gain)
                and not self._timeline.is_overdue(last - gap, last, 1.75 + 1.25 * longest / gap)
            ):
                return Rise("steps", gain, last - count * gap, last)
        return None

    def _by_doubling(self) -> Rise | None:
        """Tests for a vector that is filled at a steady pace. Its steps are ever further apart."""
        seconds, levels = self._timeline.seconds, self._levels
        if self._ages.blocks > _FEW_BLOCKS or levels[-1] < max(
            _LEAST_BYTES_IN_STEPS, least_gain(self._sample_bytes)
        ):
            return None
        changes = [at for at in range(1, len(levels)) if levels[at] != levels[at - 1]][-3:]
        if len(changes) < 3 or any(levels[at] < _LEAST_DOUBLING * levels[at - 1] for at in changes):
            return None
        first, second, last = (seconds[at] for at in changes)
        if (
            last - first < SHORTEST_SECONDS
            or not 1 < (last - second) / max(second - first, 1) < 4
            or self._timeline.is_overdue(second, last, 2.75)
        ):
            return None
        return Rise("doubling", levels[-1] - levels[changes[0]], first, last)

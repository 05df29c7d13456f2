"""What is known of one site's past, and the tests that several kinds of evidence share.

Two curves describe a site. Its *level* is what it held at each point of the history. Its
*survivors* at a time are the bytes that it had allocated by then and still holds now.
"""

import itertools
import math
import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.suspects.timeline import (
    PERIODS_PER_POINT,
    Clock,
    Curve,
    Timeline,
    differences,
    spaced,
)
from collector.model import Ages, Evidence, Finding

PARTS = 12  # into which a stretch is cut, to see how even its growth is
FEW_BLOCKS = 8  # a site with no more may be a buffer that is reallocated
_LEAST_BYTES = 32 << 10
_FEWEST_SAMPLES = 8


class Rise(NamedTuple):
    """How a site has grown, between two ages of its process."""

    evidence: Evidence
    grown_bytes: float
    start: float
    end: float


def least_gain(sample_bytes: int) -> int:
    """The growth below which no site is a suspect."""
    return max(_LEAST_BYTES, _FEWEST_SAMPLES * sample_bytes)


def fit_line(values: Sequence[float]) -> tuple[float, float]:
    """Fits a line to evenly spaced values, and gives its gain and its *straightness*.

    The straightness is the gain divided by the values' typical distance from the line.
    """
    slope, base = statistics.linear_regression(range(len(values)), values)
    squares = sum((value - base - slope * at) ** 2 for at, value in enumerate(values))
    gain = slope * len(values)
    return gain, gain / (math.sqrt(squares / (len(values) - 2)) + 1)


class SiteHistory:
    def __init__(
        self,
        timeline: Timeline,
        levels: Sequence[float],
        ages: Ages,
        sample_bytes: int,
        rivals: int,
        earlier: Finding | None,
    ) -> None:
        """`rivals` is how many sites are of a similar size or larger. The more there are, the
        likelier it is that one of them rises by chance, and the more evidence is asked for.

        A site with an `earlier` finding needs less, so that chance does not withdraw it.
        """
        self.timeline, self.levels, self.ages = timeline, levels, ages
        self.sample_bytes, self.earlier, self.was_named = sample_bytes, earlier, bool(earlier)
        self.survivors = list(itertools.accumulate(ages.bytes_by_period))
        # At each point, the bytes that the site held then and has freed since.
        self._since_freed = list(map(operator.sub, levels, self.survivors[::PERIODS_PER_POINT]))
        # Survivors arrive in units of a sample, or of a block if that is larger.
        self.unit = max(sample_bytes, ages.bytes / max(1, ages.blocks), 1)
        self.doubt = 0 if earlier else math.log(rivals)
        self.least_gain = least_gain(sample_bytes)
        self.least_straightness = 12 if earlier else 23 + 3.5 * self.doubt

    def level(self, clock: Clock) -> Curve:
        return Curve(clock.readings, self.levels)

    def level_means(self, clock: Clock, start: float) -> list[float]:
        """The mean level in each part of a stretch."""
        parts = itertools.pairwise(spaced(start, clock.now, PARTS))
        return list(itertools.starmap(self.level(clock).mean, parts))

    def keeps_pace(
        self, curve: Curve, clock: Clock, start: float, end: float, units: float
    ) -> bool:
        """Whether growth has neither stopped nor slowed down, as it does when a cache fills.

        Growth that comes in few `units` is uneven by chance, and gets more slack.
        """
        length, gain, error = end - start, curve.gain(start, end), 1 / math.sqrt(units)
        # Where in the stretch the average byte was gained. It is 0.5 for steady growth.
        centre = 1 - (curve.height(start, end) - curve.at(start)) / gain
        if self.was_named:
            earliest = max(0.25, 0.4 - 0.8 * error)
        else:
            earliest = max(0.33 + 0.17 * self.doubt / units, 0.47 - 0.55 * error)
        if not earliest <= centre <= 0.67 + 0.2 * error:
            return False
        # The last few units of a steady leak arrive within this share of the stretch.
        tail = min(0.6, max(1 / PARTS, (9 if self.was_named else 4.5) / units))
        if curve.gain(end - length * tail, end) <= gain * tail / 8:
            return False
        # A short stretch of a curve that levels off is nearly straight, but slower than before.
        least_share = 0.6 - min(3 * error, 0.3) if self.was_named else 0.88 - min(1.2 * error, 0.3)
        halfway = (clock.readings[0] + clock.now) / 2
        for before in (max(clock.warm_at, start - length), min(halfway, start)):
            earlier_gain = curve.gain(before, start) * length / max(start - before, length / 2)
            if gain < earlier_gain * least_share:
                return False
        return True

    def is_repeat(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether the level has been this high before, for long enough to be a cycle."""
        height = self.level(clock).at(start) + gain / 2
        spans = zip(clock.readings[1:], differences(clock.readings), self.levels, strict=False)
        high_for = sum(span for end, span, held in spans if end <= start and held > height)
        return 4 * high_for > clock.now - start

    def has_kept_all(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether the level has risen with the survivors, so that no block of the stretch died."""
        freed = Curve(clock.readings, self._since_freed).between(start, clock.now)
        return bool(freed) and max(freed) - min(freed) <= gain / 20

    def outlasts_earlier_rises(self, clock: Clock, start: float, gain: float) -> bool:
        """Whether this is more than the next tooth of a queue that is emptied now and then."""
        longest = self.ages.longest_lifetime
        if math.isinf(longest):
            return not self.is_repeat(clock, start, gain)
        if clock.seconds_between(start, clock.now) > 1.5 * longest:
            return True
        # Old points are sparse, so the history may have missed the tops of earlier teeth.
        earlier = self.level(clock).between(clock.readings[0], start)
        is_most_of_history = start - clock.readings[0] < (clock.now - start) / 2
        top = max(earlier, default=0) * (1 if is_most_of_history else 4)
        return self.levels[-1] > top + gain / 2

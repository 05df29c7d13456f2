"""What one process leaked, and by how much it grew, before any limit is applied."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from collector.commands.check.warmup import DomainStack, Measurement, Measurements
from collector.model import Process

# Of the time after the warm-up: late, but before a program starts to tear down.
_LATE_FROM, _LATE_UNTIL = 0.7, 0.9
_EARLY_UNTIL = 0.3  # if the first reading after the warm-up is later, it may hide much growth
_FEWEST_LATE_READINGS = 3
_SHORTEST_RISE, _PARTS_OF_A_RISE = 0.4, 5


class Amount(NamedTuple):
    blocks: int | None  # None for a difference between two moments
    bytes: int

    def plus(self, other: "Amount") -> "Amount":
        blocks = None if self.blocks is None or other.blocks is None else self.blocks + other.blocks
        return Amount(blocks, self.bytes + other.bytes)


NOTHING = Amount(0, 0)
Amounts = dict[DomainStack, Amount]
Pick = Callable[..., Measurement]  # min or max


class LateGrowth(NamedTuple):
    """By domain."""

    proven: dict[str, Amounts]
    possible: dict[str, Amounts]


def unfreed(process: Process) -> Amounts:
    held: Amounts = {}
    for site in process.sites.having("live_blocks"):
        amount = Amount(site.figures.live_blocks, site.figures.live_bytes)
        held[site.domain, site.stack] = held.get((site.domain, site.stack), NOTHING).plus(amount)
    return held


def young(held: Amounts, measured: Measurements) -> Amounts:
    """The part of what is held that was allocated after the warm-up."""
    found: Amounts = {}
    for part in measured.young:
        key = part.domain, part.stack
        found[key] = found.get(key, NOTHING).plus(Amount(part.blocks, part.bytes))
    # After a gap, some of them are only unverified.
    return {
        key: min(amount, held[key], key=lambda each: each.bytes)
        for key, amount in found.items()
        if key in held
    }


def growth_at_the_end(held: Amounts, measured: Measurements) -> Amounts:
    """Site by site, so that freeing a cache at exit does not make up for a leak elsewhere.

    A full cache that replaces its entries has young blocks, and has not grown.
    """
    before = measured.baseline.live_bytes if measured.baseline else Counter()
    grown: Amounts = {}
    for key, amount in young(held, measured).items():
        if (rise := held[key].bytes - before[key]) >= amount.bytes:
            grown[key] = amount
        elif rise > 0:
            grown[key] = Amount(None, rise)
    return grown


def _share_out(
    rise: int, before: Measurement, after: Measurement, keys: set[DomainStack]
) -> Amounts:
    """To the sites that rose most. Together they rose by more if others fell."""
    shares: Amounts = {}
    for key, size in (after.live_bytes - before.live_bytes).most_common():
        if key in keys and rise > 0:
            shares[key] = Amount(None, min(size, rise))
            rise -= size
    return shares


def _end_of_a_steady_rise(measured: Measurements, warmup: float, lifetime: float) -> float | None:
    """When the heap was highest, if it rose all the way there. What follows is a slow shutdown."""
    totals = [(r.seconds, r.live_bytes.total()) for r in measured.readings if r.seconds >= warmup]
    highest_at = max(totals, key=lambda total: total[1], default=(0, 0))[0]
    if highest_at - warmup < _SHORTEST_RISE * (lifetime - warmup):
        return None
    marks = [
        warmup + part * (highest_at - warmup) / _PARTS_OF_A_RISE
        for part in range(_PARTS_OF_A_RISE + 1)
    ]
    lows = [
        min((size for at, size in totals if start <= at <= end), default=0)
        for start, end in itertools.pairwise(marks)
    ]
    return (
        highest_at if all(earlier < later for earlier, later in itertools.pairwise(lows)) else None
    )


def _rises(
    early: list[Measurement],
    late: list[Measurement],
    pick: Pick,
    counts: Callable[[DomainStack], bool],
) -> Iterator[tuple[str, Amounts]]:
    """By domain: from the highest early reading to the late one that `pick` takes."""
    counted = set(filter(counts, {key for r in (*early, *late) for key in r.live_bytes}))
    for domain in {domain for domain, _ in counted}:
        keys = {key for key in counted if key[0] == domain}

        def total(reading: Measurement, keys: set[DomainStack] = keys) -> int:
            return sum(size for key, size in reading.live_bytes.items() if key in keys)

        before, after = max(early, key=total), pick(late, key=total)
        yield domain, _share_out(total(after) - total(before), before, after, keys)


def _at_the_peak(process: Process) -> Measurement:
    held: Counter[DomainStack] = Counter()
    for site in process.sites.having("peak_bytes"):
        held[site.domain, site.stack] += site.figures.peak_bytes
    return Measurement(0, held)


def _known_of_the_warmup(process: Process, measured: Measurements) -> Measurement:
    """Its last reading, if there was one; and at least the blocks that it left for good."""
    held = unfreed(process)
    since = young(held, measured)
    old = Counter(
        {key: amount.bytes - since.get(key, NOTHING).bytes for key, amount in held.items()}
    )
    return Measurement(0, old | (measured.baseline.live_bytes if measured.baseline else Counter()))


def growth_late_in_the_run(
    process: Process,
    measured: Measurements,
    warmup: float,
    lifetime: float,
    counts: Callable[[DomainStack], bool],
) -> LateGrowth:
    """It finds a container that only grows, and is freed at exit.

    The lowest late reading is set against the highest early one, so that neither a burst nor a
    buffer that comes and goes is taken for growth. With too few readings for that, any rise at all
    may be growth.
    """
    later = [reading for reading in measured.readings if warmup < reading.seconds <= lifetime]
    lifetime = _end_of_a_steady_rise(measured, warmup, lifetime) or lifetime
    early_end, start, end = (
        warmup + share * (lifetime - warmup) for share in (_EARLY_UNTIL, _LATE_FROM, _LATE_UNTIL)
    )
    early = [reading for reading in measured.readings if warmup / 2 <= reading.seconds <= warmup]
    late = [reading for reading in later if start <= reading.seconds <= end]
    proven: dict[str, Amounts] = {}
    if len(late) >= _FEWEST_LATE_READINGS:
        proven = dict(_rises([*early, later[0]], late, min, counts))
        if later[0].seconds <= early_end:
            return LateGrowth(proven, {})
    if len(later) < _FEWEST_LATE_READINGS:
        later.append(_at_the_peak(process))
    early.append(_known_of_the_warmup(process, measured))
    return LateGrowth(proven, dict(_rises(early, later, max, counts)))

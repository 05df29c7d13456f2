"""Measures how much a process's heap grew after its warm-up.

There are two measures, and in each domain the larger one counts.

At the end: what each site holds when the process ends, above what it held when the warm-up ended.

Late in the run: a container that only ever grows may still be freed at exit, and then the first
measure misses it. So the readings that were taken during the run are compared too: the lowest of
the late ones with the highest of the early ones. A burst raises only some of the late readings,
and is therefore not taken for growth.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from collector.commands.check import measures
from collector.commands.check.measures import NOTHING, Amount, Amounts
from collector.commands.check.warmup import DomainStack, Measurements, Reading
from collector.model import Process

# Shares of the time from the warm-up's end to the run's end. The late readings stop short of the
# end, where a program frees what it holds.
_LATE_FROM, _LATE_UNTIL = 0.7, 0.9
# If the first reading after the warm-up comes later than this, much growth may lie before it.
_EARLY_UNTIL = 0.3
_FEWEST_LATE_READINGS = 3
# A rise is steady if it lasts this share of the time, and each of its parts lies above the last.
_SHORTEST_RISE, _PARTS_OF_A_RISE = 0.4, 5

Pick = Callable[..., Reading]  # min or max
IsCounted = Callable[[DomainStack], bool]


class Run(NamedTuple):
    """One process's run. Times are in seconds from its start."""

    process: Process
    measured: Measurements
    warmup: float
    lifetime: float


class Growth(NamedTuple):
    proven: Amounts
    # By domain: how much more it may have grown, where there are too few readings to tell.
    possible_bytes: Counter[str]


def _at_the_end(run: Run, held: Amounts) -> Growth:
    """Each site is measured alone, so that a cache that is freed does not offset a leak elsewhere.

    Young blocks alone prove nothing: a full cache that replaces its entries has them too.
    """
    baseline, growth = run.measured.baseline, Growth({}, Counter())
    # Without a reading from the warm-up, any site that has freed a block may be such a cache.
    freeing = {} if baseline else measures.by_stack(run.process, "frees", "allocated_bytes")
    for key, amount in measures.young(held, run.measured).items():
        rise = held[key].bytes - (baseline.live_bytes[key] if baseline else 0)
        if key in freeing:
            growth.possible_bytes[key[0]] += amount.bytes
        elif rise >= amount.bytes:
            growth.proven[key] = amount
        elif rise > 0:
            growth.proven[key] = Amount(None, rise)
    return growth


def _share_out(rise: int, before: Reading, after: Reading, keys: set[DomainStack]) -> Amounts:
    """Charges a domain's rise to the sites that rose most. If others fell, those rose by more."""
    shares: Amounts = {}
    for key, size in (after.live_bytes - before.live_bytes).most_common():
        if key in keys and rise > 0:
            shares[key] = Amount(None, min(size, rise))
            rise -= size
    return shares


def _end_of_a_steady_rise(run: Run) -> float | None:
    """When the heap was highest, if it rose steadily until then.

    What follows such a rise is a slow shutdown, and must not be mistaken for the late readings.
    """
    readings, warmup = run.measured.readings, run.warmup
    totals = [(r.seconds, r.live_bytes.total()) for r in readings if r.seconds >= warmup]
    highest_at = max(totals, key=lambda total: total[1], default=(0, 0))[0]
    if highest_at - warmup < _SHORTEST_RISE * (run.lifetime - warmup):
        return None
    step = (highest_at - warmup) / _PARTS_OF_A_RISE
    bounds = [warmup + part * step for part in range(_PARTS_OF_A_RISE + 1)]
    lows = [
        min((size for at, size in totals if start <= at <= end), default=0)
        for start, end in itertools.pairwise(bounds)
    ]
    is_steady = all(earlier < later for earlier, later in itertools.pairwise(lows))
    return highest_at if is_steady else None


def _rises(
    early: list[Reading], late: list[Reading], pick: Pick, is_counted: IsCounted
) -> Iterator[tuple[str, Amounts]]:
    """Each domain's rise from its highest early reading to the late one that `pick` chooses."""
    counted = set(filter(is_counted, {key for r in (*early, *late) for key in r.live_bytes}))
    for domain in {domain for domain, _ in counted}:
        keys = {key for key in counted if key[0] == domain}

        def total(reading: Reading, keys: set[DomainStack] = keys) -> int:
            return sum(size for key, size in reading.live_bytes.items() if key in keys)

        before, after = max(early, key=total), pick(late, key=total)
        yield domain, _share_out(total(after) - total(before), before, after, keys)


def _at_the_peak(process: Process) -> Reading:
    shares = measures.by_stack(process, "peak_bytes", "peak_bytes")
    # Threads' stacks count with less than their size, and their peak is known only by size.
    sizes = {key: each.bytes for key, each in shares.items() if key[0] != process.mapping_domain}
    return Reading(0, Counter(sizes))


def _least_at_end_of_warmup(run: Run) -> Reading:
    """What each site held at least: its last reading, or its old blocks that were never freed."""
    held = measures.as_growth(run.process, measures.unfreed(run.process))
    baseline = run.measured.baseline
    young = measures.young(held, run.measured)
    old = Counter({key: each.bytes - young.get(key, NOTHING).bytes for key, each in held.items()})
    return Reading(0, old | baseline.live_bytes if baseline else old)


def _late_in_the_run(
    run: Run, is_counted: IsCounted
) -> tuple[dict[str, Amounts], dict[str, Amounts]]:
    """The proven rise of each domain; and, if the readings are too few, the largest possible."""
    readings, warmup = run.measured.readings, run.warmup
    later = [reading for reading in readings if warmup < reading.seconds <= run.lifetime]
    length = (_end_of_a_steady_rise(run) or run.lifetime) - warmup
    early_end, start, end = (warmup + s * length for s in (_EARLY_UNTIL, _LATE_FROM, _LATE_UNTIL))
    early = [reading for reading in readings if warmup / 2 <= reading.seconds <= warmup]
    late = [reading for reading in later if start <= reading.seconds <= end]
    proven: dict[str, Amounts] = {}
    if len(late) >= _FEWEST_LATE_READINGS:
        proven = dict(_rises([*early, later[0]], late, min, is_counted))
        if later[0].seconds <= early_end:
            return proven, {}
    if len(later) < _FEWEST_LATE_READINGS:
        later.append(_at_the_peak(run.process))
    early.append(_least_at_end_of_warmup(run))
    return proven, dict(_rises(early, later, max, is_counted))


def measure(run: Run, held: Amounts, is_counted: IsCounted) -> Growth:
    """`held` is what the sites that count hold at the process's end."""
    grown, possible = _at_the_end(run, held)
    proven_late, possible_late = _late_in_the_run(run, is_counted)

    def excess(domain: str, amounts: Amounts) -> int:
        return (
            measures.total(amounts).bytes - measures.total(measures.in_domain(grown, domain)).bytes
        )

    for domain, amounts in proven_late.items():
        if excess(domain, amounts) > 0:
            grown = {key: amount for key, amount in grown.items() if key[0] != domain} | amounts
    more = Counter({domain: excess(domain, amounts) for domain, amounts in possible_late.items()})
    return Growth(grown, possible | more)

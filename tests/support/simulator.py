"""Simulates processes with healthy and leaking sites, to measure how well suspects are found.

Each site is a set of blocks with times of birth and death. The real History records them and the
real rule judges them; only the engine is replaced. Sizes are in *units* of one sample interval. A
sampled site has a random number of blocks of one unit each, and an exact one has smaller blocks.

The rule was tuned on seeds below 4,000. To print its rates on others, run this in tests/:

    python -m support.simulator FIRST_SEED COUNT
"""

import collections
import math
import sys
from typing import NamedTuple

import numpy as np

from collector.analysis import suspects
from collector.engine import EMPTY_HEAP
from collector.model import Ages, Heap, Process, Waits
from collector.reading.history import History
from collector.sites import Sites

UNIT = 512 << 10
MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
NEVER = np.inf
_BLOCKS_PER_EXACT_UNIT = 8
_SHORTEST_WAIT_MS = 64  # as in engine/waits.h
_FIELDS = dict.fromkeys(Process._fields[: -len(Process._field_defaults)], ())
_BLANK = Process(**_FIELDS)._replace(sites=Sites())


class Blocks(NamedTuple):
    births: np.ndarray
    deaths: np.ndarray
    sizes: np.ndarray


class World:
    """One process's random draws. Each method below `blocks` makes one kind of site."""

    def __init__(self, seed, seconds, is_sampled):
        self.random, self.seconds = np.random.default_rng(seed), seconds
        self.sample_bytes = UNIT * is_sampled
        self._per_unit = 1 if is_sampled else _BLOCKS_PER_EXACT_UNIT

    def between(self, low, high):
        """A number whose logarithm is uniform."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def times(self, units, start=0, end=1):
        """Random times for so many units, between two shares of the run."""
        count = self.random.poisson(units * self._per_unit)
        return self.random.uniform(start, end, count) * self.seconds

    def blocks(self, births, lifetimes=NEVER):
        return Blocks(births, births + lifetimes, np.full(len(births), UNIT // self._per_unit))

    def working_set(self, units, lifetime):
        births = self.times(units / lifetime)
        return self.blocks(births, self.random.exponential(lifetime * self.seconds, len(births)))

    def steady(self, units):
        return self.blocks(self.times(units))

    def bursts(self, units):
        count = self.random.integers(4, 30)
        at = (np.arange(count) + self.random.uniform(0.2, 0.9)) / count
        at += self.random.uniform(-0.05, 0.05, count) / count
        return joined(*(self.blocks(self.times(units / count, t, t + 0.02 / count)) for t in at))

    def late(self, units):
        start = 1 - self.between(max(0.01, 20 / self.seconds), 0.6)
        return joined(self.blocks(self.times(50, 0, 0.01)), self.blocks(self.times(units, start)))

    def after_spike(self, units):
        start = self.random.uniform(0.05, 0.3)
        spike = self.times(10 * units, start, start + 0.02)
        return joined(
            self.steady(units), self.blocks(spike, self.between(0.01, 0.1) * self.seconds)
        )

    def busy(self, units):
        """At 20 units, one block in a thousand leaks. Larger leaks get the same traffic."""
        lifetime = self.between(0.0002, 0.005)
        return joined(self.steady(units), self.working_set(20 * 1000 * lifetime, lifetime))

    def doubling(self, units):
        last = self.random.uniform(0.5, 0.95) * self.seconds
        halvings = 0.5 ** np.arange(12)
        deaths = np.concatenate([[NEVER], last * halvings[:-1]])
        return Blocks(last * halvings, deaths, (2 * units * UNIT * halvings).astype(int))

    def backlog(self, units):
        """A queue whose consumer keeps up with only a share of what arrives."""
        served = self.random.uniform(0.5, 0.95)
        births = self.times(units / (1 - served))
        return self.blocks(births, births * (1 / served - 1))

    def uneven_backlog(self, units):
        """A backlog of 500 messages to a unit, which come and are served at random times."""
        served, steps = self.random.uniform(0.5, 0.95), 2000
        per_step = 500 * units / (1 - served) / steps
        arrived = np.cumsum(self.random.poisson(per_step, steps))
        capacity = np.cumsum(self.random.poisson(per_step * served, steps))
        left = capacity + np.minimum.accumulate(arrived - capacity).clip(max=0)
        messages = self.times(arrived[-1] / 500) / self.seconds * arrived[-1]
        times = np.arange(1, steps + 1) / steps * self.seconds
        births = np.interp(messages, arrived, times)
        return self.blocks(births, np.interp(messages, left, times, right=NEVER) - births)

    def full_cache(self, units):
        return self.blocks(self.times(units, 0, self.between(0.02, 0.5)))

    def cache_with_turnover(self, units):
        lifetime = self.between(0.03, 0.2)
        if self.random.random() < 0.5:
            return self.working_set(units, lifetime)
        return self.blocks(self.times(units / lifetime / 2), 2 * lifetime * self.seconds)

    def evicting_cache(self, units):
        """It fills at a steady pace. From then on each new entry evicts one at random."""
        filled_at = self.between(0.1, 0.6)
        births = np.sort(self.times(units / filled_at))
        deaths = np.full(len(births), NEVER)
        entries = list(range(max(1, np.searchsorted(births, filled_at * self.seconds))))
        for new, place in enumerate(self.random.integers(len(entries), size=len(births))):
            if new >= len(entries):
                deaths[entries[place]], entries[place] = births[new], new
        return self.blocks(births, deaths - births)

    def preloaded_cache(self, units, lifetime=None):
        """Two sites: one fills a cache at the start, and the other slowly replaces its entries."""
        lifetime = lifetime or self.between(0.3, 3)
        first = self.times(units, 0, 0.02)
        lifetimes = self.random.exponential(lifetime * self.seconds, len(first))
        return self.blocks(first, lifetimes), self.working_set(units, lifetime)

    def wandering_queue(self, units):
        """A random walk. Its blocks leave in the order of their arrival, or in the opposite one."""
        steps, chunk = 600, units / 25
        walk = np.abs(np.cumsum(self.random.choice([-1, 1], steps)) + 20)
        times = (np.arange(steps) + self.random.random(steps)) / steps * self.seconds
        births, deaths, waiting = [0.0] * 20, [NEVER] * 20, collections.deque(range(20))
        leave = waiting.pop if self.random.random() < 0.5 else waiting.popleft
        for time, change in zip(times.tolist(), np.diff(walk, prepend=20).tolist(), strict=True):
            if change > 0:
                waiting.append(len(births))
                births.append(time)
                deaths.append(NEVER)
            else:
                deaths[leave()] = time
        sizes = self.random.poisson(chunk * self._per_unit, len(births)) * (UNIT // self._per_unit)
        return Blocks(np.array(births), np.array(deaths), sizes)

    def balanced_queue(self, units):
        """A queue that starts empty, and is served exactly as fast as it is fed, on average."""
        steps, speed = 600, self.between(1, 5)
        arrived = np.cumsum(self.random.exponential(speed * units / 25, steps))
        wander = np.cumsum(self.random.normal(0, units / 25, steps))
        held = wander - np.minimum.accumulate(wander).clip(max=0)
        left = np.maximum.accumulate(arrived - held)
        places = self.times(arrived[-1]) / self.seconds * arrived[-1]
        times = np.arange(1, steps + 1) / steps * self.seconds
        births = np.interp(places, arrived, times)
        return self.blocks(births, np.interp(places, left, times, right=NEVER) - births)

    def ring(self, units):
        """A cache that fills fast, and then slowly replaces its oldest entries."""
        filled_at = self.between(0.02, 0.4)
        replaced_in = self.between(2 * filled_at, 2)
        first, later = (
            self.times(units, 0, filled_at),
            self.times(units / replaced_in, filled_at, 1 + filled_at),
        )
        deaths = (filled_at * self.seconds) + first / filled_at * replaced_in
        return joined(
            self.blocks(first, deaths - first), self.blocks(later, replaced_in * self.seconds)
        )

    def slowing_cache(self, units):
        """A full cache that evicts its oldest entry, while the traffic falls 2 to 10 times.

        Each entry stays longer than the one before, just as in a backlog.
        """
        turnovers, shares = self.between(2, 20), np.linspace(0, 1, 200)
        arrived = np.log1p((self.between(2, 10) - 1) * shares)
        arrived *= turnovers / arrived[-1]
        places = self.times(units * turnovers) / self.seconds * turnovers
        births = np.interp(places, arrived, shares * self.seconds)
        deaths = np.interp(places + 1, arrived, shares * self.seconds, right=NEVER)
        return self.blocks(births, deaths - births)

    def emptied_queue(self, units):
        period = self.between(0.05, 0.4)
        births = self.times(units / period)
        return self.blocks(births, -births % (period * self.seconds))

    def pool(self, units):
        """It grows to the highest demand so far, and never shrinks."""
        peaks = np.maximum.accumulate(self.random.gamma(4, units / 12, 500))
        gains = np.diff(peaks, prepend=0)
        rises = np.flatnonzero(gains)
        return joined(*(self.blocks(self.times(gains[i], i / 500, (i + 0.1) / 500)) for i in rises))

    def _under_load(self, units, load):
        lifetime = self.between(0.005, 0.02)
        blocks = self.working_set(min(units, 100), lifetime)
        if self.random.random() < 0.5:
            blocks = self.blocks(blocks.births, lifetime * self.seconds)
        is_kept = self.random.random(len(blocks.births)) < load(blocks.births / self.seconds)
        return Blocks(*(column[is_kept] for column in blocks))

    def daily_cycle(self, units):
        days, phase = self.between(1, 7), self.random.uniform(0, 2 * np.pi)
        return self._under_load(units, lambda t: 0.55 + 0.45 * np.sin(2 * np.pi * days * t + phase))

    def rising_load(self, units):
        return self._under_load(units, lambda t: 0.1 + 0.9 * t)

    def warm_up(self, units):
        time_constant = self.between(0.02, 0.25) * self.seconds
        return self.blocks(self.random.exponential(time_constant, len(self.times(units))))


LEAKS = (
    *("steady", "bursts", "late", "after_spike", "busy", "doubling"),
    *("backlog", "uneven_backlog"),
)
HEALTHY = (
    *("full_cache", "cache_with_turnover", "wandering_queue", "emptied_queue", "pool"),
    *("evicting_cache", "daily_cycle", "rising_load", "warm_up"),
)
# Queues that are the hardest to tell from a backlog. A process has one for every five other sites.
LIKE_BACKLOGS = ("balanced_queue", "ring")


def joined(*parts):
    return Blocks(*map(np.concatenate, zip(*parts, strict=True)))


def _levels(blocks, times):
    def passed(moments):
        return np.bincount(np.searchsorted(times, moments), blocks.sizes, len(times) + 1)[:-1]

    return np.cumsum(passed(blocks.births) - passed(blocks.deaths)).round()


def _waits(blocks, is_dead):
    """What engine/waits.h would add up for the site's freed blocks."""
    births, deaths = blocks.births[is_dead], blocks.deaths[is_dead]
    order = np.argsort(deaths, kind="stable")
    born, freed = (np.floor(1000 * times[order]) for times in (births, deaths))
    has_waited = freed - born >= _SHORTEST_WAIT_MS
    born, freed = born[has_waited], freed[has_waited]
    _, spaced = np.unique(freed // _SHORTEST_WAIT_MS, return_index=True)
    if not len(spaced):
        return Waits()
    born, freed = born[spaced], freed[spaced]
    start = np.flatnonzero(born[1:] > freed[:-1]).max(initial=-1) + 1
    times, waits = freed[start:] - freed[start], (freed - born)[start:]
    sums = times.sum(), waits.sum(), times @ times, waits @ waits, times @ waits
    (first_live,) = _levels(blocks, [(freed[start] + 1) / 1000])
    return Waits(len(times), *map(float, (freed[start], freed[-1], first_live, *sums)))


def _ages(blocks, period_ends):
    """What the engine would say of a site at the last of these times."""
    now, count = period_ends[-1], len(period_ends)
    is_live = (blocks.births <= now) & (blocks.deaths > now) & (blocks.sizes > 0)
    if not is_live.any():
        return None
    births, sizes = blocks.births[is_live], blocks.sizes[is_live]
    is_dead = (blocks.deaths <= now) & (blocks.sizes > 0)
    lifetimes = blocks.deaths[is_dead] - blocks.births[is_dead]
    periods = np.searchsorted(period_ends, births)
    held, weighted = np.bincount(periods, sizes, count), np.bincount(periods, sizes * births, count)
    return Ages(
        blocks=len(sizes),
        bytes=int(sizes.sum()),
        mean_age=now - np.average(births, weights=sizes),
        oldest_age=now - births.min(),
        mean_lifetime=lifetimes.mean() if len(lifetimes) else 0,
        longest_lifetime=lifetimes.max(initial=0),
        bytes_by_period=held.tolist(),
        mean_birth_by_period=(weighted / np.maximum(held, 1)).tolist(),
        waits=_waits(blocks, is_dead),
        heap=0,
    )


def _point_times(seconds):
    """When the daemon adds points. Most of those that it would thin out later are skipped."""
    ages = [0.0]
    while ages[-1] < seconds:
        usual = 1 if seconds - ages[-1] < 120 else 5
        ages.append(ages[-1] + max(usual, ages[-1] / 30))
    return seconds - np.array(ages[-2::-1])


def findings_among(
    world, sites, *, idle_seconds=0, named=(), seen_from=0, are_mappings=False, traffic=float
):
    """Runs a process with these sites, and gives its suspects. Each has its site's index as slot.

    The daemon starts at the time `seen_from`, without the state of an earlier one. `traffic` gives
    the thousands of allocations that the process has made by a time.
    """
    times = _point_times(world.seconds)
    if idle_seconds:
        times = np.concatenate([times, world.seconds + _point_times(idle_seconds)])
    times = times[times >= seen_from]
    busy_times = times.clip(max=world.seconds)
    rows = np.zeros((len(times), len(sites), 6), np.uint64)
    rows[:, :, 0] = np.arange(len(sites))
    rows[:, :, 3] = np.transpose([_levels(site, busy_times) for site in sites])
    history = History()
    for now, busy, held in zip(times.tolist(), busy_times.tolist(), rows, strict=True):
        history.add(now, None, held.tobytes(), len(sites), allocations=round(1000 * traffic(busy)))
    process = _BLANK._replace(
        history=tuple(history.points), seconds=times[-1] + 1, sample_bytes=world.sample_bytes
    )
    heaps = (Heap("", EMPTY_HEAP.figures, 0, 0, 0, (), has_mappings=are_mappings),)
    process = process._replace(started_at=0, heaps=heaps, has_partial_history=seen_from > 0)
    never_freed = [
        slot for slot, site in enumerate(sites) if not (site.deaths <= world.seconds).any()
    ]

    def read_ages(slots, period_ends):
        return [_ages(sites[slot], np.minimum(period_ends, world.seconds)) for slot in slots]

    return suspects.find(process, read_ages, named, never_freed)


def suspects_among(world, sites, **options):
    return [found.slot for found in findings_among(world, sites, **options)]


def _world(seed, is_sampled):
    seconds = (MINUTE, 10 * MINUTE, HOUR, DAY, WEEK)[seed % 5]
    return World([seed, is_sampled], seconds, is_sampled)


def _sizes(world, count):
    """As in real heaps, small sites are common and large ones rare: from 2 to 400 units."""
    return (2 / world.random.uniform(0.02, 1, count) ** 1.35).tolist()


def _healthy_sites(world, count):
    kinds, sites = [], []
    for choices, number in ((HEALTHY, count), (LIKE_BACKLOGS, count // 5)):
        chosen = world.random.choice(choices, number).tolist()
        sizes = _sizes(world, number)
        kinds += chosen
        sites += [getattr(world, kind)(size) for kind, size in zip(chosen, sizes, strict=True)]
    return kinds, sites


def false_suspects(seed, is_sampled):
    """The kinds of the sites that are named in a healthy process with 10, 60 or 300 of them."""
    world = _world(seed, is_sampled)
    kinds, sites = _healthy_sites(world, (10, 60, 300)[seed % 3])
    kinds += ["preloaded_cache"] * 2
    sites += world.preloaded_cache(*_sizes(world, 1))
    return [kinds[index] for index in suspects_among(world, sites)]


def is_found(kind, units, seed, is_sampled):
    """Whether a leak that has gained so many units is named, beside 20 healthy sites."""
    world = _world(seed, is_sampled)
    return 0 in suspects_among(world, [getattr(world, kind)(units), *_healthy_sites(world, 20)[1]])


def is_found_beside_a_draining_cache(units, seed):
    """Whether a sampled leak is named while a preloaded cache with like blocks still drains."""
    world = _world(seed, is_sampled=True)
    cache = world.preloaded_cache(world.between(20, 60))
    return 0 in suspects_among(world, [world.steady(units), *cache, *_healthy_sites(world, 20)[1]])


def is_slowing_cache_named(seed):
    """The hardest case: the rest of the sampled process stays as busy as it was."""
    world = _world(seed, is_sampled=True)
    cache = world.slowing_cache(*_sizes(world, 1))
    return 0 in suspects_among(world, [cache, *_healthy_sites(world, 20)[1]])


def print_hard_cases(seeds):
    print("sampled, hard cases")
    for units in (20, 40, 80):
        found = sum(is_found_beside_a_draining_cache(units, seed) for seed in seeds)
        print(f"  a leak of {units} beside a draining cache: {found / len(seeds):.1%}", flush=True)
    more_seeds = range(seeds.start, seeds.start + 5 * len(seeds))
    named = sum(map(is_slowing_cache_named, more_seeds))
    print(f"  slowing caches that are named: {named} of {len(more_seeds)}")


def print_rates(seeds):
    for is_sampled in (False, True):
        print("sampled" if is_sampled else "exact")
        for kind in LEAKS:
            found = (sum(is_found(kind, n, s, is_sampled) for s in seeds) for n in (20, 40))
            print(f"  {kind:14}", *(f"{count / len(seeds):6.1%}" for count in found), flush=True)
        # False suspects are rare, so it takes more runs to count them.
        more_seeds = range(seeds.start, seeds.start + 5 * len(seeds))
        named = [false_suspects(seed, is_sampled) for seed in more_seeds]
        kinds = dict(collections.Counter(kind for kinds in named for kind in kinds))
        print(f"  healthy with a suspect: {sum(map(bool, named))} of {len(named)}", kinds)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print_rates(range(first, first + count))
    print_hard_cases(range(first, first + count))

"""How often the rule finds simulated leaks, and how often it names a healthy site."""

import math

import numpy as np
import pytest

from collector.model import Finding
from support import simulator
from support.simulator import (
    DAY,
    HOUR,
    MINUTE,
    NEVER,
    UNIT,
    WEEK,
    Blocks,
    World,
    findings_among,
    suspects_among,
)

# The quick form guards against regressions, on seeds that the rule was tuned on. The long form
# measures it on others.
TUNED_SEED, UNSEEN_SEED = 0, 4000
both_modes = pytest.mark.parametrize("is_sampled", [False, True], ids=["exact", "sampled"])
# A sampled backlog that is served at random times is found least often.
LEAST_SHARES = {"uneven_backlog": 0.9}


def seeds_of(scaled, quick_count, long_count):
    first = scaled(TUNED_SEED, UNSEEN_SEED)
    return range(first, first + scaled(quick_count, long_count))


@both_modes
@pytest.mark.parametrize("kind", simulator.LEAKS)
def test_leaks_are_found(kind, is_sampled, scaled):
    seeds = seeds_of(scaled, 5, 200)
    found = sum(simulator.is_found(kind, 20, seed, is_sampled) for seed in seeds)
    assert found >= scaled(0.8, LEAST_SHARES.get(kind, 0.93)) * len(seeds)


@both_modes
def test_healthy_processes_have_no_suspect(is_sampled, scaled):
    seeds = seeds_of(scaled, 10, 1000)
    named = list(filter(None, (simulator.false_suspects(seed, is_sampled) for seed in seeds)))
    assert len(named) <= len(seeds) // 100, named


@both_modes
@pytest.mark.parametrize("idle_seconds", [MINUTE, DAY])
def test_a_leak_stays_a_suspect_while_its_process_is_idle(is_sampled, idle_seconds):
    world = World(UNSEEN_SEED, 20, is_sampled)
    sites = [world.steady(150), world.full_cache(150)]
    assert suspects_among(world, sites, idle_seconds=idle_seconds) == [0]


@both_modes
def test_a_cache_that_was_named_while_it_filled_is_withdrawn(is_sampled):
    world = World(UNSEEN_SEED, HOUR, is_sampled)
    sites = [world.steady(30), world.full_cache(60), *map(world.evicting_cache, [60] * 10)]
    named = [Finding(slot, "survivors", 10 * UNIT, MINUTE, MINUTE) for slot in range(len(sites))]
    assert suspects_among(world, sites, named=named) == [0]


@both_modes
def test_a_backlog_is_withdrawn_once_it_has_stopped_growing(is_sampled):
    world = World(UNSEEN_SEED, HOUR, is_sampled)
    births = world.times(400)
    waits = births.clip(max=0.6 * HOUR) / 2
    earlier = World(UNSEEN_SEED, 0.6 * HOUR, is_sampled)
    named = findings_among(earlier, [world.blocks(births, waits)])
    assert [found.evidence for found in named] == ["backlog"]
    later = World(UNSEEN_SEED, HOUR, is_sampled)
    assert (
        suspects_among(later, [world.blocks(births, waits.clip(max=0.2 * HOUR))], named=named) == []
    )


def test_arrivals_show_a_backlog_that_its_sampled_level_hides_unless_the_traffic_falls():
    world = World(UNSEEN_SEED, HOUR, is_sampled=True)
    # It grows from 5 units to 20, but by chance the last arrivals have fewer samples.
    steady = np.arange(HOUR / 5, HOUR, HOUR / 100)
    births = np.concatenate([steady[steady < 0.8 * HOUR], steady[steady >= 0.8 * HOUR][::2]])
    sites = [world.blocks(births, births / 4)]
    assert [found.evidence for found in findings_among(world, sites)] == ["backlog"]
    assert suspects_among(world, sites, traffic=math.sqrt) == []


@both_modes
def test_a_leak_in_a_week_old_process_is_found_within_a_minute(is_sampled, scaled):
    def is_found(seed):
        world = World(seed, WEEK, is_sampled)
        leak = world.blocks(world.times(20, 1 - MINUTE / WEEK))
        return 0 in suspects_among(world, [leak, *map(world.warm_up, [20] * 10)])

    seeds = seeds_of(scaled, 5, 200)
    assert sum(map(is_found, seeds)) >= scaled(0.8, 0.93) * len(seeds)


def test_a_daemon_that_starts_late_judges_a_sampled_processs_whole_life():
    world = World(UNSEEN_SEED, DAY, is_sampled=True)
    others = world.full_cache, world.warm_up, world.pool, world.cache_with_turnover
    sites = [world.steady(40), *(kind(100) for kind in others)]
    assert suspects_among(world, sites, seen_from=DAY - 1) == [0]


@both_modes
def test_a_site_that_takes_over_a_preloaded_cache_is_not_named(is_sampled):
    world = World(UNSEEN_SEED, HOUR, is_sampled)
    births = world.times(300, 0, 0.01)
    preloaded = world.blocks(births, np.linspace(0, 2 * HOUR, len(births)))
    sites = [world.steady(30), world.steady(150)]
    assert suspects_among(world, [*sites, preloaded]) == [0]
    assert suspects_among(world, sites) == [1, 0]


def test_a_few_more_threads_are_no_leak():
    def stacks(count):
        births = np.linspace(5, MINUTE, count)
        return Blocks(births, births + NEVER, np.full(count, 8 << 20))

    world = World(UNSEEN_SEED, MINUTE, is_sampled=True)
    sites = [stacks(count) for count in (4, 8, 16, 60)]
    assert suspects_among(world, sites, are_mappings=True) == [3]
    assert suspects_among(world, sites) == [3, 2, 1, 0]


def test_a_leak_is_named_beside_a_preloaded_cache_of_its_size(scaled):
    def is_found(seed):
        world = World(seed, MINUTE, is_sampled=True)
        sites = [world.steady(20), *world.preloaded_cache(24, lifetime=0.12)]
        return suspects_among(world, sites) == [0]

    seeds = seeds_of(scaled, 20, 200)
    assert sum(map(is_found, seeds)) >= 0.9 * len(seeds)

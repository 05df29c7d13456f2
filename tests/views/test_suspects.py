"""How often the rule finds simulated leaks, and how often it names a healthy site."""

import pytest

from support import simulator
from support.simulator import DAY, HOUR, MINUTE, World, suspects_among

# The quick form guards against regressions, on seeds that the rule was tuned on. The long form
# measures it on others.
TUNED_SEED, UNSEEN_SEED = 0, 3000
both_modes = pytest.mark.parametrize("is_sampled", [False, True], ids=["exact", "sampled"])
# These kinds need more than 20 sample intervals. docs/reports.md has the rates.
UNITS_NEEDED = {"backlog": 500, "after_spike": 40, "bursts": 40}


def seeds_of(scaled, quick_count, long_count):
    first = scaled(TUNED_SEED, UNSEEN_SEED)
    return range(first, first + scaled(quick_count, long_count))


@both_modes
@pytest.mark.parametrize("kind", simulator.LEAKS)
def test_leaks_are_found(kind, is_sampled, scaled):
    seeds, units = seeds_of(scaled, 5, 100), UNITS_NEEDED.get(kind, 20)
    found = sum(simulator.is_found(kind, units, seed, is_sampled) for seed in seeds)
    assert found >= 0.8 * len(seeds)


@both_modes
def test_healthy_processes_have_no_suspect(is_sampled, scaled):
    seeds = seeds_of(scaled, 10, 500)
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
    assert suspects_among(world, sites, named=range(len(sites))) == [0]

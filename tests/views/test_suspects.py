"""How often the rule finds simulated leaks, and how often it names a healthy site."""

import pytest

from support import simulator
from support.simulator import DAY, HOUR, MINUTE, World, suspects_among

FIRST_SEED = 2000  # the rule was tuned on lower ones
both_modes = pytest.mark.parametrize("is_sampled", [False, True], ids=["exact", "sampled"])
# These kinds need more than 20 sample intervals. docs/reports.md has the rates.
UNITS_NEEDED = {"backlog": 200, "after_spike": 40, "bursts": 40}


@both_modes
@pytest.mark.parametrize("kind", simulator.LEAKS)
def test_leaks_are_found(kind, is_sampled, scaled):
    seeds, units = range(FIRST_SEED, FIRST_SEED + scaled(5, 200)), UNITS_NEEDED.get(kind, 20)
    found = sum(simulator.is_found(kind, units, seed, is_sampled) for seed in seeds)
    assert found >= 0.8 * len(seeds)


@both_modes
def test_healthy_processes_have_no_suspect(is_sampled, scaled):
    seeds = range(FIRST_SEED, FIRST_SEED + scaled(15, 500))
    named = list(filter(None, (simulator.false_suspects(seed, is_sampled) for seed in seeds)))
    assert len(named) <= len(seeds) // 100, named


@both_modes
@pytest.mark.parametrize("idle_seconds", [MINUTE, DAY])
def test_a_leak_stays_a_suspect_while_its_process_is_idle(is_sampled, idle_seconds):
    world = World(FIRST_SEED, 20, is_sampled)
    sites = [world.steady(150), world.full_cache(150)]
    assert suspects_among(world, sites, idle_seconds=idle_seconds) == [0]


@both_modes
def test_a_cache_that_was_named_while_it_filled_is_withdrawn(is_sampled):
    world = World(FIRST_SEED, HOUR, is_sampled)
    sites = [world.steady(30), world.full_cache(60), *map(world.evicting_cache, [60] * 10)]
    assert suspects_among(world, sites, named=range(len(sites))) == [0]

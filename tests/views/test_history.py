"""Histories, growth since a time, and leak suspects."""

import array
import bisect
import itertools
import json
import math
import random
import statistics
import struct
import time
from datetime import datetime

import numpy as np
import pytest

from collector.analysis.trends import Trends
from collector.base.times import Since
from collector.reading import history
from collector.reading.history import History
from collector.sites import Sites
from collector.storage import capture
from support import TESTS
from support.outside import eventually
from support.product import functions, one, sites_in

(PROCESS,) = capture.load(str(TESTS / "fixtures" / "version-1.capture")).processes
MIB, HOUR, DAY = 1 << 20, 3600, 86400


def rows(sizes, unverified=0):
    return b"".join(
        struct.pack("6Q", slot, 1, 100, max(0, round(size)), bool(unverified), unverified)
        for slot, size in enumerate(sizes, 300)
    )


def table_of(slots, domain="pool", **columns):
    sites = Sites(array.array("I", slots).tobytes(), domains=(domain,))
    return sites.with_columns(
        {name: np.array(values, np.uint64) for name, values in columns.items()}
    )


def lived(shapes, seconds, *, most_sites=64, mean_age=None, blocks=100, domain="pool"):
    """Makes a process and its sites, with a history in which each site follows one of `shapes`.

    A shape is a function from the time in seconds to the site's bytes.
    """
    kept = History()
    for step in range(1, 1500):
        now = seconds * step / 1500
        kept.add(now, None, rows(shape(now) for shape in shapes), most_sites)
    count, birth = len(shapes), 1000 * (seconds - (mean_age or seconds / 2))
    table = table_of(
        slots=range(300, 300 + count),
        domain=domain,
        live_bytes=[round(shape(seconds)) for shape in shapes],
        unverified_bytes=[0] * count,
        live_blocks=[blocks] * count,
        mean_birth_ms=[birth] * count,
        first_birth_ms=[0] * count,
    )
    return PROCESS._replace(heaps=(), history=tuple(kept.points), seconds=seconds, sites=table)


def noise(seed, spread):
    return lambda now: random.Random(f"{seed} {now}").gauss(0, spread)


def wandering(seed):
    steps = random.Random(seed)
    walk = list(itertools.accumulate(steps.gauss(0, MIB) for _ in range(1501)))
    return lambda now: 200 * MIB + walk[round(now / DAY * 1500)]


LEAKS = {
    "steady": lambda t: 100 * t,
    "after a large start-up": lambda t: 500 * MIB + 10 * t,
    "under churn": lambda t: 50 * MIB + 1000 * t + noise(1, MIB)(t),
    "in bursts": lambda t: 10 * MIB * (t // (3 * HOUR)),
    "for the last hour": lambda t: 100 * MIB + 1000 * max(0, t - 23 * HOUR),
    "after a cache has filled": lambda t: MIB * min(t, 4 * HOUR) / 60 + 200 * t,
}
HEALTHY = {
    "constant": lambda t: 100 * MIB,
    "cache, full early": lambda t: 1000 * min(t, HOUR),
    "cache, full late": lambda t: 1000 * min(t, 18 * HOUR),
    "cache, ever slower": lambda t: 500 * MIB * (1 - math.exp(-t / (5 * HOUR))),
    "one step": lambda t: 100 * MIB * (t > 20 * HOUR),
    "sawtooth": lambda t: 1000 * (t % (5 * HOUR)),
    "daily load, rising now": lambda t: (
        100 * MIB * (1.1 + math.cos(2 * math.pi * (t + HOUR) / DAY * 2 - 1))
    ),
    "churn": lambda t: 50 * MIB + noise(2, 5 * MIB)(t),
    "shrinking": lambda t: 100 * MIB - 100 * t,
}


@pytest.mark.parametrize("name", [*LEAKS, *HEALTHY])
def test_a_version_1_history_shows_a_leak_and_no_healthy_shape(name):
    suspects = Trends(lived([(LEAKS | HEALTHY)[name]], DAY)).suspects()
    assert bool(suspects) == (name in LEAKS)


def test_young_blocks_are_a_working_set_unless_they_are_one_buffer():
    assert not Trends(lived([LEAKS["steady"]], DAY, mean_age=5)).suspects()
    assert Trends(lived([LEAKS["steady"]], DAY, mean_age=5, blocks=1)).suspects()
    assert not Trends(lived([wandering(seed) for seed in range(30)], DAY, mean_age=60)).suspects()


@pytest.mark.parametrize(("domain", "suspects"), [("malloc", 0), ("pool", 1)])
def test_blocks_that_may_have_been_freed_unseen_are_no_suspects(domain, suspects):
    process = lived([LEAKS["steady"]], DAY, domain=domain)
    assert len(Trends(process).suspects()) == 1
    bypassed = process._replace(incomplete_reasons=("shim_bypassed",))
    assert len(Trends(bypassed).suspects()) == suspects


def test_a_vector_is_a_suspect_until_its_next_doubling_is_overdue():
    def vector(until):
        return lambda t: 2 ** math.ceil(math.log2(1000 * min(t, until)))

    assert all(
        Trends(lived([vector(DAY)], hours * HOUR, blocks=1)).suspects() for hours in range(8, 17)
    )
    assert not Trends(lived([vector(HOUR)], DAY, blocks=1)).suspects()


@pytest.mark.parametrize("days", [1, 7, 30])
def test_it_thins_out_and_stays_bounded(days):
    kept, now = History(), 0
    while (now := now + max(5, (days * DAY - now) / 300)) < days * DAY:
        kept.add(now, None, rows([now]), 64)
        assert len(kept.points) <= history.MOST_POINTS
    ages = [days * DAY - point.seconds for point in kept.points]
    assert 0.85 * min(days, 7) * DAY < ages[0] < 7.2 * DAY
    assert all(older - newer <= 6 + newer / 10 for older, newer in itertools.pairwise(ages))


def test_growth_is_never_overstated_for_a_site_too_small_to_be_kept():
    shapes = [lambda t, n=n: 1000 * n + n * t for n in range(1, 201)]
    trends = Trends(lived(shapes, HOUR), Since(seconds=600))
    window = HOUR - trends.baseline_seconds
    assert window == pytest.approx(600, rel=0.1)
    growth = list(map(trends.growth().at, range(len(shapes))))
    assert growth[-64:] == pytest.approx([n * window for n in range(137, 201)], abs=1)
    assert growth[0] is None
    assert all((grown or 0) <= n * window + 1 for n, grown in enumerate(growth, 1))


def suspects_of(process):
    ranked = sorted(
        (s for s in process["sites"] if s["suspect"]), key=lambda s: s["suspect"]["rank"]
    )
    return [functions(site)[0] for site in ranked]


def with_points(daemon, count, program="exact"):
    return eventually(
        lambda: [
            p for p in daemon.processes() if p["program"] == program and len(p["history"]) >= count
        ]
    )[0]


def step_times(log, least):
    """When each step of growing.c began, once it has begun `least` steps. Each leaks one block."""
    eventually(lambda: log.exists() and log.stat().st_size >= 8 * least)
    return array.array("d", log.read_bytes())


def test_every_view_finds_the_leak_beside_a_cache_in_both_modes_and_after_a_restart(
    build, start_daemon, start_target, product, tmp_path
):
    daemon = start_daemon("--state-dir", tmp_path / "state")
    log = tmp_path / "step-times"
    start_target(
        build("heap/growing.c"), log, malloc=True, variables={"ITT_COLLECTOR_PROGRAM": "exact"}
    )
    start_target(
        build("heap/growing.c"),
        malloc=True,
        sample_bytes=1024,
        variables={"ITT_COLLECTOR_PROGRAM": "sampled"},
    )
    with_points(daemon, 5)
    daemon.stop()
    daemon = start_daemon("--state-dir", tmp_path / "state")
    assert len(one(daemon.processes(), program="exact")["history"]) >= 5
    # The pool is full after 150 steps. That must be well before the last 3 s, which are used below.
    pool_filled_at = step_times(log, 151)[150]
    eventually(lambda: time.time() > pool_filled_at + 6)
    process = with_points(daemon, 14)
    assert suspects_of(process) == suspects_of(with_points(daemon, 14, "sampled")) == ["leak"]
    (leak,), (cache,) = sites_in(process, "leak"), sites_in(process, "refresh_cache")
    # A block was allocated between the start of its own step and the start of the next.
    blocks = leak["live_blocks"]
    steps = step_times(log, blocks + 1)
    mean_after_first = leak["oldest_age_seconds"] - leak["mean_age_seconds"]
    least = statistics.fmean(steps[:blocks]) - steps[1]
    most = statistics.fmean(steps[1 : blocks + 1]) - steps[0]
    assert least - 0.1 < mean_after_first < most + 0.1
    # The cache replaces every entry within 100 steps.
    cache_after_first = leak["oldest_age_seconds"] - cache["oldest_age_seconds"]
    assert cache_after_first > steps[blocks - 102] - steps[1] - 0.1

    saved = tmp_path / "saved.capture"
    assert (
        product(
            "report", daemon.url, "--program", "exact", "--format", "capture", "-o", saved
        ).returncode
        == 0
    )
    daemon.stop()
    (process,) = json.loads(product("report", saved, "--format", "json", "--since", "3s").stdout)[
        "processes"
    ]
    assert sites_in(process, "fill_pool")[0]["growth_bytes"] == 0
    grown = sites_in(process, "leak")[0]["growth_bytes"]
    assert grown % 256 == 0 < grown
    # The blocks that do not count as growth are those of the steps before the baseline. On a busy
    # machine, the daemon may have read the figures some time before or after it read the clock.
    earlier = (sites_in(process, "leak")[0]["live_bytes"] - grown) // 256
    steps, since = step_times(log, earlier), datetime.fromisoformat(process["growth_since"])
    least, most = (bisect.bisect(steps, since.timestamp() + slack) for slack in (-1, 1))
    assert least - 1 <= earlier <= most
    folded = product(
        "report",
        saved,
        "--format",
        "folded",
        "--measure",
        "growth",
        "--since",
        process["growth_since"],
    )
    assert f";main;leak {grown}\n" in folded.stdout
    text = product("report", saved, "--since", "1d").stdout
    assert "leak " in text.split("Leak suspects")[1].splitlines()[3]
    assert "fill_pool" in text.split("Top sites by growth")[1].splitlines()[3]


def test_growth_does_not_reach_back_before_a_restarted_daemons_first_look():
    kept = History()
    for now in range(500, 520):
        kept.add(now, None, rows([MIB]), 64)
    process = PROCESS._replace(
        history=tuple(kept.points), seconds=520, incomplete_reasons=("daemon_restarted",)
    )
    table = table_of(slots=[300], live_blocks=[1], live_bytes=[MIB], unverified_bytes=[0])
    trends = Trends(process._replace(sites=table), Since(seconds=DAY))
    assert (trends.baseline_seconds, trends.growth().at(0)) == (500, 0)


def test_growth_never_reaches_back_over_a_gap():
    kept = History()
    for now in range(1, 2000):
        # A cache whose frees were lost for a while, again and again.
        kept.add(now, None, rows([MIB], unverified=MIB * min(now // 200, 8)), 64)
    table = table_of(
        slots=[300],
        live_blocks=[1],
        live_bytes=[MIB],
        unverified_bytes=[8 * MIB],
        mean_birth_ms=[0],
    )
    trends = Trends(
        PROCESS._replace(history=tuple(kept.points), seconds=2000, sites=table), Since(seconds=DAY)
    )
    assert (trends.baseline_seconds >= 1600, trends.growth().at(0), trends.suspects()) == (
        True,
        0,
        [],
    )


def test_a_wrong_time_is_named(product):
    done = product("report", "--since", "yesterday")
    assert (done.returncode, "'yesterday' is not a time" in done.stderr) == (2, True)
    assert "is in the future" in product("report", "--since", "2200-01-01").stderr

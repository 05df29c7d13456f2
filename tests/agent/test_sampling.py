"""Sampled mode: unbiased estimates, exact totals, and a live heap that needs no daemon."""

import argparse
import ctypes
import math
import signal
import statistics

import pytest

from collector.base import values
from support import REPOSITORY
from support.builder import PLUGIN
from support.outside import require_library
from support.product import leaked_under, one, pick, sites_in

# With this interval a block of 32 bytes or more is always sampled, so estimates must be exact.
EVERY_BLOCK = ["--sample-bytes=1"]
TOTALS = ("allocations", "allocated_bytes", "frees", "failed_allocations")


@pytest.fixture
def poisson(build):
    """The agent's random sampler, built as a library of its own so that Python can call it."""
    source = str(REPOSITORY / "collector/agent/heap/poisson.c")
    library = ctypes.CDLL(build(source, *PLUGIN, name="poisson.so"))
    library.poisson_gap.restype = ctypes.c_uint64
    state = ctypes.POINTER(ctypes.c_uint64)
    library.poisson_gap.argtypes = state, ctypes.c_uint64
    library.poisson_count.argtypes = state, ctypes.c_uint64, ctypes.c_size_t
    return library


@pytest.mark.parametrize("mean", [1, 3, 4096, 512 << 10, 1 << 30])
def test_chances_and_counts_are_those_of_a_poisson_process(poisson, mean):
    state, draws = ctypes.c_uint64(mean), 40_000
    gaps = [poisson.poisson_gap(state, mean) for _ in range(draws)]
    for size in {0, 1, 24, mean // 10, mean // 2, mean, 3 * mean, 31 * mean, 2**63}:
        chance = -math.expm1(-(size + 1) / mean)
        spread = 4 * math.sqrt(chance * (1 - chance) / draws) + 1 / draws
        assert statistics.fmean(gap < (size + 1) for gap in gaps) == pytest.approx(
            chance, abs=spread
        )
        counts = [poisson.poisson_count(state, mean, size) for _ in range(draws // 4)]
        assert statistics.fmean(counts) == pytest.approx(1 / chance, abs=0.02, rel=1e-5)


def test_the_mean_estimate_is_within_two_percent(loads, product, scaled):
    interval, seeds = scaled((16 << 10, 300), (512 << 10, 500))
    flags = [f"--sample-bytes={interval}"]
    processes = product.run(loads, "sizes", str(interval), str(seeds), flags=flags).processes
    children = processes[-seeds:]
    truths = {
        "small": 100_000 * (interval // 256),
        "medium": 200 * interval,
        "large": 20 * 4 * interval,
        "mixed": 100 * sum(2 * interval >> shift for shift in range(16)),
    }
    # 2% is at least five standard errors of each of these means.
    for site, truth in truths.items():
        estimates = [leaked_under(child, site) for child in children]
        assert statistics.fmean(estimates) == pytest.approx(truth, rel=0.02), site
        assert len(set(estimates)) > 1
    assert not any(leaked_under(child, "passing") for child in children)
    totals = {pick(child["heaps"][0], *TOTALS) for child in children}
    assert totals == {(201_820, sum(truths.values()) + 4_800_000, 100_000, 0)}


def test_empty_blocks_are_counted_too(loads, product):
    (heap,) = product.run(loads, "empty_blocks", flags=["--sample-bytes=100"]).process["heaps"]
    assert heap["live_blocks"] == pytest.approx(1_000_000, rel=0.06)
    assert heap["live_bytes"] == 0


@pytest.mark.parametrize("allocator", [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
@pytest.mark.parametrize("program", [("heap/mallocs.c", "every_function"), ("heap/operators.cc",)])
def test_totals_equal_those_of_exact_mode(build, product, program, allocator):
    variables = {"LD_PRELOAD": require_library(allocator)} if allocator else {}
    exact, sparse, dense = (
        product.run(build(program[0]), *program[1:], flags=flags, variables=variables).process
        for flags in ([], ["--sample-bytes=512K"], EVERY_BLOCK)
    )
    assert len({pick(p["heaps"][0], *TOTALS) for p in (exact, sparse, dense)}) == 1
    assert leaked_under(dense, "main") == leaked_under(exact, "main") > 1000


def test_an_allocator_built_on_its_own_public_functions_counts_once(build, mallocs, loads, product):
    variables = {"LD_PRELOAD": str(build("heap/layered_allocator.c", *PLUGIN, name="layered.so"))}
    for command in (
        (mallocs, "every_function"),
        (loads, "across_threads", "1000"),
        (build("heap/operators.cc"),),
    ):
        plain, exact, sampled = (
            pick(
                product.run(*command, flags=flags, variables=preloads).process["heaps"][0],
                "allocations",
                "frees",
            )
            for flags, preloads in (([], {}), ([], variables), (["--sample-bytes=64K"], variables))
        )
        assert plain == exact == sampled


def test_an_operator_that_calls_free_counts_once_beside_new_samples(build, product):
    variables = {"LD_PRELOAD": require_library("libjemalloc.so.2")}
    program = build("heap/handing_over.cc")
    heaps = [
        product.run(program, flags=flags, variables=variables).process["heaps"][0]
        for flags in ([], ["--sample-bytes=2K"])
    ]
    assert pick(heaps[0], *TOTALS) == pick(heaps[1], *TOTALS)


def test_a_child_forked_by_a_signal_handler_survives_the_fast_path(loads, product):
    parent, *children = product.run(
        loads, "fork_in_handler", flags=["--sample-bytes=512K"]
    ).processes
    assert parent["heaps"][0]["allocations"] == parent["heaps"][0]["frees"]
    assert len(children) == 300
    assert all(child["heaps"][0]["allocations"] >= 100 for child in children)


def test_nested_and_interrupted_annotations_count_once(scenarios, product):
    for scenario in ("reallocations", "annotated_malloc"):
        exact, sampled = (
            product.run(scenarios, scenario, flags=flags, input="").process
            for flags in ([], ["--sample-bytes=512K"])
        )
        totals = [[pick(heap, *TOTALS) for heap in p["heaps"]] for p in (exact, sampled)]
        assert totals[0] == totals[1]


def test_threads_sharing_a_tiny_pool_leave_exactly_the_live_samples(scenarios, product):
    process = product.run(scenarios, "tiny_pool", flags=["--no-malloc", *EVERY_BLOCK]).process
    assert pick(one(process["heaps"], domain="pool"), "live_blocks", "live_bytes") == (3, 72)
    assert process["complete"]


@pytest.mark.parametrize("interval", [1, 3000])
def test_no_sample_outlives_a_block_that_changed_hands(loads, product, scaled, interval):
    rounds = scaled(50_000, 5_000_000)
    process = product.run(
        loads, "across_threads", str(rounds), "250", flags=[f"--sample-bytes={interval}"]
    ).process
    assert process["complete"]
    assert sum(site["live_blocks"] for site in sites_in(process, "hand_over")) == 0
    (site,) = sites_in(process, "kept")
    assert site["allocations"] == pytest.approx(4 * rounds, rel=0.03)
    # All but four of those blocks were freed. At the larger interval each of the four is sampled
    # with a chance of about a half, and its sample then stands for two or three blocks.
    assert site["live_blocks"] in ({4} if interval == 1 else {0, *range(2, 13)})
    assert site["live_bytes"] == 2000 * site["live_blocks"]
    # The threads then left a thousand more, so that finding no live sample at all cannot pass.
    left = sum(site["live_blocks"] for site in sites_in(process, "left_behind"))
    assert left == (1000 if interval == 1 else pytest.approx(1000, rel=0.2))


def test_a_slab_outlives_its_pools_first_block_but_not_a_mismatched_free(hazards, product):
    process = product.run(
        hazards, "nested_domains", flags=["--no-malloc", "--sample-bytes=64K"]
    ).process
    assert one(process["heaps"], domain="slabs")["live_bytes"] == 100 << 24
    assert one(process["heaps"], domain="pool")["live_bytes"] == 0


def test_a_free_that_bypasses_the_shim_is_noticed(mallocs, product):
    process = product.run(mallocs, "free_behind_the_shim", flags=EVERY_BLOCK).process
    assert process["incomplete_reasons"] == ["shim_bypassed"]


def test_a_parent_and_each_child_have_their_own_totals(build, product):
    processes = product.run(
        build("itt/family.c", *build.itt), flags=["--sample-bytes=512K"]
    ).processes
    pools = [heap for process in processes for heap in process["heaps"] if heap["domain"] == "pool"]
    assert sorted(heap["allocated_bytes"] for heap in pools) == [3, 20, 21, 22, 30, 40, 50, 60, 70]


def test_sampling_leaves_floating_point_flags_alone(loads, product):
    process = product.run(loads, "floating_point_untouched", flags=["--sample-bytes=1K"]).process
    assert sites_in(process, "passing")


@pytest.mark.parametrize("fate", ["late", "stopped", "killed"])
def test_the_live_heap_is_whole_whatever_happens_to_the_daemon(
    loads, start_daemon, start_target, fate
):
    daemon = None if fate == "late" else start_daemon()
    # A sampled target must never wait for the daemon. If it did, this limit would make it hang.
    long_wait = {"ITT_COLLECTOR_MAX_WAIT_MS": "999999"}
    target = start_target(
        loads, "two_phases", "20000", "100000", malloc=True, sample_bytes=1, variables=long_wait
    )
    target.reached()
    if daemon:
        assert one(daemon.processes())["heaps"][0]["live_bytes"] == 40_000_000
        daemon.process.send_signal(signal.SIGSTOP)
    target.proceed()
    target.reached()
    if fate == "killed":
        daemon.kill()
    elif daemon:
        daemon.process.send_signal(signal.SIGCONT)
    daemon = daemon if fate == "stopped" else start_daemon()

    (process,) = daemon.processes()
    (heap,) = process["heaps"]
    assert process["complete"]
    assert process["lost_events"] > 0
    assert pick(heap, "live_bytes", "unverified_bytes", "peak_bytes") == (20_000_000, 0, 40_000_100)
    assert pick(heap, "allocations", "frees") == (140_000, 120_000)
    figures = ("allocations", "frees", "live_bytes")
    assert pick(one(sites_in(process, "kept")), *figures) == (20_000, 0, 20_000_000)
    assert pick(one(sites_in(process, "dropped")), *figures) == (20_000, 20_000, 0)
    assert heap["size_histogram"] is process["sites"][0]["peak_bytes"] is None
    assert "No daemon saw some samples" in daemon.get("/")
    daemon.stop()


def test_estimates_are_labelled_in_every_view(loads, daemon, spawn, product, start_target):
    assert product.variables("--malloc")["ITT_COLLECTOR_SAMPLE_BYTES"] == "524288"
    assert "ITT_COLLECTOR_SAMPLE_BYTES" not in product.variables()
    start_target(loads, "two_phases", "200000", "0", malloc=True, sample_bytes="512K").reached()
    (process,) = daemon.processes()
    (heap,) = process["heaps"]
    assert process["sample_bytes"] == 524288
    assert all(figures["estimated"] for figures in (heap, *process["sites"]))
    assert set(process["anomalies"].values()) == {None}
    assert heap["live_bytes"] == pytest.approx(400e6, rel=0.25)
    # Only figures above the exact totals are scaled down, which rounds each site's share.
    rounding = len(process["sites"])
    sampled_blocks = sum(heap["size_histogram"])
    if sampled_blocks <= heap["allocations"]:
        assert heap["live_blocks"] == sampled_blocks
    else:
        assert 0 <= heap["allocations"] - heap["live_blocks"] <= rounding
    shares_of_peak = sum(site["peak_bytes"] for site in process["sites"])
    if heap["peak_bytes"] < heap["allocated_bytes"]:
        assert shares_of_peak == heap["peak_bytes"]
    else:
        assert 0 <= heap["peak_bytes"] - shares_of_peak <= rounding

    assert daemon.metric("itt_heap_sample_interval_bytes", program="loads") == 524288
    assert (
        daemon.metric("itt_heap_live_bytes", program="loads", domain="malloc") == heap["live_bytes"]
    )
    assert "itt_heap_anomalies_total" not in daemon.get("/metrics")
    assert "itt_heap_live_bytes Bytes allocated and not yet freed. An estimate" in daemon.get(
        "/metrics"
    )
    text = product("report").stdout
    assert "are estimates" in text
    (row,) = [line for line in text.splitlines() if line.startswith("malloc")]
    assert row.count("~") == 3
    assert "  1. ~" in text
    assert max(map(len, text.splitlines())) <= 80


def test_lifetimes_and_temporaries_are_estimated(loads, product):
    process = product.run(
        loads, "two_phases", "1", "1000000", flags=["--sample-bytes=16K"], input=""
    ).process
    (site,) = sites_in(process, "passing")
    assert site["allocations"] == pytest.approx(1_000_000, rel=0.08)
    assert site["allocations"] == site["temporary_allocations"] == sum(site["lifetime_histogram"])


def test_no_estimate_of_temporaries_is_above_the_exact_total(loads, daemon, start_target):
    # About half of these processes draw more samples than their allocations account for.
    for _ in range(16):
        start_target(loads, "two_phases", "1", "100000", malloc=True, sample_bytes="64K").finish()
    processes = daemon.processes()
    assert len(processes) == 16
    for process in processes:
        (heap,) = process["heaps"]
        assert heap["temporary_allocations"] <= heap["frees"]
        (site,) = sites_in(process, "passing")
        assert site["temporary_allocations"] == site["allocations"] <= heap["allocations"]
        assert sum(site["size_histogram"]) == site["allocations"]


def test_the_variable_and_the_flag_read_sizes_alike(mallocs, daemon, start_target):
    texts = ["4096", "64k", " 2 MiB\r", "1.5M", "0.1k", "0.5", "1.000001 Gb", "0.0001T", "1G", "7B"]
    texts += ["0.0", "0000000000512KiB", "9G", "9999999999999T", "lots", "1.M", ".5M", "1iB", "-1"]
    for number, text in enumerate(texts):
        variables = {"ITT_COLLECTOR_SAMPLE_BYTES": text, "ITT_COLLECTOR_PROGRAM": str(number)}
        start_target(mallocs, "leak_once", malloc=True, variables=variables).finish()
    processes = daemon.processes()
    for number, text in enumerate(texts):
        try:
            size = values.size(text)
            expected = min(size, 1 << 30), size > 1 << 30
        except argparse.ArgumentTypeError:
            expected = 512 << 10, True
        process = one(processes, program=str(number))
        complained = "sample_bytes_variable" in process["overflows"]
        assert (process["sample_bytes"], complained) == expected, text


@pytest.mark.parametrize("variable", ["ITT_COLLECTOR_SAMPLE_BYTES", "ITT_COLLECTOR_MAX_WAIT_MS"])
def test_a_value_that_the_agent_cannot_read_is_reported(mallocs, product, variable):
    assert (
        f"{variable} must be" in product.run("env", f"{variable}=1s", mallocs, "leak_once").stderr
    )


def test_samples_past_the_limit_are_counted(loads, product):
    script = f"ulimit -f 2048; exec {loads} two_phases 20000 0"
    outcome = product.run("sh", "-c", script, flags=EVERY_BLOCK, input="")
    process = one(outcome.processes, program="loads")
    assert process["incomplete_reasons"] == ["sample_limit"]
    kept = sum(site["allocations"] for site in process["sites"])
    assert kept + process["overflows"]["samples"] == 40_000
    assert "no room for some samples" in outcome.stderr

"""ITT's heap and counter calls, made by programs that link Intel's real static part."""

import pytest

from support.builder import PLUGIN
from support.outside import require_library
from support.product import functions, leaked_under, one, pick, sites_in

NO_ANOMALY = {"untracked_free": 0, "mismatched_free": 0, "duplicate_allocation": 0}
ITT_ONLY = ["--no-malloc"]


@pytest.mark.parametrize("static_part", ["itt", "old_itt"])
def test_a_threaded_program_gives_exactly_its_figures(build, daemon, start_target, static_part):
    plugin = build("stacks/plugin.c", *PLUGIN, name="plugin.so")
    target = start_target(build("itt/known_figures.c", *getattr(build, static_part)), plugin)
    assert target.reached() == "done"
    process = one(daemon.processes(), program="known_figures", pid=target.process.pid)

    assert pick(process, "running", "complete", "lost_events") == (True, True, 0)
    assert process["anomalies"] == NO_ANOMALY
    (heap,) = process["heaps"]  # without the shim, malloc is left alone
    assert pick(heap, "domain", "allocations", "frees") == ("pool", 200_100, 200_001)
    assert pick(heap, "allocated_bytes", "peak_bytes") == (200_000 * 48 + 100_000, 100_000)
    assert pick(heap, "live_blocks", "live_bytes") == (99, 99_000)
    assert heap["temporary_allocations"] == 200_000
    assert heap["size_histogram"][:5] == [0, 200_000, 0, 100, 0]
    assert sum(heap["lifetime_histogram"]) == 200_001

    kept, cycled = process["sites"]
    assert functions(kept)[:3] == ["allocated", "keep", "work"]
    assert pick(kept, "allocations", "live_bytes", "peak_bytes") == (100, 99_000, 100_000)
    assert functions(cycled)[:3] == ["allocated", "cycle", "work"]
    assert pick(cycled, "allocations", "live_bytes", "peak_bytes") == (200_000, 0, 0)
    assert pick(cycled["memprof"], "AllocCount", "TotalAccessCount") == (200_000, None)
    assert len(cycled["memprof"]) == 19

    assert {pick(c, "domain", "name", "type", "value") for c in process["counters"]} == {
        ("http", "requests", "u64", 200_000),
        ("", "depth", "u64", 200_000),
        ("cpu", "load", "double", 0.75),
    }
    modules = process["modules"]
    assert one(modules, path="kept.jit", source="itt", build_id=None)["loaded"]
    assert not one(modules, path="dropped.jit", source="itt")["loaded"]
    assert not one(modules, path=str(plugin), source="loader", loads=1)["loaded"]
    assert {module["start"] for module in modules} == {None}  # HTTP gives no addresses
    told = [pick(event, "kind", "name") for event in process["recent_events"]]
    assert told.index(("module_load", "dropped.jit")) < told.index(("module_unload", "dropped.jit"))
    assert one(process["recent_events"], kind="counter_set")["value"] == 0.75


def test_every_counter_call(build, product):
    process = product.run(build("itt/itt_counters.c", *build.itt), flags=ITT_ONLY).process
    assert {pick(c, "domain", "name", "type"): c["value"] for c in process["counters"]} == {
        ("typed", "u64", "u64"): 2**64 - 1,
        ("typed", "s64", "s64"): -(2**63),
        ("typed", "u32", "u32"): 2**32 - 1,
        ("typed", "s32", "s32"): -32,
        ("typed", "u16", "u16"): 65535,
        ("typed", "s16", "s16"): -16,
        ("typed", "float", "float"): 0.1,
        ("typed", "double", "double"): -2.5,
        ("on", "v3", "s32"): 7,
        ("on", "nan", "double"): None,
        ("", "named", "u64"): 6,
        ("", "wrapped", "u64"): 2**64 - 1,
        ("", "set_between_threads", "u64"): 2005,
    }
    assert one(process["counters"], destroyed=True)["increments"] == 5000


def test_threads_sharing_a_tiny_pool_leave_exactly_the_live_blocks(scenarios, product):
    process = product.run(scenarios, "tiny_pool", flags=ITT_ONLY).process
    heap = one(process["heaps"], domain="pool")
    assert pick(heap, "live_blocks", "live_bytes") == (3, 72)
    assert pick(heap, "allocations", "frees") == (2 * 160_000 - 3, 2 * 160_000 - 6)
    assert process["anomalies"] == NO_ANOMALY
    assert process["complete"]


@pytest.mark.parametrize("flags", [ITT_ONLY, []], ids=["itt", "shim"])
def test_several_static_parts_merge_their_names(build, product, flags):
    # The same code with another frame size: a rule cached for one plugin is wrong for the other.
    first, second = (
        build(
            "itt/itt_plugin.c", *PLUGIN, *build.itt, f"-DNAME={name}", f"-DFRAME={frame}", name=name
        )
        for name, frame in (("alpha", 16), ("omega", 80))
    )
    process = product.run(build("itt/itt_hosts.c", *build.itt), first, second, flags=flags).process
    assert {pick(counter, "domain", "name", "value") for counter in process["counters"]} == {
        ("shared", "calls", 6),
        ("shared", "never_used", 0),
        ("", "by_name", 40),
    }
    assert pick(one(process["heaps"], domain="shared"), "allocations", "live_bytes") == (4, 300)
    stacks = {
        tuple(functions(site)[1:5]) for site in process["sites"] if site["domain"] == "shared"
    }
    assert stacks == {
        (name, "plugin_entry", "open_and_call", "main") for name in ("alpha", "omega")
    }
    assert not one(process["modules"], path=str(first))["loaded"]
    assert one(process["modules"], path=str(second))["loaded"]


def test_totals_follow_every_kind_of_reallocation(scenarios, daemon, start_target):
    target = start_target(scenarios, "reallocations")
    keys = ("allocations", "allocated_bytes", "frees", "live_blocks", "live_bytes")
    for step, expected, failures in [
        ("from NULL", (1, 10, 0, 1, 10), 0),
        ("in place", (2, 40, 1, 1, 30), 0),
        ("moving", (3, 90, 2, 1, 50), 0),
        ("failing", (3, 90, 2, 1, 50), 1),
        ("reallocation throws", (3, 90, 2, 1, 50), 1),
        ("allocation throws", (4, 95, 2, 2, 55), 1),
        ("built from allocate and free", (5, 185, 3, 2, 95), 1),
        ("built from reallocate", (6, 205, 4, 2, 25), 1),
        ("to zero", (6, 205, 5, 1, 5), 1),
        ("nested free", (6, 205, 6, 0, 0), 1),
        ("nested allocation", (7, 213, 6, 1, 8), 2),
    ]:
        assert target.reached() == step
        (process,) = daemon.processes()
        (heap,) = process["heaps"]
        assert (step, pick(heap, *keys), heap["failed_allocations"]) == (step, expected, failures)
        assert process["anomalies"] == NO_ANOMALY
        target.proceed()


def test_anomalies_are_counted_with_an_example(scenarios, product):
    outcome = product.run(scenarios, "anomalies", flags=ITT_ONLY)
    assert set(outcome.process["anomalies"].values()) == {1}
    assert {e["kind"]: functions(e)[1] for e in outcome.process["anomaly_examples"]} == {
        "untracked_free": "free_unknown",
        "mismatched_free": "free_elsewhere",
        "duplicate_allocation": "allocate_twice",
    }
    assert one(outcome.process["heaps"], domain="pool")["live_bytes"] == 7
    assert "free_elsewhere" in outcome.stderr


def test_a_pools_block_and_its_slab_are_both_live(scenarios, product):
    process = product.run(scenarios, "pool_in_slab").process
    assert one(process["heaps"], domain="pool")["live_bytes"] == 64
    assert one(process["sites"], domain="malloc", allocated_bytes=4096)["live_bytes"] == 4096
    assert process["anomalies"] == NO_ANOMALY | {"untracked_free": 1}


def test_annotations_in_the_malloc_domain_do_not_double_the_shim(scenarios, product):
    process = product.run(scenarios, "annotated_malloc").process
    (site,) = sites_in(process, "annotated_malloc(char**)")
    assert pick(site, "allocations", "live_bytes") == (10, 12345)
    assert process["anomalies"] == NO_ANOMALY


def test_a_signal_handler_is_a_second_writer_that_loses_nothing(scenarios, product):
    outcome = product.run(scenarios, "from_signals", flags=ITT_ONLY)
    assert outcome.process["heaps"][0]["live_bytes"] == 16 * int(outcome.stdout)
    assert outcome.process["complete"]
    assert outcome.process["anomalies"] == NO_ANOMALY


def test_sampling_outlasts_handlers_that_interrupt_malloc(scenarios, product):
    process = product.run(scenarios, "signals_in_malloc", flags=["--sample-bytes=64K"]).process
    assert one(process["heaps"], domain="malloc")["live_bytes"] >= 64 << 20


def test_a_sanitized_host_tells_a_plugin_from_the_one_it_replaced(build, product):
    require_library("libasan.so")
    plugins = [
        build(
            "stacks/plugin.c",
            *PLUGIN,
            f"-DNAME={name}",
            "-DFRAME=16",
            "-Dmalloc=from_pool",
            name=name,
        )
        for name in ("alpha", "omega")
    ]
    host = build("itt/pool_host.c", *build.itt, "-fsanitize=address", "-rdynamic")
    process = product.run(host, *plugins, variables={"ASAN_OPTIONS": "detect_leaks=0"}).process
    assert (leaked_under(process, "alpha"), leaked_under(process, "omega")) == (3, 6)


@pytest.mark.parametrize("flags", [ITT_ONLY, []], ids=["itt", "shim"])
def test_each_relative_has_its_own_figures(build, product, flags):
    processes = product.run(build("itt/family.c", *build.itt), flags=flags).processes
    pools = [(p, heap) for p in processes for heap in p["heaps"] if heap["domain"] == "pool"]
    by_leak = {heap["live_bytes"]: process for process, heap in pools}
    assert sorted(heap["live_bytes"] for _, heap in pools) == [
        1 + 2,
        20,
        21,
        22,
        30,
        40,
        50,
        60,
        70,
    ]
    assert all(process["complete"] and not process["running"] for process in processes)

    parent = by_leak[3]
    assert parent["anomalies"] == NO_ANOMALY
    assert parent["counters"][0]["value"] == 10
    assert by_leak[70]["pid"] == parent["pid"]
    for worker in map(by_leak.get, (20, 21, 22, 30)):
        assert worker["parent_pid"] == parent["pid"]
        assert worker["counters"][0]["value"] == -2
        assert worker["anomalies"] == NO_ANOMALY | {"untracked_free": 1}
        assert "work_in" in functions(one(worker["sites"], domain="pool"))


def test_a_child_forked_by_a_signal_handler_survives_the_interrupted_call(scenarios, product):
    parent = product.run(scenarios, "fork_in_handler", flags=ITT_ONLY).processes[0]
    assert parent["heaps"][0]["live_bytes"] == 0
    assert parent["counters"][0]["value"] == 50 * parent["heaps"][0]["allocations"]


def test_a_new_thread_inherits_no_calls_with_its_lane(scenarios, product):
    process = product.run(scenarios, "taken_over", flags=ITT_ONLY).process
    assert pick(one(process["heaps"], domain="pool"), "frees", "live_bytes") == (3, 0)


def test_neighbouring_calls_on_many_heaps_keep_their_own_sites(build, product):
    process = product.run(build("itt/many_heaps.c", *build.itt), flags=["--no-malloc"]).process
    assert process["complete"]
    assert [site["allocations"] for site in process["sites"]] == [20 * 64] * (2 * 64)

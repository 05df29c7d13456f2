"""The domain `mmap`: the program's own mappings and its threads' stacks."""

import json
import shutil

import pytest

from support.outside import eventually
from support.product import functions, one, pick, sites_in

KIB, MIB = 1 << 10, 1 << 20

# By function: its live blocks, their size, and how much of them is resident.
SHAPES = {
    "half_touched": (1, 4 * MIB, 2 * MIB),
    "only_read": (1, 4 * MIB, 0),
    "unmapped": (0, 0, 0),
    "badly_unmapped": (1, 4 * MIB, 4 * MIB),
    "trimmed": (1, 2 * MIB, 2 * MIB),
    "with_hole": (2, 3 * MIB, 3 * MIB),
    "covered": (1, 2 * MIB, 2 * MIB),
    "covering": (1, MIB, MIB // 2),
    "grown": (0, 0, 0),
    "growing": (1, 4 * MIB, 3 * MIB),
    "not_grown": (2, 2 * MIB, 2 * MIB),
    "advised": (1, 4 * MIB, MIB),
    "reserved": (1, 3 * MIB, MIB),
    "committing": (1, 2 * MIB, MIB),
    "guarded_in_turn": (2, 4 * MIB, 4 * MIB),
    "sparse": (1, 0, MIB),
    "by_number": (1, 3 * MIB, 3 * MIB),
    "by_sbrk": (1, 2 * MIB, 2 * MIB),
}


@pytest.fixture
def mappings(build):
    return build("resident/mappings.c")


@pytest.fixture(params=["exact", "sampled", "attached"])
def run_scenario(request, mappings, start_under, product, daemon):
    """Plays a scenario in each of the three ways, until its second checkpoint."""

    def run(name):
        is_attached = request.param == "attached"
        target = start_under("glibc", "bare" if is_attached else request.param, mappings, name)
        assert target.reached() == "started"
        if is_attached:
            done = product("attach", str(target.process.pid))
            assert done.returncode == 0, done.stderr
        target.proceed()
        target.reached()

    return run


def in_mmap(process):
    return [site for site in process["sites"] if site["domain"] == "mmap"]


def test_every_way_to_change_a_mapping_is_followed(run_scenario, daemon):
    run_scenario("shapes")
    process = one(daemon.processes())
    figures = ("live_blocks", "live_bytes", "resident_bytes")
    found = {functions(site)[0]: pick(site, *figures) for site in in_mmap(process)}
    assert found == SHAPES
    assert not any(site["estimated"] for site in in_mmap(process))
    assert process["memory"]["parts"]["mappings"] == sum(shape[2] for shape in SHAPES.values())
    assert process["memory"]["parts"]["shared"] == 8 * MIB
    live = sum(shape[1] for shape in SHAPES.values())
    assert daemon.metric("itt_heap_live_bytes", program="mappings", domain="mmap") == live
    # A profile shows what is in use, which of a mapping is the resident part.
    folded = dict(
        map(
            str.split,
            daemon.get("/api/v1/report?format=folded&domain=mmap").replace(", ", ",").splitlines(),
        )
    )
    assert [size for stack, size in folded.items() if stack.endswith(";advised")] == [str(MIB)]


def test_a_stack_belongs_to_whoever_started_its_thread_until_it_is_released(run_scenario, daemon):
    run_scenario("threads")

    def settled():
        process = one(daemon.processes())
        released = sites_in({"sites": in_mmap(process)}, "start_released")
        ended = sum(site.get("unjoined_threads", 0) for site in in_mmap(process))
        released += sites_in({"sites": in_mmap(process)}, "start_detached_by_default")
        return ended == 20 and not any(site["live_blocks"] for site in released) and process

    stacks = {"sites": in_mmap(eventually(settled))}
    assert sum(site["allocations"] for site in sites_in(stacks, "start_released")) == 70
    running = one(sites_in(stacks, "start_running"))
    assert pick(running, "live_blocks", "live_bytes", "running_threads") == (10, 20 * MIB, 10)
    assert 4000 * KIB <= running["resident_bytes"] < 4400 * KIB
    assert sum(site["live_bytes"] for site in sites_in(stacks, "start_unjoined")) == 40 * MIB
    # A stack that the program supplies counts once, as the mapping that it is.
    assert one(sites_in(stacks, "start_on_own_stack"))["live_bytes"] == MIB


@pytest.mark.parametrize("mode", ["exact", "sampled"])
def test_threads_and_signal_handlers_that_map_at_once_leave_the_right_total(
    mappings, start_under, daemon, scaled, mode
):
    target = start_under("glibc", mode, mappings, "contend", str(scaled(3000, 300_000)))
    expected = int(target.reached())
    process = one(daemon.processes(top=50))
    heap = one(process["heaps"], domain="mmap")
    assert (heap["live_bytes"], process["overflows"]) == (expected, {})
    assert not any(heap["anomalies"].values())


def test_the_mappings_of_a_process_that_ran_without_a_daemon_are_known(
    mappings, start_under, start_daemon
):
    target = start_under("glibc", "sampled", mappings, "contend", "3000")
    expected = int(target.reached())
    process = one(start_daemon().processes(top=50))
    assert one(process["heaps"], domain="mmap")["live_bytes"] == expected


def test_a_jump_out_of_the_agent_never_leaves_an_unmapped_range_live(mappings, start_under, daemon):
    start_under("glibc", "sampled", mappings, "jump_out").reached()
    eventually(lambda: one(one(daemon.processes())["heaps"], domain="mmap")["live_bytes"] < MIB)


def test_a_block_that_the_kernel_has_merged_with_a_stack_is_heap(mappings, start_under, daemon):
    start_under("glibc", "exact", mappings, "block_above_stack").reached()
    parts = one(daemon.processes())["memory"]["parts"]
    assert parts["stacks"] < MIB < 32 * MIB <= parts["heap_used"]


def test_a_second_copy_of_the_agent_does_no_harm(mappings, product, tmp_path):
    agent = product.variables("--malloc")["LD_PRELOAD"]
    preloads = f"{shutil.copy(agent, tmp_path)}:{agent}"
    done = product("run", "--", "env", f"LD_PRELOAD={preloads}", mappings, "threads", input="")
    assert (done.returncode, done.stdout) == (0, "started\nrunning\n")


def test_diff_names_the_function_that_mapped_more(build, product):
    growing = build("resident/growing.c")
    for name, steps in (("before", "2"), ("after", "7")):
        product.run(growing, "mappings", steps, input="").capture.rename(product.folder / name)
    done = product("diff", "before", "after", "--format=json")
    site = one(one(json.loads(done.stdout)["programs"])["sites"], domain="mmap")
    assert functions(site)[0] == "load_table"
    assert site["bytes"] == 5 * 400 * KIB

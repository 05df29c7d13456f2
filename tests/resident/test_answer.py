"""The sentence that says what grew, and the growth outside malloc that fails a check."""

import json
import re

import pytest

from support.checking import OVER_LIMIT, run_check
from support.outside import eventually
from support.product import one

MIB = 1 << 20
UNTOUCHED = r"; another 1(\.0 G|02\d\.\d M)iB is allocated, but untouched or swapped out"
PLACE = r" \(growing\.c:\d+\)"
# A program ends with its input. This keeps it alive for a few readings after it has grown.
LINGER = "sleep 7 |"
CAUSES = {
    "mappings": f"mappings made by load_table{PLACE}",
    "masked": f"mappings made by load_table{PLACE}{UNTOUCHED}",
    "touching": f"mappings made by make_arena{PLACE}",
    "stacks": f"the stacks of 150 running threads started by add_worker{PLACE}",
    "unjoined": f"the stacks of 150 ended threads that nobody has joined, .* forget_worker{PLACE}",
    "holes": r"free heap that the allocator keeps \(fragmentation\)(, pinned .*)?",
    "use_block": f"heap blocks allocated by use_block{PLACE}(;.*)?",
    "blocks": f"heap blocks allocated (mostly )?by fill_cache{PLACE}{UNTOUCHED}",
}


@pytest.fixture
def growing(build):
    return build("resident/growing.c")


@pytest.mark.parametrize("mode", ["exact", "sampled"])
def test_each_way_to_grow_gets_its_own_sentence(growing, start_under, daemon, mode):
    targets = {}
    for name in CAUSES:
        variables = {"ITT_COLLECTOR_PROGRAM": name}
        targets[name] = start_under("glibc", mode, growing, name, "150", variables=variables)
    for target in targets.values():
        target.reached()
    for name, cause in CAUSES.items():

        def sentence(name=name):
            return one(daemon.processes(), program=name)["memory"]["summary"]

        pattern = rf"Grew by [\d.]+ [KM]iB in [\d.]+ m?s, (all|[\d.]+ [KM]iB) of it in {cause}\."
        assert re.fullmatch(pattern, sentence()), sentence()
        text = daemon.get(f"/api/v1/report?format=text&program={name}")
        assert text.splitlines()[2].startswith("Grew by")
    masked = one(daemon.processes(), program="masked")
    assert masked["untracked_bytes"] > 150 * 400 * 1024
    if mode == "exact":
        holes = "/api/v1/report?format=text&program=holes"
        eventually(lambda: "old blocks from keep_note" in " ".join(daemon.get(holes).split()))


def test_a_programs_total_can_grow_while_none_of_its_processes_does(growing, start_under, daemon):
    causes = {"processes": r"\d more process", "unsharing": "pages that its processes have stopped"}
    targets = [
        start_under(
            "glibc", "sampled", growing, name, "150", variables={"ITT_COLLECTOR_PROGRAM": name}
        )
        for name in causes
    ]
    for target, (name, cause) in zip(targets, causes.items(), strict=True):
        target.reached()
        text = " ".join(daemon.get(f"/api/v1/report?format=text&program={name}").split())
        assert re.search(rf"= Grew by [\d.]+ MiB in [\d.]+ s, \S+( MiB)? of it in {cause}", text), (
            text
        )


def test_a_process_that_is_at_rest_says_where_its_memory_is(growing, start_under, daemon):
    start_under("glibc", "sampled", growing, "mappings", "20").reached()

    def at_rest():
        process = one(json.loads(daemon.get("/api/v1/report?since=1s"))["processes"])
        return process["memory"]["summary"].startswith("Did not grow") and process

    summary = eventually(at_rest)["memory"]["summary"]
    assert re.search(r"holds [\d.]+ MiB, 7\.8 MiB of it in mappings made by load_table", summary)


def test_growth_in_mappings_and_stacks_fails_a_check_but_a_few_idle_threads_do_not(
    growing, tmp_path
):
    names = ("mappings", "masked", "stacks", "unjoined", "pool", "sharing")
    script = "".join(f"{LINGER} ITT_COLLECTOR_PROGRAM={n} {growing} {n} 200 & " for n in names)
    limits = ("--warmup=0.5s", "--max-growth=4M")
    done = run_check(tmp_path, *limits, "--", "sh", "-c", f"{script} wait")
    assert done.status == OVER_LIMIT
    grown = done.by_program
    assert all(grown[name] > 10 * MIB for name in names[:-2]), grown
    assert grown.get("pool", 0) < MIB
    assert re.search(r"sharing grew by [\d.]+ MiB in shared memory; no limit", done.log), done.log


def test_a_growing_process_is_read_in_time_among_many_idle_ones(growing, tmp_path):
    script = f"{'sleep 7 & ' * 60}{LINGER} {growing} sharing 200; wait"
    done = run_check(tmp_path, "--warmup=0.5s", "--max-growth=4M", "--", "sh", "-c", script)
    assert re.search(r"growing grew by [\d.]+ MiB in shared memory; no limit", done.log), done.log

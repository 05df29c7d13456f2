"""pprof profiles, read by Go's own pprof; folded stacks; and the filters of a report."""

import json
import re
import urllib.error
from collections import Counter
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.builder import PROGRAMS
from support.outside import eventually, output_of, require
from support.product import one, sites_in

SAMPLE_TYPES = {
    "alloc_objects": "allocations",
    "alloc_space": "allocated_bytes",
    "inuse_objects": "live_blocks",
    "inuse_space": "live_bytes",
}
HOSTILE = ("semi;colon 12", "line\nbreak\x1b[2J", "")


@pytest.fixture
def pprof(tmp_path):
    """Runs Go's pprof. It saves each profile that it fetches, so it gets its own folder."""
    tool = output_of(require("go"), "tool", "-n", "pprof").strip()
    return lambda *words: output_of(tool, *words, env={"PPROF_TMPDIR": str(tmp_path)})


def total(pprof, source, sample_type, *flags):
    every_node = ("-top", "-nodefraction=0", "-unit=B" if "space" in sample_type else "-unit=count")
    top = pprof(*every_node, f"-sample_index={sample_type}", *flags, source)
    return int(re.search(r"accounting for (\d+)", top)[1])


def save(product, source, format_, *flags):
    done = product("report", source, "--format", format_, "-o", "out", *flags)
    assert done.returncode == 0, done.stderr
    return product.folder / "out"


def test_pprof_has_the_totals_of_the_json_in_each_domain(product, scenarios, pprof):
    outcome = product.run(scenarios, "pool_in_slab")
    profile = save(product, outcome.capture, "pprof")
    assert len(outcome.process["heaps"]) == 2
    for heap in outcome.process["heaps"]:
        focus = f"-tagfocus=domain=^{heap['domain']}$"
        for sample_type, field in SAMPLE_TYPES.items():
            assert total(pprof, profile, sample_type, focus) == heap[field]
    assert "several domains" in pprof("-comments", profile)


def test_pprof_has_lines_and_build_ids(product, mallocs, pprof):
    outcome = product.run(mallocs, "leak_once")
    profile = save(product, outcome.capture, "pprof")
    frame = sites_in(outcome.process, "leak")[0]["frames"][0]
    top = pprof("-top", "-lines", profile)
    assert top.startswith(f"File: mallocs\nBuild ID: {frame['build_id']}\nType: inuse_space\n")
    assert re.search(rf"777B .* leak \S*mallocs.c:{frame['line']}\n", top)
    assert f" {frame['offset']} M=1 leak " in pprof("-raw", profile)


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["ld.bfd", "ld.lld-19"])
def test_pprof_finds_an_address_in_the_binary_whatever_linked_it(
    product, pprof, tmp_path, linker, kind
):
    """lld gives code an address that differs from its offset in the file. GNU ld does not."""
    program, source = tmp_path / "mallocs", PROGRAMS / "heap/mallocs.c"
    flags = (f"--ld-path={require(linker)}", kind, "-Wl,--build-id", "-g", "-w", "-D_GNU_SOURCE")
    output_of(require("clang-19"), *flags, source, "-o", program)
    profile = save(product, product.run(program, "leak_once").capture, "pprof")
    raw = pprof("-raw", profile)
    address = int(re.search(r"(0x\w+) M=1 leak ", raw)[1], 16)
    start, _, offset = (int(n, 16) for n in re.search(r"\n1: (0x\S+)", raw)[1].split("/"))
    with program.open("rb") as file:
        assert [address - start + offset] == list(ELFFile(file).address_offsets(address))
    # With `force`, pprof drops our names and looks each address up in the binary itself.
    tools = f"-tools=llvm-symbolizer:{Path(require('llvm-symbolizer-19')).resolve().parent}"
    top = pprof("-top", "-symbolize=local:force", tools, profile)
    assert re.search(r"777B .* leak\n", top), top


def test_pprof_has_a_label_for_each_task_and_spans_are_filtered_too(product, spans, pprof):
    outcome = product.run(spans, "memory", input="")
    profile = save(product, outcome.capture, "pprof")
    parsing = one(outcome.process["sites"], task="parse")["allocated_bytes"]
    assert total(pprof, profile, "alloc_space", "-tagfocus=task=^parse$") == parsing > 0
    for domain, expected in (("app", outcome.process["spans"]), ("malloc", [])):
        narrowed = json.loads(
            save(product, outcome.capture, "json", "--domain", domain).read_text()
        )
        assert narrowed["processes"][0]["spans"] == expected


def test_the_route_gives_a_programs_running_processes(
    daemon, start_target, mallocs, scenarios, pprof
):
    start_target(scenarios, "names", "pool").reached()
    family = start_target(mallocs, "workers", malloc=True)
    family.reached()
    family.proceed()
    eventually(lambda: not all(process["running"] for process in daemon.processes()))
    running = [p for p in daemon.processes() if p["running"] and p["program"] == "mallocs"]
    url = f"{daemon.url}/debug/pprof/heap?program=mallocs"
    for sample_type, field in SAMPLE_TYPES.items():
        assert total(pprof, url, sample_type) == sum(h[field] for p in running for h in p["heaps"])
    assert total(pprof, f"{url}&process={running[-1]['id']}", "inuse_space") == 1000
    for query, status, words in (("program=x", 404, b"mallocs"), ("seconds=5", 400, b"delta")):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            daemon.get(f"/debug/pprof/heap?{query}")
        with refusal.value as reply:
            assert (reply.code, words in reply.read()) == (status, True)


def test_profiles_of_a_sampled_process_say_so(product, mallocs, pprof):
    outcome = product.run(mallocs, "leak_once", flags=["--sample-bytes=16"])
    assert "estimates" in pprof("-comments", save(product, outcome.capture, "pprof"))
    done = product("report", outcome.capture, "--format=folded")
    assert done.stdout.startswith("mallocs;[malloc, estimated];")
    assert "estimates" in done.stderr


def test_folded_stacks_add_up_a_programs_processes_but_not_their_peaks(product, mallocs):
    outcome = product.run(mallocs, "workers", input="")
    expected = {"live": 4000, "peak": 1000, "allocated": 8000, "allocations": 404}
    for measure, amount in expected.items():
        lines = save(product, outcome.capture, "folded", "--measure", measure).read_text()
        stacks = re.findall(r"^mallocs;\[malloc\];_start;.*;main;workers;leak (\d+)$", lines, re.M)
        assert list(map(int, stacks)) == [amount]


def test_hostile_names_stay_text_in_profiles(product, scenarios, pprof):
    variables = {"ITT_COLLECTOR_PROGRAM": "#a;b 3"}
    outcome = product.run(
        scenarios, "names", *HOSTILE, flags=["--no-malloc"], input="", variables=variables
    )
    amounts = Counter()
    for line in save(product, outcome.capture, "folded").read_text().splitlines():
        stack, amount = line.rsplit(" ", 1)
        amounts[tuple(stack.split(";")[:2])] += int(amount)
    domains = (r"[semi\x3bcolon 12]", r"[line\nbreak\x1b[2J]", "[]")
    assert amounts == {(r"\x23a\x3bb_3", domain): 10 for domain in domains}
    tags = pprof("-tags", save(product, outcome.capture, "pprof"))
    assert all(name in tags for name in (r"line\nbreak\x1b[2J", "(unnamed)"))


def test_reports_are_filtered_alike_by_flags_and_by_queries(
    daemon, start_target, product, scenarios, mallocs
):
    pools = start_target(scenarios, "names", "red", "blue", malloc=True)
    other = start_target(mallocs, "leak_and_wait", malloc=True)
    assert (pools.reached(), other.reached()) == ("named", "leaked")
    whole = one(daemon.processes(), program="itt_heap")

    def selected(**filters):
        flags = [f"--{name}={value}" for name, value in filters.items()]
        query = "&".join(flag[2:] for flag in flags)
        by_flags = json.loads(product("report", "--format=json", *flags).stdout)["processes"]
        by_query = json.loads(daemon.get(f"/api/v1/report?{query}"))["processes"]
        # Growth depends on the time of the request.
        for heap in (heap for process in by_flags + by_query for heap in process["heaps"]):
            del heap["growth_bytes"]
        assert [p["heaps"] for p in by_flags] == [p["heaps"] for p in by_query]
        return by_flags

    assert [p["pid"] for p in selected(process=other.process.pid)] == [other.process.pid]
    assert [p["id"] for p in selected(process=whole["id"], program="itt_heap")] == [whole["id"]]
    assert len(selected(domain="malloc")) == 2
    (red,) = selected(domain="red")
    domains = {item["domain"] for key in ("heaps", "sites", "counters") for item in red[key]}
    assert domains == {"red"}
    assert red["untracked_bytes"] is None
    assert json.loads(daemon.get("/api/v1/report?domain=green"))["processes"] == []
    for flags, words in (
        (["--domain=green"], "green; there are: blue, malloc, pool, red"),
        (["--process=1"], f"{whole['id']} (itt_heap)"),
        (["--program=mallocs", "--domain=red"], "red; there are: malloc"),
    ):
        done = product("report", *flags)
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr


def test_a_flag_of_another_format_is_not_passed_over_in_silence(product, mallocs):
    saved = product.run(mallocs, "leak_once").capture
    assert "--memprof-version is ignored" in product("report", saved, "--memprof-version=1").stderr
    assert product("report", saved, "--measure=peak").returncode == 2

"""Reports of a program with many stacks: `--top` in every format, and `--by`."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.analysis.grouping import largest
from collector.storage import capture
from support.outside import output_of, require
from support.product import Product, pick

COUNT = 3000
SIZES = [16 + number for number in range(COUNT)] + [10 * 1000]
LARGEST = sorted(SIZES, reverse=True)[:5]
LEFT_OUT = f"--top left out {len(SIZES) - 5:,} smaller sites"


@pytest.fixture(scope="module")
def report(build, tmp_path_factory):
    """Runs `report` on a capture of 3,001 sites, and returns its output and its notes."""
    product = Product(tmp_path_factory.mktemp("many_sites"))
    program = build("stacks/wide_tree.cc", "-Wl,--as-needed")
    assert not product(
        "run", "-o", "all", "--", program, "keep", str(COUNT), "3", input=""
    ).returncode

    def run(*flags, source="all"):
        done = product("report", source, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    run.folder = product.folder
    return run


def test_json_keeps_the_largest_sites_and_adds_up_the_rest(report):
    (whole,) = json.loads(report("--format=json")[0])["processes"]
    text, notes = report("--format=json", "--top=5")
    (cut,) = json.loads(text)["processes"]
    assert [site["live_bytes"] for site in cut["sites"]] == LARGEST
    assert (cut["sites"], cut["heaps"]) == (whole["sites"][:5], whole["heaps"])
    omitted = pick(cut["omitted_sites"], "sites", "live_bytes")
    assert omitted == (len(SIZES) - 5, sum(SIZES) - sum(LARGEST))
    assert whole["omitted_sites"] is None
    assert LEFT_OUT in notes


def test_a_cut_capture_is_small_and_remembers_what_it_lacks(report):
    report("--format=capture", "--top=50", "-o", "fifty")
    (process,) = capture.load(str(report.folder / "fifty")).processes
    assert len(process.sites) == 50
    assert len(process.frames) // 8 < 50 * 20
    assert "--top left out 2,951 smaller sites" in report(source="fifty")[0]
    twice, once = (report("--format=json", "--top=5", source=s)[0] for s in ("fifty", "all"))
    assert json.loads(twice) == json.loads(once)


@pytest.mark.parametrize(("measure", "total"), [("live", sum(LARGEST)), ("allocations", 14)])
def test_folded_stacks_keep_the_largest_by_their_measure(report, measure, total):
    text, notes = report("--format=folded", "--top=5", f"--measure={measure}")
    assert sum(int(line.split()[-1]) for line in text.splitlines()) == total
    assert LEFT_OUT in notes


def test_folded_stacks_with_the_same_names_are_one_line(report):
    """Template arguments are not shown, so stacks of one depth differ only in their last call."""
    lines = dict(line.rsplit(" ", 1) for line in report("--format=folded")[0].splitlines())
    assert len(lines) == len(report("--format=folded")[0].splitlines()) < 30
    assert sum(map(int, lines.values())) == sum(SIZES)


@pytest.mark.parametrize(("flags", "expected"), [((), SIZES), (("--top=5",), LARGEST)])
def test_pprof_reads_every_sample(report, flags, expected):
    notes = report("--format=pprof", "-o", "heap.pb.gz", *flags)[1]
    raw = output_of(require("go"), "tool", "pprof", "-raw", report.folder / "heap.pb.gz")
    sizes = re.findall(r"^ +\d+ +\d+ +\d+ +(\d+): \d", raw, re.MULTILINE)
    assert sorted(map(int, sizes)) == sorted(expected)
    assert (LEFT_OUT in notes) == (LEFT_OUT in raw) == bool(flags)


def test_the_other_formats_say_what_they_left_out(report):
    page, notes = report("--format=html", "--top=5")
    assert LEFT_OUT in page
    assert LEFT_OUT in notes
    text, notes = report("--format=memprof-yaml", "--top=5")
    assert text.count("Callstack:") == 5
    assert LEFT_OUT in notes
    assert "and 2,999 more sites" in report("--top=2")[0]


def test_by_function_and_by_module_add_up_the_stacks(report):
    def ranking(by):
        section = report(f"--by={by}")[0].split(f"Top {by}s by unfreed bytes in malloc\n")[1]
        return [" ".join(line.split()) for line in section.split("\n\n")[0].splitlines()]

    odd, odd_name, even, even_name, leak, leak_name = ranking("function")
    assert re.fullmatch(r"1\. 2\.2 MiB in 1,500 blocks \(50%\)", odd)
    assert re.fullmatch(r"2\. 2\.2 MiB in 1,500 blocks \(50%\)", even)
    assert re.search(r"::allocate_odd\b.*\(1,500 sites\)", odd_name)
    assert re.search(r"::allocate_even\b.*\(1,500 sites\)", even_name)
    assert (leak, leak_name) == ("3. 9.8 KiB in 10 blocks (0%)", "late_leak in wide_tree (1 site)")
    assert ranking("module") == ["1. 4.3 MiB in 3,010 blocks (100%)", "wide_tree (3,001 sites)"]


def test_diff_keeps_the_largest_changes_in_json(report):
    report("--format=capture", "--top=1", "-o", "one")

    def changes(*flags):
        done = Product(report.folder)("diff", "one", "all", "--format=json", *flags)
        (program,) = json.loads(done.stdout)["programs"]
        return program["sites"], program["omitted_sites"]

    sites, omitted = changes()
    assert (sum(site["bytes"] for site in sites), omitted) == (sum(SIZES[:-1]), 0)
    assert changes("--top=1") == (sites[:1], len(sites) - 1)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 2**64]), st.integers(1, 40))
def test_the_largest_values_are_those_that_sorting_gives(seed, limit, most):
    values = np.random.default_rng(seed).integers(limit, size=1000, dtype=np.uint64)
    by_sorting = sorted(range(len(values)), key=lambda index: -int(values[index]))
    assert largest(values, most).tolist() == by_sorting[:most]

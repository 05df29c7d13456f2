"""The `python` domain has the objects that pymalloc serves, and `malloc` has all the others."""

import functools

import pytest

from support.outside import output_of
from support.pythons import DEBIAN, SCRIPTS, VERSIONS, by_line, python, record

pytestmark = pytest.mark.slow

SIZES = SCRIPTS / "sizes.py"


@functools.cache
def traced(version):
    """What tracemalloc finds on each line of sizes.py that holds much."""
    lines = output_of(*python(version), SIZES, "trace").splitlines()
    sizes = dict(map(int, line.split()) for line in lines)
    large = {line: size for line, size in sizes.items() if size > 100_000}
    assert len(large) >= 10
    return large


def assert_same_sizes(process, expected, tolerance=0.01):
    """Python reuses some freed objects without its allocator, so a few differ in their lines."""
    found = by_line(process, SIZES)
    assert {line: found[line] for line in expected} == pytest.approx(expected, rel=tolerance)


def test_the_two_domains_together_give_each_line_what_tracemalloc_does(product, scaled):
    for version in scaled([DEBIAN], VERSIONS):
        process = record(product, *python(version), SIZES, least_bytes=100).process
        assert_same_sizes(process, traced(version))
        objects = [site for site in process["sites"] if site["domain"] == "python"]
        assert all(site["live_bytes"] <= 512 * site["live_blocks"] for site in objects)
        assert process["python"] == "objects"
        assert not any(process["heaps"]["python"].anomalies)


def test_sampled_mode_estimates_the_lines_and_counts_every_object(product):
    command = ("env", "PYTHONHASHSEED=0", *python(), SIZES)
    exact = record(product, *command).process["heaps"]["python"]
    process = record(product, *command, flags=["--sample-bytes=2K"]).process
    largest = {line: size for line, size in traced(DEBIAN).items() if size > 900_000}
    assert_same_sizes(process, largest, tolerance=0.25)
    sampled = process["heaps"]["python"]
    for figure in ("allocations", "frees", "allocated_bytes"):
        assert getattr(sampled, figure) == pytest.approx(getattr(exact, figure), rel=0.001)


def test_with_malloc_as_its_allocator_python_has_frames_and_no_domain(product):
    process = record(product, "env", "PYTHONMALLOC=malloc", *python(), SIZES).process
    assert (process["python"], "python" in process["heaps"]) == ("frames", False)
    assert_same_sizes(process, traced(DEBIAN), tolerance=0.03)


def test_pymalloc_is_found_below_pythons_debug_checks_and_tracemalloc(product):
    script = "import os, _tracemalloc\nkept = [bytes(300) for _ in range(9000)]\n"
    script += "_tracemalloc.stop(); del kept[3000:]; os._exit(0)"
    settings = ("env", "PYTHONMALLOC=debug", "PYTHONTRACEMALLOC=1")
    process = record(product, *settings, *python(), "-c", script).process
    size = 333 + 24  # the debug checks add to each block
    assert by_line(process, "<string>", domain="python")[2] == pytest.approx(3000 * size, rel=0.01)
    assert not any(process["heaps"]["python"].anomalies)


def test_another_allocator_gets_frames_and_a_note(product):
    command = ("env", "PYTHONMALLOC=mimalloc", *python("3.13"), "-c", "")
    summary, process = record(product, *command, flags=["--sample-bytes=1G"])
    assert (process["python"], "python" in process["heaps"]) == ("unknown_allocator", False)
    assert "its allocator is not plain pymalloc" in " ".join(summary.split())


def test_no_python_leaves_out_frames_and_objects(product):
    process = record(
        product, *python(), "-c", "import os; os._exit(0)", flags=["--no-python"]
    ).process
    assert (process["python"], "python" in process["heaps"]) == (None, False)
    assert {f["language"] for site in process["sites"] for f in site["frames"]} == {"native"}
    assert product.variables("--no-python").items() > product.variables().items()

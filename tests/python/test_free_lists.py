"""An object that Python reuses from a free list is charged to the line that keeps it."""

import pytest

from support.pythons import DEBIAN, SCRIPTS, VERSIONS, by_line, named_lines, python, record

pytestmark = pytest.mark.slow

REUSE = SCRIPTS / "reuse.py"
KEPT = 20_000
# A dict has a second block, for its keys.
EXPECTED = {line: KEPT * (2 if name == "dicts" else 1) for name, line in named_lines(REUSE).items()}


def assert_lines(process, tolerance):
    blocks = by_line(process, REUSE, "live_blocks")
    assert {line: blocks[line] for line in EXPECTED} == pytest.approx(EXPECTED, rel=tolerance)
    dropping_lines = [line - 2 for line in EXPECTED]
    assert sum(blocks[line] for line in dropping_lines) < sum(EXPECTED.values()) * tolerance


def test_a_leak_is_not_charged_to_the_line_that_dropped_its_objects(product, scaled):
    for version in scaled([DEBIAN], VERSIONS):
        process = record(product, *python(version), REUSE, least_bytes=1).process
        assert_lines(process, 0.01)
        assert not any(process["heaps"]["python"].anomalies)


@pytest.mark.parametrize(
    ("version", "allocator"),
    [("3.10", "pymalloc"), ("3.12", "malloc"), ("3.13", "pymalloc"), ("3.14", "pymalloc")],
)
def test_the_same_holds_in_sampled_mode(product, version, allocator):
    command = ("env", f"PYTHONMALLOC={allocator}", *python(version), REUSE)
    assert_lines(record(product, *command, flags=["--sample-bytes=512"]).process, 0.15)


@pytest.mark.parametrize("version", VERSIONS)
def test_objects_are_destroyed_as_usual(start_target, version):
    """Python's debug allocator ends the program at any write outside a block."""
    command = (*python(version), SCRIPTS / "destruction.py")
    debugging = {"PYTHONMALLOC": "debug"}
    start_target(*command, malloc=True, sample_bytes="512K", variables=debugging).finish()

"""Real programs that send spans, checked against their own work and Intel's reference collector."""

import sys

import pytest

from support.outside import require_library
from support.product import one, pick, span_counts
from support.reference import logged_spans

ITT_ONLY = ["--no-malloc"]
PYTHON = """
import sys
itt = __import__(sys.argv[1])
itt.thread_set_name("trainer")
for _ in range(3):
    with itt.task("step", domain="training"), itt.task("load", domain="training"):
        pass
first, second = (itt.overlapped_task(name, domain="copies") for name in ("up", "down"))
first.begin(), second.begin(), first.end(), second.end()
with itt.event("saved"):
    pass
itt.pause()
with itt.task("unseen", domain="training"):
    pass
itt.resume()
for _ in range(4 * hasattr(itt, "frame")):
    with itt.frame(domain="drawing"):
        pass
"""


@pytest.mark.parametrize(
    ("package", "frames"), [("ittapi", {}), ("pyitt", {("frame", "drawing", ""): 4})]
)
def test_pythons_bindings(build, product, package, frames):
    command = (sys.executable, "-c", PYTHON, package)
    process = product.run(*command, flags=ITT_ONLY).process
    logged = {("task", "training", "step"): 3, ("task", "training", "load"): 3} | frames
    assert logged_spans(build, product.folder, *command) == logged
    unlogged = [("task", "copies", "up"), ("task", "copies", "down"), ("event", "", "saved")]
    assert span_counts(process) == logged | dict.fromkeys(unlogged, 1)
    assert one(process["threads"])["name"] == "trainer"
    assert not any(process["span_anomalies"].values())


def test_onednn(build, product, monkeypatch):
    require_library("libdnnl.so")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # each thread reports the primitive
    program = build("hazards/reorders.cc", "-ldnnl")
    outcome = product.run(program, flags=ITT_ONLY)
    assert span_counts(outcome.process) == {("task", "dnnl::primitive::execute", "reorder"): 7}
    assert span_counts(outcome.process) == logged_spans(build, product.folder, program)
    assert "/reorder " in outcome.stderr


def test_openmp(build, product):
    require_library("libomp.so.5")
    program = build("itt/critical_sections.c", "-fopenmp", compiler="clang-19")
    process = product.run(program, flags=ITT_ONLY).process
    frames = {key: count for key, count in span_counts(process).items() if key[0] == "frame"}
    assert frames == logged_spans(build, product.folder, program)
    assert [count for key, count in frames.items() if "parallel" in key[1]] == [5]
    critical = one(process["spans"], kind="sync", domain="OMP Critical")
    assert pick(critical, "count", "unfinished") == (5 * 3 * 100, 0)
    assert "itt/critical_sections.c" in critical["name"]


def test_onetbb(build, product):
    """Not compared with the reference collector, which crashes on oneTBB's old static part."""
    require_library("libtbb.so")
    program = build("itt/parallel_for.cc", "-DTBB_USE_PROFILING_TOOLS=1", "-ltbb")
    process = product.run(program, flags=ITT_ONLY).process
    assert one(process["spans"], kind="sync", name="tbb::spin_mutex")["count"] == 100
    loop = one(process["spans"], kind="task", domain="tbb", name="tbb_parallel_for")
    assert loop["count"] >= 1
    # oneTBB never ends the last task of each worker thread.
    assert process["span_anomalies"]["unfinished"] == loop["unfinished"] <= len(process["threads"])
    assert any("libtbb" in module["path"] for module in process["modules"])

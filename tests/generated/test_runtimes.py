"""Real runtimes show their own functions above a native allocation, or the report says why not."""

import pytest

from support.builder import PROGRAMS
from support.outside import output_of, require
from support.product import functions

pytestmark = pytest.mark.slow

SCRIPT = PROGRAMS / "generated/buffers.js"
PERF_MAP, INTERPRETED = "--perf-basic-prof", "--interpreted-frames-native-stack"
FRAME_POINTERS = "-XX:+PreserveFramePointer"
SAMPLED = "--sample-bytes=256K"


def largest_site(process):
    """Of those that have allocated the test's buffers."""
    sites = (site for site in process["sites"] if site["domain"] == "malloc")
    buffers = (site for site in sites if site["memprof"]["MaxSize"] // 1000 == 777)
    return max(buffers, key=lambda site: site["allocated_bytes"])


def generated_functions(site):
    return [frame["function"] for frame in site["frames"] if frame["language"] == "generated"]


def test_node_shows_a_javascript_function_after_attach(attached_midway, tmp_path):
    process = attached_midway(require("node"), PERF_MAP, INTERPRETED, SCRIPT, cwd=tmp_path)
    site = largest_site(process)
    frame = site["frames"][functions(site).index("keepBuffer")]
    assert (frame["language"], frame["file"], frame["line"]) == ("generated", str(SCRIPT), 4)
    assert "handleOrder" in generated_functions(site)
    assert (site["truncated"], process["runtime_hints"]) == (False, [])


def test_the_report_names_the_flags_that_node_lacks(product):
    outcome = product.run(require("node"), SCRIPT, flags=[SAMPLED], input="\n")
    assert PERF_MAP in outcome.stderr
    assert INTERPRETED in outcome.stderr
    assert not largest_site(outcome.process)["truncated"]


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    """The command of a JVM that compiles a hot method before it goes on, and its last arguments."""
    classes = tmp_path_factory.mktemp("classes")
    output_of(require("javac"), "-d", classes, PROGRAMS / "generated/Buffers.java")
    return require("java"), "-Xbatch", "-XX:TieredStopAtLevel=1", "-cp", classes, "Buffers"


def test_the_jvm_shows_a_java_method_once_it_has_written_its_map(
    java, daemon, start_target, perf_map_of
):
    variables = {"JAVA_TOOL_OPTIONS": FRAME_POINTERS}
    target = start_target(*java, malloc=True, sample_bytes="256K", variables=variables)
    perf_map_of(pid := target.process.pid)
    target.reached()
    target.proceed()
    target.reached()
    (hint,) = daemon.processes()[0]["runtime_hints"]
    assert f"jcmd {pid} Compiler.perfmap" in hint
    output_of(require("jcmd"), str(pid), "Compiler.perfmap")
    (process,) = daemon.processes()
    site = largest_site(process)
    assert "void Buffers.keepBuffer(int)" in generated_functions(site)
    assert (site["truncated"], process["runtime_hints"]) == (False, [])


def test_the_report_names_the_flags_that_the_jvm_lacks(java, product):
    outcome = product.run(*java, flags=[SAMPLED], input="\n")
    assert FRAME_POINTERS in outcome.stderr
    assert "-XX:+DumpPerfMapAtExit" in outcome.stderr

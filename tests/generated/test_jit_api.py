"""Generated code gets its names and lines from Intel's JIT API."""

import pytest

from support.outside import output_of, require, require_library
from support.product import functions, one, pick, status_bytes


def generated_frames(site):
    frames = (frame for frame in site["frames"] if frame["language"] == "generated")
    return [pick(frame, "function", "file", "line") for frame in frames]


def test_every_event(reporting_jit, product):
    sites = product.run(reporting_jit, "every_event").process["sites"]
    found = {size: generated_frames(one(sites, allocated_bytes=size)) for size in range(1001, 1007)}
    assert found == {
        1001: [("plain", "one.lang", 11)],
        1002: [("plain", "one.lang", 20)],
        1003: [("plain", "one.lang", 30)],
        1004: [("second", "two.lang", None)],
        1005: [
            ("inner", "five.lang", 60),
            ("middle", "four.lang", 50),
            ("outer", "three.lang", 40),
        ],
        1006: [(None, None, None)],
    }
    assert not any(site["truncated"] for site in sites)
    assert not any("NotifyEvent" in functions(site) for site in sites)


def test_check_names_a_leak_in_generated_code_or_says_how_to(reporting_jit, product):
    done = product("check", "--", reporting_jit, "every_event")
    assert done.returncode == 1
    assert "four.lang:50" in done.stdout + done.stderr
    assert "--jit" in done.stdout + done.stderr


@pytest.mark.usefixtures("on_x86")
def test_onednn_names_its_kernel(build, product):
    require_library("libdnnl.so")
    program = build("generated/interrupted_kernel.cc", "-ldnnl")
    options = {"flags": ["--sample-bytes=1"], "variables": {"OMP_NUM_THREADS": "1"}}
    sites = product.run(program, **options).process["sites"]
    (name,) = {frame[0] for site in sites for frame in generated_frames(site)}
    assert "reorder" in name


def test_a_forked_child_knows_its_parents_methods(reporting_jit, product):
    _, child = product.run(reporting_jit, "forking").processes
    assert functions(one(child["sites"], allocated_bytes=1002))[1] == "inherited"


def test_methods_from_before_attach_are_named(reporting_jit, product, attached_midway):
    process = attached_midway(reporting_jit, "waiting", variables=product.variables("--jit"))
    assert functions(one(process["sites"], live_bytes=8 << 20))[1] == "reported early"


def test_ever_new_methods_take_bounded_memory(reporting_jit, product, daemon, start_target, scaled):
    rounds = scaled(70_000, 300_000)
    variables = product.variables("--jit")
    target = start_target(reporting_jit, "endless", str(rounds), malloc=True, variables=variables)
    target.reached()
    before = status_bytes(target.process.pid, "RssAnon")
    target.proceed()
    target.reached()
    code_bytes = 2 * 16 * rounds
    assert status_bytes(target.process.pid, "RssAnon") - before - code_bytes < 34 << 20
    (process,) = daemon.processes()
    names = {frame[0] for site in process["sites"] for frame in generated_frames(site)}
    assert (names, process["overflows"]) == ({"kept", "last"}, {})


def test_the_apis_common_names_stay_out_of_the_preloaded_library(product):
    variables = product.variables("--jit", "--malloc")
    exported = {
        name: set(output_of(require("nm"), "-D", "--defined-only", variables[name]).split())
        for name in ("LD_PRELOAD", "INTEL_JIT_PROFILER64")
    }
    assert {"Initialize", "NotifyEvent"} <= exported["INTEL_JIT_PROFILER64"] - exported[
        "LD_PRELOAD"
    ]
    assert "INTEL_JIT_PROFILER64" not in product.variables("--malloc")

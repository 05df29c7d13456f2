"""`check`: its verdicts, its suppressions, and its files."""

import functools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from collector.analysis.suppressions import matches
from support.builder import PLUGIN
from support.checking import (
    FAILED,
    INCONCLUSIVE,
    OUR_ERROR,
    OVER_LIMIT,
    PASSED,
    USAGE,
    each_as_its_own_program,
    run_check,
)
from support.outside import missing, output_of, require, require_library
from support.product import COMMAND, functions, one

GROWTH = "--max-growth=1K"


@pytest.fixture
def gated(build):
    return build("commands/gated.c")


@pytest.fixture
def static(build):
    return build("commands/gated.c", "-static")


@pytest.fixture
def check(product):
    return functools.partial(run_check, product.folder)


@pytest.fixture
def check_with_warmup(check):
    """Runs `check --warmup` on a program that paces itself by WARMUP_MS, as gated.c does.

    A warm-up is a length of time, so a busy machine can spoil a run in two ways: the program is
    still starting when the warm-up ends, or `check` gets too few readings. The program reports the
    first, and `check` the second. Such a run is repeated at a slower pace, and is never accepted.
    """

    def run(*arguments, variables=None, shortest_ms=300, expect_few_readings=False):
        for warmup_ms in (shortest_ms * 3**attempt for attempt in range(4)):
            pace = {"WARMUP_MS": str(warmup_ms)}
            done = check(f"--warmup={warmup_ms}ms", *arguments, variables=pace | (variables or {}))
            lacks_readings = done.status == INCONCLUSIVE and "too seldom" in done.log
            if "started too slowly" not in done.log and (expect_few_readings or not lacks_readings):
                return done
        pytest.fail(f"even the longest warm-up was too short:\n{done.log}")

    return run


def test_a_cache_a_leak_a_crash_and_a_static_program_get_the_same_verdicts_every_time(
    check_with_warmup, gated, static, scaled
):
    cases = [(gated, "one_time_cache"), (gated, "leak_per_round"), (gated, "crash")]
    cases.append((static, "clean"))
    with ThreadPoolExecutor(4) as pool:
        for _ in range(scaled(2, 50)):
            results = pool.map(lambda case: check_with_warmup(GROWTH, *case), cases)
            cache, leak, crash, unseen = results
            assert cache.status == PASSED, cache.log
            assert leak.status == OVER_LIMIT, leak.log
            assert functions(leak.sites[0])[:2] == ["lose", "leak_per_round"]
            assert (crash.status, "Segmentation fault" in crash.log) == (FAILED, True)
            assert (unseen.status, "statically linked" in unseen.log) == (INCONCLUSIVE, True)


def test_growth_is_neither_turnover_nor_a_burst_and_may_be_freed_at_exit(check_with_warmup, gated):
    assert check_with_warmup(GROWTH, gated, "full_cache_with_turnover").status == PASSED
    assert check_with_warmup(GROWTH, gated, "bursts").status == PASSED
    hoard = check_with_warmup(GROWTH, "--max-leaked=0", gated, "hoard_until_exit")
    leaked, growth = hoard.result["limits"]
    assert (hoard.status, leaked["verdict"]) == (OVER_LIMIT, "passed")
    assert functions(growth["sites"][0])[0] == "remember"
    assert check_with_warmup(GROWTH, gated, "hoard_then_linger").status == OVER_LIMIT


def test_growth_is_found_among_an_interpreters_many_sites(check_with_warmup):
    # Python's executable may be stripped. So the blocks come from libc's strdup, which has a name.
    script = (
        "import asyncio, ctypes, os, time\n"
        "libc, text, kept = ctypes.CDLL(None), b'x' * 99_999, []\n"
        "libc.strdup.restype = ctypes.c_void_p\n"
        "for _ in range(400):\n"
        "    kept.append(ctypes.c_void_p(libc.strdup(text)))\n"
        "    time.sleep(int(os.environ['WARMUP_MS']) / 100_000)\n"
        "for block in kept: libc.free(block)"
    )
    command, variables = (sys.executable, "-c", script), {"PYTHONMALLOC": "malloc"}
    arguments = ("--max-growth=10M", "--", *command)
    done = check_with_warmup(*arguments, variables=variables, shortest_ms=1000)
    assert done.status == OVER_LIMIT, done.log
    assert functions(done.sites[0])[0].endswith("strdup"), done.log
    assert 10 << 20 < done.sites[0]["bytes"] <= 400 * 100_000, done.log


def test_too_few_readings_never_pass_a_heap_that_rose(check, check_with_warmup, gated):
    def unwatched(scenario):
        script = f"kill -STOP $PPID; {gated} {scenario}; kill -CONT $PPID"
        arguments = ("--max-growth=100K", "--", "sh", "-c", script)
        return check_with_warmup(*arguments, expect_few_readings=True)

    hoard = unwatched("hoard_until_exit")
    assert (hoard.status, "too seldom" in hoard.log) == (INCONCLUSIVE, True), hoard.log
    assert unwatched("one_time_cache").status == PASSED
    assert "Without --warmup" in check("--max-growth=1K", gated, "clean").log


def test_a_stripped_program_with_its_own_libstdcxx_has_no_leak(check, build):
    program = build("commands/runtime_blocks.cc", "-s", "-static-libstdc++")
    done = check(program, "clean", "stdio")
    assert done.status == PASSED, done.log


def test_itts_own_handles_are_no_leak(check, spans):
    assert check(spans, "statistics").status == PASSED


def test_a_warm_up_excuses_a_cache_but_cannot_cover_the_whole_run(check, check_with_warmup, gated):
    excused = check_with_warmup(gated, "one_time_cache")
    assert (excused.status, "Not counted: 1.0 MiB" in excused.log) == (PASSED, True)
    for warmup, scenario in (("1h", ["leak", "64"]), ("3600.5", ["clean"])):
        covered = check(f"--warmup={warmup}", "--max-growth=1M", gated, *scenario)
        assert (covered.status, "outlasted" in covered.log) == (INCONCLUSIVE, True)


def test_the_limit_is_exact_and_covers_all_processes(check, gated):
    assert check("--max-leaked=300", gated, "children").status == PASSED
    over = check("--max-leaked=299", gated, "children")
    assert over.status == OVER_LIMIT
    assert re.search(
        r"1\. 300 B in 3 blocks directly lost: gated, malloc\n +lose  \S+/gated.c:\d+\n", over.log
    )
    assert over.log.endswith("FAILED: 300 B leaked in malloc; --max-leaked is 299 B\n")


def test_domains_are_not_added_together(check, scenarios):
    within = check("--max-leaked=4096", scenarios, "pool_in_slab")
    totals = {heap["domain"]: heap["bytes"] for heap in within.result["limits"][0]["heaps"]}
    assert (within.status, totals) == (PASSED, {"malloc": 4096, "pool": 64})


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("{gated} replace /bin/true", PASSED, "no block leaked"),
        ("{gated} replace {gated} leak 5", OVER_LIMIT, " 5 B leaked"),
        ("{gated} leak_and_quit", OVER_LIMIT, "64 B leaked"),
        ("{gated} crash; {gated} clean", INCONCLUSIVE, "held 64 B in malloc, but ended before it"),
        ("{gated} leak_and_fail", FAILED, "exited with 7"),
        ("{gated} silent", INCONCLUSIVE, "no heap events were seen from gated"),
        ("{gated} clean; ls / >/dev/null; true", PASSED, "Not checked: "),
        ("{gated} clean; {static} clean", INCONCLUSIVE, "statically linked"),
        ("{gated} leak 5; {static} clean", OVER_LIMIT, "There may be more"),
        ("{gated} clean; env -i {gated} leak 5", INCONCLUSIVE, "gated was started without the"),
        ("{gated} clean; LD_PRELOAD=libm.so.6 {gated} leak 5", INCONCLUSIVE, "without the agent"),
        ("{gated} clean; env -i /bin/sh -c true", INCONCLUSIVE, "sh was started without the"),
        ("env -i {gated} leak 5", INCONCLUSIVE, "only shells and system tools"),
        ("ITT_COLLECTOR_SAMPLE_BYTES=1 {gated} leak 99", INCONCLUSIVE, "sampled"),
    ],
)
def test_a_script_is_judged_by_its_programs_and_by_how_they_end(
    check, gated, static, script, status, words
):
    done = check("--", require("bash"), "-c", script.format(gated=gated, static=static))
    assert (done.status, words in done.log) == (status, True), done.log


def test_a_program_with_its_own_malloc_does_not_pass_behind_a_script(check, build, gated, product):
    (product.folder / "script").write_text(f"{gated} clean; {build('heap/own_malloc.c')}")
    done = check("sh", "script")
    assert (done.status, "has its own malloc" in done.log) == (INCONCLUSIVE, True)
    assert check("--program=gated", "sh", "script").status == PASSED
    assert "there were: gated, own_malloc" in check("--program=typo", "dash", "script").log


def test_a_process_that_is_still_running_has_no_verdict(spawn, gated):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    gate = spawn(COMMAND, "check", "--linger=0", gated, "straggler", **pipes)
    assert gate.wait(timeout=60) == INCONCLUSIVE
    assert "held 100 B in malloc, but was still running" in gate.stderr.read()


def test_unseen_frees_are_never_a_leak(check, build, mallocs):
    done = check(
        mallocs, "deep_bind", build("stacks/plugin.c", *PLUGIN, "-DNAME=first", "-DFRAME=8")
    )
    assert (done.status, "without the agent seeing" in done.log) == (INCONCLUSIVE, True), done.log


def test_a_pause_is_deliberate_but_a_detachment_is_not(check, build):
    program = build("itt/itt_control.c", *build.itt, "-Wno-deprecated-declarations")
    paused = check("--max-leaked=1M", program, "pauses")
    assert (paused.status, "paused collection" in paused.log) == (PASSED, True), paused.log
    detached = check("--max-leaked=1M", program, "detaches")
    assert (detached.status, "detached" in detached.log) == (INCONCLUSIVE, True), detached.log


def test_the_runtimes_own_blocks_are_no_leak_and_those_that_they_hand_out_are(check, build):
    program = build("commands/runtime_blocks.cc")
    script = (
        f"for kind in clean leaky; do for use in $({program} $kind); do "
        f"ITT_COLLECTOR_PROGRAM=$kind.$use {program} $kind $use || exit; done; done"
    )
    done = check("--", "sh", "-c", script)
    leaky = {f"leaky.{use}" for use in output_of(program, "leaky").split()}
    assert len(done.result["programs"]) > len(leaky) + 30
    assert set(done.by_program) == leaky


def test_max_unfreed_also_counts_what_is_reachable(check, build):
    command = (build("commands/losing.c"), "hiding_places")
    leaked, unfreed = check("--max-leaked=1", "--max-unfreed=359", *command).result["limits"]
    assert (leaked["verdict"], leaked["heaps"][0]["bytes"]) == ("passed", 1)
    assert (unfreed["kind"], unfreed["verdict"]) == ("unfreed", "over_limit")
    assert unfreed["heaps"] == [{"domain": "malloc", "blocks": 8, "bytes": 360}]
    assert len(check("--max-unfreed=360", *command).result["limits"]) == 1
    cut_off = check("--max-unfreed=0", command[0], "immediate_exit")
    assert (cut_off.status, "not by exit()" in cut_off.log) == (INCONCLUSIVE, True)


def test_what_a_suppressed_block_points_to_is_suppressed(check, build, product):
    command = (build("commands/losing.c"), "parent_and_child")
    (product.folder / "rules").write_text("leak:make_parent")
    done = check("--suppress=rules", *command)
    assert (done.status, "116 B in 2 blocks" in done.log) == (PASSED, True), done.log
    assert "PASSED: apart from what is suppressed, no block leaked" in done.log


@pytest.mark.parametrize("allocator", ["", "libtcmalloc_minimal.so.4"])
def test_a_rule_can_name_the_allocating_function(check, build, product, allocator):
    (product.folder / "rules").write_text("leak:malloc$\nleak:realloc\nleak:calloc\nleak:new[]")
    variables = {"LD_PRELOAD": allocator and require_library(allocator)}
    done = check("--suppress=rules", build("commands/allocating_calls.cc"), variables=variables)
    matched = [sum(heap["bytes"] for heap in rule["heaps"]) for rule in done.result["suppressions"]]
    assert (matched, done.by_function) == ([0, 600, 5, 70], {"by_new()": 8}), done.log


@pytest.mark.parametrize("flags", [(), ("-s",)], ids=["with symbols", "stripped"])
def test_written_rules_accept_this_runs_leaks_and_no_others(check, build, product, flags):
    program = build("commands/losing.c", *flags)
    known = each_as_its_own_program(program, ["shapes", "returned_frame", "unjoined_threads"])
    assert check("--write-suppressions=rules", "--", *known).status == OVER_LIMIT
    accepted = check("--suppress=rules", "--", *known)
    assert (accepted.status, "matched nothing" in accepted.log) == (PASSED, False), accepted.log
    assert ("leak:^lose_list$" in (product.folder / "rules").read_text()) == (not flags)


def test_a_written_rule_for_a_wrapper_or_main_does_not_hide_other_leaks(check, build):
    for flags in ((), ("-s",)):
        program = build("commands/wrapped.c", *flags)
        assert check("--write-suppressions=rules", program).status == OVER_LIMIT
        assert check("--suppress=rules", program).status == PASSED
        assert [site["bytes"] for site in check("--suppress=rules", program, "more").sites] == [7]


def test_leaksanitizer_agrees_on_what_each_rule_matches(check, build, gated, product):
    sanitized = build("commands/gated.c", "-fsanitize=leak")
    patterns = ("^lose$", "^ose", "los$", "ch*n", "gated.c$", "/gated$", "^gated", "LOSE")
    rules = product.folder / "rules"
    options = {"LSAN_OPTIONS": f"suppressions={rules}:use_stacks=0:fast_unwind_on_malloc=0"}
    verdicts = []
    for pattern in patterns:
        rules.write_text(f"leak:{pattern}\n")
        theirs = subprocess.run([sanitized, "children"], env=options, capture_output=True).stderr
        if b"fatal error" in theirs:
            missing("the right to trace, which LeakSanitizer needs")
        verdicts.append(b"detected memory leaks" not in theirs)
    rules.write_text(
        "".join(f"leak:{p}\n" for p, v in zip(patterns, verdicts, strict=True) if not v)
    )
    assert check("--suppress", rules, gated, "children").status == OVER_LIMIT
    assert verdicts.count(True) >= 4
    for pattern in (p for p, suppressed in zip(patterns, verdicts, strict=True) if suppressed):
        rules.write_text(f"leak:{pattern}\n")
        assert check("--suppress", rules, gated, "children").status == PASSED, pattern


def test_a_pattern_with_many_stars_does_not_hang():
    assert not matches("a*" * 50 + "b", "a" * 5000)


def test_rules_are_read_as_editors_save_them_and_each_is_reported(check, gated, product):
    (product.folder / "rules").write_bytes(
        b"\xef\xbb\xbf# known\r\n\r\n  Leak: lose  # see the tracker\r\nleak:{lambda()#1}"
    )
    done = check("--suppress=rules", gated, "leak", "64")
    assert done.status == PASSED
    assert "leak:lose (rules:3): 64 B in 1 block in malloc\n" in done.log
    assert "leak:{lambda()#1} (rules:4): matched nothing\n" in done.log
    assert one(done.result["suppressions"], rule="leak:lose")["heaps"][0]["bytes"] == 64


@pytest.mark.parametrize(
    ("flags", "contents", "words"),
    [
        (["--suppress=rules"], b"leak:a\nrace:b\n", "rules:2: 'race:b'"),
        (["--suppress=rules"], b"leak:\n", "rules:1"),
        (["--suppress=rules"], "leak:a".encode("utf-16"), "save it as UTF-8"),
        (["--suppress=/dev/zero"], b"", "1 MiB"),
        (["--suppress=absent"], b"", "No such file"),
        (["--suppress=rules", "--json=./rules"], b"", "overwritten"),
        (["--junit=no/folder/x"], b"", "no/folder/x"),
        (["--max-leaked=-1"], b"", "not a size"),
    ],
)
def test_bad_usage_is_refused_before_the_command_runs(product, flags, contents, words):
    (product.folder / "rules").write_bytes(contents)
    done = product("check", *flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (USAGE, "", 1)
    assert words in done.stderr


def test_junit_has_a_failure_for_a_leak_and_an_error_for_no_verdict(check, gated, product):
    def suite(*command):
        name = {"ITT_COLLECTOR_PROGRAM": "<a>&\x1b[2J]]>"}
        done = check("--junit=out.xml", *command, variables=name)
        assert "\x1b" not in done.log
        (found,) = ElementTree.parse(product.folder / "out.xml").getroot()
        return found, [found.get(count) for count in ("tests", "failures", "errors")]

    leak, counts = suite(gated, "leak", "64")
    assert counts == ["2", "1", "0"]
    assert "<a>&\\x1b[2J]]>, malloc\n      lose " in leak.find("testcase/failure").text
    assert suite(gated, "clean")[1] == ["2", "0", "0"]
    assert suite(gated, "silent")[1] == ["2", "0", "1"]
    absent, _ = suite("no-such\x01command")
    assert "not found" in absent.find("testcase/error").get("message")


def test_our_own_failure_is_not_taken_for_a_leak(product, gated):
    done = product("check", "--json=/dev/full", gated, "clean")
    assert (done.returncode, "No space left" in done.stderr) == (OUR_ERROR, True)

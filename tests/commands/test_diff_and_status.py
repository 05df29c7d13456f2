"""`diff` across builds and over time, and `status`."""

import json
import re
import urllib.request

import pytest

from collector.model import without_certainty
from collector.sites import Sites
from collector.storage import capture
from support.outside import eventually
from support.product import functions


@pytest.fixture
def release(build):
    return lambda number, *flags: build(
        "commands/releases.c", f"-DRELEASE={number}", *flags, name=f"app{number}"
    )


@pytest.fixture
def record(product):
    def save(name, *command):
        assert product("run", "-o", name, *command).returncode == 0
        return name

    return save


def capture_from(daemon, query=""):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{daemon.url}/api/v1/capture{query}") as reply:
        return reply.read()


def differences(product, *arguments):
    done = product("diff", "--format=json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["programs"]


def test_sites_are_matched_across_builds_that_inline_differently(product, release, record):
    captures = record("a", release(1, "-O0")), record("b", release(2))
    (program,) = differences(product, *captures)
    changes = [(functions(site)[-5], site["bytes"], site["blocks"]) for site in program["sites"]]
    assert changes == [("handle", 1000, 10), ("audit", 70, 1), ("cache", -3000, 0)]
    assert program["heaps"][0]["bytes"] == -1930
    text = product("diff", *captures).stdout
    assert text.startswith("app1 -> app2 (1 process)\n")
    grew = r"Grew in malloc\n  1\. \+1000 B, \+10 blocks \(1000 B -> 2\.0 KiB\)\n"
    assert re.search(grew + r" +get .*\n +handle  \S+releases\.c:1\d\d\n", text)
    assert re.search(r"Shrank in malloc\n  1\. -2\.9 KiB", text)
    assert "No site grew or shrank." in product("diff", "a", "a").stdout
    assert "no domain is named x" in product("diff", "a", "b", "--domain=x").stderr
    assert "cannot read c: No such file" in product("diff", "a", "c").stderr


def test_sites_are_matched_when_one_build_has_no_debug_information(product, release, record):
    captures = record("a", release(1)), record("b", release(2, "-g0"))
    (program,) = differences(product, *captures)
    assert [site["bytes"] for site in program["sites"]] == [1000, 70, -3000]


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
@pytest.mark.parametrize("debugging", ["-g", "-g0"])
def test_a_new_lambda_does_not_rename_a_later_one(product, build, record, compiler, debugging):
    builds = (
        build("stacks/lambdas.cc", "-O0", debugging, f"-DRELEASE={number}", compiler=compiler)
        for number in (1, 2)
    )
    (program,) = differences(product, *map(record, "ab", builds))
    assert program["heaps"][0]["after"]["bytes"] >= 777
    assert program["sites"] == []


def test_builds_without_symbols_are_not_matched_by_address(product, release, record):
    captures = record("a", release(1, "-s")), record("b", release(2, "-s"))
    assert "have no symbols" in product("diff", *captures).stdout
    (program,) = differences(product, *captures)
    assert [site["bytes"] for site in program["sites"]] == [-1930]


def test_gaps_estimates_and_missing_domains_are_marked(product, release, record):
    report = capture.load(str(product.folder / record("a", release(1))))
    (process,) = report.processes

    def against(changed):
        (product.folder / "b").write_bytes(capture.encode(report._replace(processes=(changed,))))
        return product("diff", "a", "b").stdout, differences(product, "a", "b")[0]

    text, program = against(without_certainty(process)._replace(incomplete_reasons=("detached",)))
    assert "B: INCOMPLETE" in text
    assert [site["uncertain"] for site in program["sites"]] == [True] * 3
    text, program = against(process._replace(sample_bytes=4096))
    assert ("B: Sampled" in text, "~6.8 KiB" in text) == (True, True)
    text, program = against(process._replace(heaps=(), sites=Sites()))
    assert ("not seen" in text, "Shrank" in text) == (True, False)
    assert (program["heaps"][0]["after"], program["heaps"][0]["bytes"]) == (None, None)


def test_a_capture_is_compared_with_the_running_daemon(product, daemon, start_target, release):
    target = start_target(release(1), "3", malloc=True)
    target.reached()
    (product.folder / "before").write_bytes(capture_from(daemon))
    target.proceed()
    target.reached()
    ((site,),) = (program["sites"] for program in differences(product, "before"))
    assert (site["bytes"], functions(site)[:2]) == (1000, ["get", "handle"])


def test_status_has_a_line_per_process_and_needs_no_stack(
    product, daemon, start_target, release, scenarios
):
    assert "no process is seen" in product("status").stderr
    busy = start_target(release(1), "5000", malloc=True)
    hostile = {"ITT_COLLECTOR_PROGRAM": "two\nlines\x1b[2J"}
    sampled = start_target(scenarios, "names", "a", "b", sample_bytes=1, variables=hostile)
    assert (busy.reached(), sampled.reached()) == ("started", "named")
    start_target(release(2), malloc=True).finish()
    eventually(lambda: not all(process["running"] for process in daemon.processes()))
    heading, first, second, ended = product("status").stdout.splitlines()
    assert heading.split()[:3] == ["PID", "PROGRAM", "STATE"]
    assert re.fullmatch(
        rf" *{busy.process.pid}  app1 +up \d+s .*iB +85\.0 KiB +5,012  malloc", first
    )
    assert re.search(r"two\\nlines\\x1b\[2J .* ~10 B +~1  \w \+1 +sampled at 1 B", second)
    assert re.search(r"app2 +ended \d+s ago +- +5\.0 KiB", ended)
    assert len(product("status", "--program=app1", daemon.url).stdout.splitlines()) == 2
    assert len(capture_from(daemon, "?sites=none")) < len(capture_from(daemon)) / 10

"""Generated code gets its names from the process's perf map."""

import json
import os
import shutil

import pytest

from collector.model import Symbol
from collector.reading.perf_map import symbol_of
from support.outside import eventually, missing, require_namespaces
from support.product import functions, one

OTHER_USER = 60_001


def generated_names(process):
    """The name of each site's generated frame, by the size of the site's blocks."""
    return {
        site["allocated_bytes"] // site["allocations"]: frame["function"]
        for site in process["sites"]
        for frame in site["frames"]
        if frame["language"] == "generated"
    }


@pytest.fixture
def described(mapped_jit, start_target, perf_map_of):
    """Starts a program that leaves its map to the test. Returns it, its map and its code."""

    def start():
        target = start_target(mapped_jit, "described_by_test", malloc=True)
        return target, perf_map_of(target.process.pid), int(target.reached(), 16)

    return start


def allocate(target):
    target.proceed()
    target.reached()


@pytest.mark.parametrize("flags", [[], ["--sample-bytes=1"]], ids=["exact", "sampled"])
def test_code_at_a_reused_address_keeps_its_own_name(mapped_jit, product, perf_map_of, flags):
    process = product.run(mapped_jit, "reusing", flags=flags, input="").process
    perf_map_of(process["pid"])
    assert generated_names(process) == {1001: "first", 1002: "second", 1003: "third"}
    site = one(process["sites"], allocated_bytes=6 * 1002)
    assert functions(site)[:5] == ["allocate", "second", "run", "reusing", "main"]
    assert not site["truncated"]
    assert process["runtime_hints"] == []


def test_reuse_is_noticed_in_a_program_that_allocates_fast(mapped_jit, product, perf_map_of):
    process = product.run(mapped_jit, "reusing_when_busy").process
    perf_map_of(process["pid"])
    assert generated_names(process) == {8: "busy"} | {n: str(n) for n in range(1001, 1011)}


def test_code_in_a_variable_of_the_program_is_generated(mapped_jit, product, perf_map_of):
    process = product.run(mapped_jit, "in_a_variable").process
    perf_map_of(process["pid"])
    assert generated_names(process) == {1001: "in a variable"}
    assert not any(site["truncated"] for site in process["sites"])


def test_every_view_has_the_names(mapped_jit, product, perf_map_of):
    outcome = product.run(mapped_jit, "reusing", input="")
    perf_map_of(outcome.process["pid"]).unlink()
    assert "third" in outcome.stderr
    for kind in ("folded", "html"):
        assert "third" in product("report", outcome.capture, f"--format={kind}").stdout


def test_a_line_that_comes_late_names_the_code_in_reports_and_metrics(daemon, described):
    target, perf_map, code = described()
    allocate(target)
    (process,) = daemon.processes()
    assert generated_names(process) == {1001: None}
    assert "perf-PID.map" in process["runtime_hints"][0]
    assert "late" not in daemon.get("/metrics")
    perf_map.write_text(f"{code:x} 10 late comer\n")
    assert "late comer" in daemon.get("/metrics")

    # A JVM writes the whole file anew each time.
    allocate(target)
    assert generated_names(daemon.processes()[0]) == {1001: "late comer", 1002: None}
    perf_map.write_text(f"{code + 16:x} 10 next one\n{code:x} 10 another\n")
    assert generated_names(daemon.processes()[0]) == {1001: "late comer", 1002: "next one"}


def test_names_outlive_the_map_the_daemon_and_the_process(
    start_daemon, described, product, tmp_path
):
    daemon = start_daemon(f"--state-dir={tmp_path}/state")
    target, perf_map, code = described()
    perf_map.write_text(f"{code:x} 10 remembered\n")
    allocate(target)
    assert generated_names(daemon.processes()[0]) == {1001: "remembered"}
    perf_map.unlink()
    daemon.stop()
    daemon = start_daemon(f"--state-dir={tmp_path}/state")
    target.process.kill()
    eventually(lambda: not daemon.processes()[0]["running"])
    daemon.stop()
    done = product("report", "state", "--last-exit=mapped_jit", "--format=json")
    assert generated_names(json.loads(done.stdout)["processes"][0]) == {1001: "remembered"}


def test_a_huge_and_untidy_map(daemon, described, scaled):
    target, perf_map, code = described()
    filler = b"".join(b"%x 40 JS:*filler /app/file.js:1:1\n" % (n << 6) for n in range(30_000))
    with perf_map.open("wb") as file:
        file.write(b"\xef\xbb\xbf%x 10 at the start\r\n\r\n" % code)
        file.writelines([filler] * scaled(30, 900))
        file.write(b"x" * (1 << 20) + b"\n\0\xff\n-1 -1 a\n" + b"f" * 17 + b" 1 too long\n")
        file.write(b"0x%X\t0x10  <b>\x1b[2J\xff " % (code + 16) + b"y" * 5000 + b"\n")
        file.write(b"%x 0 empty\n%x 10\n%x 10 unfinished" % ((code + 32,) * 3))
    for _ in range(3):
        allocate(target)
    names = eventually(lambda: (n := generated_names(daemon.processes()[0]))[1003] and n)
    assert (names[1001], names[1003]) == ("at the start", "unfinished")
    assert names[1002].startswith("<b>")
    assert len(names[1002]) < 1100
    assert "\x1b" not in daemon.get("/api/v1/report?format=text")


def test_a_map_that_is_not_the_processes_own_is_ignored(daemon, described, tmp_path):
    if os.geteuid():
        missing("root's right to give files away")
    target, perf_map, code = described()
    allocate(target)
    other = tmp_path / "other"
    other.write_text(f"{code:x} 10 foreign\n")

    def of_another_user():
        os.chown(shutil.copy(other, perf_map), OTHER_USER, -1)

    def of_an_earlier_process():
        os.utime(shutil.copy(other, perf_map), (1e9, 1e9))

    makers = of_another_user, of_an_earlier_process, lambda: perf_map.symlink_to(other)
    for make in (*makers, lambda: os.mkfifo(perf_map)):
        make()
        assert generated_names(daemon.processes()[0]) == {1001: None}
        perf_map.unlink()
    shutil.copy(other, perf_map)
    assert generated_names(daemon.processes()[0]) == {1001: "foreign"}


def test_a_process_with_its_own_tmp_and_pids(mapped_jit, daemon, start_target, product):
    inside = require_namespaces("--mount", "--pid", "--fork", "--kill-child")
    # The program and the agent may lie in the /tmp that is about to be hidden.
    agent = product.variables()["INTEL_LIBITTNOTIFY64"]
    script = (
        f"exec 3<{mapped_jit} 4<{agent}; mount -t tmpfs none /tmp; cat <&3 >/tmp/jit; "
        "cat <&4 >/tmp/agent.so; chmod +x /tmp/jit; LD_PRELOAD=/tmp/agent.so exec /tmp/jit reusing"
    )
    target = start_target(*inside, "sh", "-ec", script)
    target.reached()
    process = one(daemon.processes(), program="jit")
    assert process["pid"] == 1
    assert generated_names(process) == {1001: "first", 1002: "second", 1003: "third"}


def test_ever_new_code_leaves_room_for_the_programs_own(mapped_jit, product, perf_map_of, scaled):
    """Deep stacks would fill the call tree first, and shallow ones the table of locations."""
    pieces, is_deep = scaled((32_000, True), (500_000, False))
    command = (mapped_jit, "endless", str(pieces), *["deep"] * is_deep)
    done = product("run", "-o", "capture", "--", *command)
    report = product("report", "capture", "--format=json", "--top=3").stdout
    (process,) = json.loads(report)["processes"]
    perf_map_of(process["pid"])
    assert "too much generated code" in done.stderr
    assert list(process["overflows"]) == ["generated_code"]
    assert functions(one(process["sites"], live_bytes=1001))[:2] == ["endless", "main"]
    past_the_limit = max(process["sites"], key=lambda site: site["live_blocks"])
    assert functions(past_the_limit)[:3] == ["allocate", None, "run"]
    assert not past_the_limit["truncated"]
    assert is_deep or past_the_limit["live_blocks"] == pieces - 65_536


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("JS:*get total /my app/cart.js:12:34", ("get total", "/my app/cart.js", 12)),
        ("LazyCompile:~push node:stream:387:3", ("push", "node:stream", 387)),
        ("JS:^ file:///app/main.mjs:1:1", ("(anonymous)", "/app/main.mjs", 1)),
        ("JS:~run [eval]:3:13", ("run", "[eval]", 3)),
        ("RegExp:a b:1:2", ("RegExp:a b:1:2", None, None)),
        ("void Shop.order(int)", ("void Shop.order(int)", None, None)),
    ],
)
def test_a_javascript_function_is_parted_from_its_place(name, symbol):
    assert symbol_of(name) == Symbol(*symbol)

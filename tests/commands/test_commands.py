"""The command line: how `run` treats its command, the text summary, and error messages."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.outside import eventually, output_of
from support.product import COMMAND, fetch, leaked_under

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
SIGNAL_COUNTER = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(40 + len(seen))
"""


def files_of(namespace):
    return list(Path("/dev/shm").glob(f"{namespace}.*"))


def assert_one_line_error(done, status, *words):
    assert (done.returncode, done.stdout) == (status, "")
    assert re.fullmatch(r"itt-collector: [^\n]+\n", done.stderr), done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def test_run_passes_on_input_output_and_status_and_leaves_nothing(product, namespace):
    done = product("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="hello\n")
    assert (done.returncode, done.stdout) == (7, "hello\n")
    assert done.stderr.startswith("oops\n")
    assert files_of(namespace) + list(product.folder.iterdir()) == []


def test_closed_streams_stay_closed_and_lose_nothing(product):
    script = f"{COMMAND} run -o kept -- sh -c 'test -e /proc/$$/fd/0 || exit 5' <&- >&- 2>&-"
    assert subprocess.run(script, shell=True, cwd=product.folder).returncode == 5
    assert "Top sites" in product("report", "kept").stdout


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(product):
    (product.folder / "script").write_text("echo $1")
    (product.folder / "script").chmod(0o755)
    assert product("run", "./script", "hello").stdout == "hello\n"


def test_a_static_program_behind_a_wrapper_is_mentioned(build, product):
    program = build("heap/own_malloc.c", "-static")
    assert f"{program} is statically linked" in product("run", "sh", "-c", f"true;{program}").stderr


def test_run_adds_only_its_own_variables():
    lines = output_of(COMMAND, "run", "/usr/bin/env", env={"KEPT": "a=b"}).splitlines()
    others = [line for line in lines if not line.startswith(("ITT_", "INTEL_", "LD_PRELOAD="))]
    assert others == ["KEPT=a=b"]


def test_a_killed_command_is_reported_with_the_shells_status(build, product):
    outcome = product.run(build("heap/mallocs.c"), "leak_and_die", status=128 + signal.SIGKILL)
    assert leaked_under(outcome.process, "leak") == 888


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(spawn, number, send):
    run = spawn(
        COMMAND,
        "run",
        sys.executable,
        "-c",
        SIGNAL_COUNTER,
        str(int(number)),
        process_group=0,
        **PIPES,
    )
    assert run.stdout.readline() == "ready\n"
    send(run.pid, number)
    assert "Top sites" in run.communicate(timeout=60)[1]
    assert run.returncode == 41


def test_ctrl_c_at_a_terminal_reaches_the_command_once(spawn):
    terminal, device = pty.openpty()
    command = (COMMAND, "run", sys.executable, "-c", SIGNAL_COUNTER, str(int(signal.SIGINT)))
    run = spawn(*command, preexec_fn=lambda: os.login_tty(device))
    os.close(device)
    with open(terminal, "r+b", buffering=0) as screen:
        assert b"ready" in screen.readline()
        screen.write(b"\x03")
        while b"Top sites" not in screen.readline():
            pass
        assert run.wait(timeout=60) == 41


def test_run_stops_following_a_background_process_in_time(product, namespace):
    script = "sleep 60 >/dev/null 2>&1 & echo $!"
    outcome = product.run("sh", "-c", script, flags=["--linger", "2.5"], timeout=30)
    os.kill(int(outcome.stdout), signal.SIGKILL)
    assert "waiting for 1 background process" in outcome.stderr
    assert "stopped following 1 background process" in outcome.stderr
    assert not files_of(namespace)


def test_a_command_outlives_a_killed_run_and_the_next_run_clears_up(
    build, spawn, product, namespace
):
    run = spawn(COMMAND, "run", build("itt/itt_heap.cc", *build.itt), "burst", **PIPES)
    assert run.stdout.readline() == "before\n"
    # Check this before the kill. Afterwards, another test's `run` may remove the files at any time.
    assert files_of(namespace)
    run.kill()
    assert run.communicate(timeout=60)[0] == "during\nafter\n"
    product("run", "true")
    assert not files_of(namespace)


def test_run_serves_http_on_request(build, spawn):
    run = spawn(
        COMMAND, "run", "--listen=127.0.0.1:0", build("heap/mallocs.c"), "leak_and_wait", **PIPES
    )
    url = re.search(r"http://\S+", run.stderr.readline())[0]
    line = 'program="mallocs",site="leak < leak_and_wait < main"} 777.0'
    eventually(lambda: line in fetch(f"{url}/metrics"))
    run.communicate(timeout=60)
    assert run.returncode == 0


def test_the_summary_has_totals_then_three_rankings_in_80_columns(build, product):
    outcome = product.run(build("heap/operators.cc"))
    assert max(map(len, outcome.stderr.splitlines())) <= 80
    parts = ("Unfreed", "by unfreed bytes", "by bytes at the peak", "by allocation count")
    places = [outcome.stderr.index(part) for part in parts]
    assert places == sorted(places)
    assert re.search(r"4\.3 KiB in 1 block.*\n +shop::Basket<int>::reserve", outcome.stderr)
    assert product("report", outcome.capture).stdout == outcome.stderr.removeprefix("\n")


def test_the_summary_adds_up_a_programs_processes(build, product):
    summary = product.run(build("heap/mallocs.c"), "workers", input="").stderr
    assert "mallocs (4 ended processes)" in summary
    assert re.search(r"1\. 3\.9 KiB in 4 blocks \(100%\)\n +leak ", summary)


def test_many_programs_are_listed_briefly_and_can_be_picked(mallocs, product):
    script = f"for n in 1 2 3 4 5 6 7; do ITT_COLLECTOR_PROGRAM=p$n {mallocs} leak_once; done"
    outcome = product.run("sh", "-c", script)
    assert re.search(r"Other programs.*\np7 +777 B", outcome.stderr, re.DOTALL)
    assert product("report", outcome.capture, "--program", "p7").stdout.startswith("p7 (pid")
    assert_one_line_error(product("report", outcome.capture, "--program", "p8"), 1, "p8", "p7")


@pytest.mark.parametrize(
    ("source", "build_flags", "run_flags", "cause"),
    [
        ("heap/own_malloc.c", ["-static"], [], "statically linked"),
        ("heap/own_malloc.c", [], [], "its own malloc"),
        ("heap/own_malloc.c", [], ["--no-malloc"], "no ITT annotations"),
    ],
)
def test_run_says_why_it_saw_no_events(build, product, source, build_flags, run_flags, cause):
    done = product("run", *run_flags, "--", build(source, *build_flags))
    assert_one_line_error(done, 0, "no events were seen", cause)


def test_env_fits_a_shell_and_keeps_another_preload(product, namespace):
    agent = product.variables()["INTEL_LIBITTNOTIFY64"]
    assert (
        product("env").stdout
        == f"INTEL_LIBITTNOTIFY64={agent}\nITT_COLLECTOR_NAMESPACE={namespace}\n"
    )
    lines = product("env", "--malloc", variables={"LD_PRELOAD": f"libm.so.6 {agent}"}).stdout
    assert f"\nLD_PRELOAD={agent}:libm.so.6\n" in lines


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, ["name a command"]),
        (["frobnicate"], 2, ["frobnicate"]),
        (["serve", "--bogus"], 2, ["--bogus"]),
        (["serve", "--listen", "nowhere"], 2, ["nowhere"]),
        (["serve", "--listen", "127.0.0.1:99999"], 2, ["99999"]),
        (["serve", "--state-dir", "/dev/null/state"], 1, ["/dev/null/state"]),
        (["run"], 2, ["name a command to run"]),
        (["run", "--bogus", "--", "true"], 2, ["--bogus"]),
        (["run", "--", "no-such-command"], 127, ["no-such-command", "not found"]),
        (["run", "--", "/dev/null"], 126, ["Permission denied"]),
        (["run", "-o", "no/folder/capture", "--", "echo", "ran"], 1, ["no/folder/capture"]),
        (["run", "-o", ".", "--", "echo", "ran"], 1, ["directory"]),
        (["env", "--sample-bytes", "lots"], 2, ["lots"]),
        (["report", "--format", "xml"], 2, ["xml"]),
        (["report", "missing\x1b[2J"], 1, ["missing\\x1b[2J", "No such file"]),
        (["report"], 1, ["no daemon", "itt-test-"]),
        (["run", "-o", "-", "--", "echo", "ran"], 2, ["not a file name"]),
        (["report", "."], 1, ["directory"]),
        (["report", "/dev/zero"], 1, ["not a capture"]),
        (["report", "http://["], 1, ["http://["]),
    ],
)
def test_bad_input_gets_one_line(product, namespace, arguments, status, words):
    assert_one_line_error(product(*arguments), status, *words)
    assert not files_of(namespace)


def test_a_bad_namespace_is_named(product):
    done = product("env", variables={"ITT_COLLECTOR_NAMESPACE": "a/b"})
    assert_one_line_error(done, 2, "ITT_COLLECTOR_NAMESPACE", "a/b")


def test_a_taken_port_and_an_absent_daemon(product):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        assert_one_line_error(product("report", f"http://{address}"), 1, "no daemon", address)
        holder.listen()
        for command in (
            ["serve", "--listen", address],
            ["run", "--listen", address, "echo", "ran"],
        ):
            assert_one_line_error(product(*command), 1, address, "in use")


def test_report_writes_a_file_but_not_over_its_capture(build, product):
    outcome = product.run(build("heap/mallocs.c"), "leak_once")
    assert product("report", outcome.capture, "--format", "JSON", "-o", "out").returncode == 0
    assert json.loads((product.folder / "out").read_text())["processes"] == outcome.processes
    assert_one_line_error(product("report", outcome.capture, "-o", "capture"), 1, "overwrite")

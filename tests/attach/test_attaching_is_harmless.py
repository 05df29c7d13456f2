"""`attach` and `detach` leave a process working as before, or refuse and leave it untouched."""

import ctypes
import os
import random
import re
import signal
import socket
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from collector.commands.attach import borrowing, confinement, protocol
from collector.commands.attach.attachment import Attachment
from collector.commands.install_service.sandbox import AGENT_SYSTEM_CALLS
from collector.tracee import function_calls
from collector.tracee.errors import TraceError
from collector.tracee.status import read_status
from support import postgresql
from support.builder import REPOSITORY
from support.outside import eventually, output_of, require
from support.product import children, status_bytes


def is_untouched(pid):
    return "attached_agent" not in Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("scenario", ["busy_threads", "never_sleeps", "waits"])
def test_a_program_that_checks_itself_survives_many_cycles(
    running, start, cycle, start_daemon, scaled, scenario
):
    if scaled(False, True):
        start_daemon()  # to remove the segments of earlier cycles
    target = start(running, scenario)
    pid = target.process.pid
    cycle(pid)
    resident = status_bytes(pid, "RssAnon")
    for number in range(scaled(4, 1000)):
        cycle(pid, sample_bytes=number % 2 * 4096)
    assert status_bytes(pid, "RssAnon") < resident + (16 << 20)
    target.proceed()
    target.finish()


def test_loading_the_agent_does_not_deadlock_with_a_change_of_user(running, start, cycle, scaled):
    for _ in range(scaled(3, 100)):
        target = start(running, "keeps_changing_its_user")
        cycle(target.process.pid)
        target.finish()


def test_a_timed_wait_goes_on_when_its_thread_has_to_restore_itself(
    running, start, cycle, monkeypatch
):
    target, run_until = start(running, "polls_with_a_timeout"), function_calls._run_until
    cycle(target.process.pid)

    def come_too_late(thread_id, is_done):
        return run_until(thread_id, lambda: is_done() and not time.sleep(0.3))

    monkeypatch.setattr(function_calls, "_run_until", come_too_late)
    cycle(target.process.pid)
    target.proceed()
    target.finish()


@pytest.mark.parametrize("scenario", ["never_sleeps", "holds_up_a_fork"])
def test_a_program_on_glibc_2_28_survives(build, old_glibc, start, cycle, scenario):
    target = start(build("attach/running.c", "-lm", *old_glibc), scenario)
    cycle(target.process.pid)
    cycle(target.process.pid)
    target.proceed()
    target.finish()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_killing_the_tracer_at_any_moment_leaves_the_program_working(running, start, cycle, scaled):
    target, moments = start(running, "never_sleeps"), random.Random(1)
    for _ in range(scaled(8, 500)):
        if not (tracer := os.fork()):
            try:
                while True:
                    cycle(target.process.pid)
            finally:
                os._exit(0)
        deadline = time.monotonic() + 0.2
        while read_status(target.process.pid)["TracerPid"] == "0" and time.monotonic() < deadline:
            time.sleep(0.0005)
        time.sleep(moments.uniform(0, 0.03))
        os.kill(tracer, signal.SIGKILL)
        os.waitpid(tracer, 0)
        time.sleep(0.03)
        if (left := Attachment(target.process.pid)).variables():
            left.detach()
    target.proceed()
    target.finish()


def test_a_stopped_process_stays_stopped(running, start, cycle):
    target = start(running, "waits_for_a_line")
    pid = target.process.pid
    eventually(lambda: read_status(pid)["State"][0] == "S")
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: read_status(pid)["State"][0] == "T")
    cycle(pid)
    eventually(lambda: read_status(pid)["State"][0] == "T")
    os.kill(pid, signal.SIGCONT)
    eventually(lambda: read_status(pid)["State"][0] == "S")


def test_a_handler_that_interrupted_the_c_library_is_never_borrowed(
    running, start, cycle, monkeypatch
):
    monkeypatch.setattr(borrowing, "PATIENCE_SECONDS", 0.7)
    target = start(running, "stays_in_a_handler")
    with pytest.raises(TraceError, match="no thread came to a safe place"):
        cycle(target.process.pid)
    assert is_untouched(target.process.pid)
    target.finish()


@pytest.mark.parametrize("scenario", ["handler_interrupts_a_wait", "handler_follows_a_wait"])
def test_a_handler_that_interrupted_a_wait_can_be_borrowed(
    running, start, cycle, monkeypatch, scenario
):
    monkeypatch.setattr(borrowing, "_CHOOSY_SECONDS", 0)
    target = start(running, scenario)
    cycle(target.process.pid)
    target.finish()


def test_a_seccomp_filter_is_refused_only_if_it_may_kill(running, start, cycle, public):
    killing, failing = (start(running, "confined", answer) for answer in ("kills", "fails"))
    with pytest.raises(TraceError, match="may kill it for calling memfd_create;"):
        cycle(killing.process.pid)
    assert is_untouched(killing.process.pid)
    cycle(failing.process.pid)
    killing.finish()
    failing.finish()


def test_a_filter_that_cannot_be_read_needs_the_users_word(running, start, public):
    pid = start(running, "confined", "fails").process.pid
    command = (require("setpriv"), "--bounding-set=-sys_admin", sys.executable, "-m", "collector")
    script = '"$@" 2>&1; "$@" --trust-seccomp 2>&1'
    said = output_of("sh", "-c", script, "sh", *command, "attach", str(pid), cwd=public)
    assert re.search(r"(?s)cannot attach.*--trust-seccomp.*attached to", said)


def test_refusals_name_the_cause(build, running, start, start_target, product):
    static = start(build("attach/running.c", "-lm", "-static"), "keeps_leaking").process.pid
    preloaded = start_target(running, "keeps_leaking", malloc=True)
    preloaded.reached()
    plain = start(running, "keeps_leaking").process.pid
    with_collector = build("attach/running.c", "-lm", "-Wl,-E,--defsym=GC_init=main")
    collected = start(with_collector, "keeps_changing_its_user").process.pid
    for command, pid, cause in (
        ("attach", collected, "garbage collector"),
        ("attach", static, "statically linked"),
        ("attach", preloaded.process.pid, "already has the agent"),
        ("detach", plain, "not attached"),
    ):
        done = product(command, str(pid))
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert is_untouched(pid)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", port))


def cycle_under_load(cycle, pids, request, count):
    """Any failed request ends the load early, which fails the test."""
    is_over = threading.Event()
    outcome = []

    def load():
        while not is_over.wait(0.002):
            request()
        outcome.append("every request succeeded")

    loader = threading.Thread(target=load)
    loader.start()
    try:
        for pid in pids * count:
            cycle(pid)
    finally:
        is_over.set()
        loader.join()
    assert outcome


def test_redis_answers_every_request(spawn, cycle, scaled, tmp_path):
    port = free_port()
    flags = ("--port", str(port), "--bind", "127.0.0.1", "--save", "", "--loglevel", "warning")
    server = spawn(require("redis-server"), *flags, cwd=tmp_path)
    eventually(lambda: is_listening(port))
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:

        def request():
            client.sendall(b"SET key %s\r\n" % os.urandom(500).hex().encode())
            assert client.recv(100) == b"+OK\r\n"

        cycle_under_load(cycle, [server.pid], request, scaled(2, 100))


def test_nginx_answers_every_request(spawn, cycle, scaled, tmp_path):
    port = free_port()
    folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(
        "daemon off; pid pid; events {} http { access_log off; "
        + "".join(f"{folder}_temp_path {tmp_path}; " for folder in folders)
        + f"server {{ listen 127.0.0.1:{port}; return 200 fine; }} }}"
    )
    server = spawn(require("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request():
        with opener.open(f"http://127.0.0.1:{port}", timeout=30) as reply:
            assert reply.read() == b"fine"

    try:
        eventually(lambda: is_listening(port))
        request()
        workers = children(server.pid)
        cycle_under_load(cycle, [server.pid, *workers], request, scaled(1, 50))
        assert children(server.pid) == workers
    finally:
        server.terminate()
        assert server.wait(30) == 0


@pytest.mark.slow
def test_postgresql_commits_every_transaction(cycle, scaled, spawn):
    with postgresql.under_load(spawn) as server:
        processes = [server.pid, *children(server.pid)]
        assert server.backend() in processes
        for pid in processes * scaled(1, 30):
            cycle(pid)


def test_python_and_c_agree_on_the_request_and_on_system_calls():
    claims = [f"SYS_{name} == {number}" for name, number in confinement.NEEDED_CALLS.items()]
    claims += [f"ACTION_{each.name} == {each.value}" for each in protocol.Action]
    claims += [f"RESULT_{each.name} == {each.value}" for each in protocol.Result]
    for name, mirror in (("request", protocol.Request), ("status", protocol.Status)):
        claims.append(f"sizeof(struct attach_{name}) == {ctypes.sizeof(mirror)}")
        for field, _ in mirror._fields_:
            offset = getattr(mirror, field).offset
            claims.append(f"__builtin_offsetof(struct attach_{name}, {field}) == {offset}")
    source = '#include <sys/syscall.h>\n#include "collector/agent/attach/request.h"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    output_of("gcc", f"-I{REPOSITORY}", "-fsyntax-only", "-xc", "-", input=source)
    only_under_check = {"exit_group", "rt_sigaction"}
    assert AGENT_SYSTEM_CALLS - only_under_check <= confinement.NEEDED_CALLS.keys()

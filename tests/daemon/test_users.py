"""A daemon that serves several users keeps them apart."""

import fcntl
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from collector.daemon.program_names import ProgramNames
from collector.storage import capture, post_mortems
from collector.symbols.opener import open_binary
from support import TESTS
from support.outside import eventually, require
from support.product import functions, one, sites_in
from support.users import FIRST, SECOND, as_user


def names(daemon):
    return sorted((p["program"], p["user_id"]) for p in daemon.processes() if p["running"])


def test_a_name_stays_its_first_users_over_a_kill(start_as, start_daemon, tmp_path):
    flags = (f"--state-dir={tmp_path}", f"--owner=db={FIRST}")
    daemon = start_daemon(*flags)
    owner = start_as(FIRST, "api")
    daemon.processes()
    for name in ("api", f"api@{FIRST}", "db"):
        start_as(SECOND, name)
    others = [(f"{name}@{SECOND}", SECOND) for name in (f"api@{FIRST}", "api", "db")]
    assert names(daemon) == [("api", FIRST), *others]
    assert daemon.metric("itt_heap_live_bytes", program="api", domain="malloc") == 777
    owner.finish()
    daemon.metrics()
    daemon.kill()
    daemon = start_daemon(*flags)
    assert names(daemon) == others
    daemon.stop()


def test_workers_that_drop_root_keep_their_servers_name(build, daemon, start_target, public):
    target = start_target(build("hazards/dropping_root.c"), str(FIRST), malloc=True)
    target.reached()
    assert names(daemon) == [("dropping_root", 0), ("dropping_root", FIRST)]
    target.finish()


def test_a_server_keeps_the_name_of_the_launcher_that_dropped_root(daemon, start_target, public):
    variables = {"LD_PRELOAD": f"{public}/agent.so", "ITT_COLLECTOR_PROGRAM": "api"}
    launcher = ("bash", "-c", 'echo started; read; exec "$@"', "bash", *as_user(FIRST))
    target = start_target(*launcher, public / "mallocs", "leak_and_wait", variables=variables)
    target.reached()
    assert names(daemon) == [("api", 0)]
    target.proceed()
    target.reached()
    assert names(daemon) == [("api", FIRST)]
    target.finish()


def test_a_launcher_that_was_never_seen_running_takes_no_name(start_daemon, start_target, public):
    variables = {"LD_PRELOAD": f"{public}/agent.so", "ITT_COLLECTOR_PROGRAM": "api"}
    # Only the first shell and the server have the agent.
    quiet = ("bash", "-c", 'LD_PRELOAD= exec "$@"', "bash", *as_user(FIRST))
    server = ("bash", "-c", f'echo waiting; read; LD_PRELOAD={public}/agent.so exec "$@"', "bash")
    target = start_target(*quiet, *server, public / "mallocs", "leak_and_wait", variables=variables)
    target.reached()
    daemon = start_daemon()
    eventually(daemon.processes)
    target.proceed()
    target.reached()
    assert names(daemon) == [("api", FIRST)]
    target.finish()
    daemon.stop()


def test_one_user_cannot_take_every_name():
    names = ProgramNames()
    given = {names.names_for(f"name{number}", None, FIRST, bool)[0] for number in range(1000)}
    assert f"other@{FIRST}" in given
    assert len(given) < 210
    assert names.names_for("api", None, SECOND, bool) == ("api", None)


def test_one_user_cannot_take_every_place(start_as, start_daemon):
    daemon = start_daemon(inside=("sh", "-c", 'ulimit -n 53; exec "$@"', "sh"))
    for _ in range(6):
        start_as(FIRST, "crowd")
    eventually(lambda: daemon.metric("itt_collector_overflows_total", limit="processes") == 2)
    start_as(SECOND, "api")
    assert names(daemon) == [("api", SECOND), *[("crowd", FIRST)] * 4]
    daemon.stop()


def test_one_user_cannot_take_all_the_memory_for_blocks(start_as, start_daemon):
    daemon = start_daemon("--max-memory=128M")
    for _ in range(6):
        start_as(FIRST, "crowd", "loads", "hoard", "600000")
    start_as(SECOND, "api", "loads", "hoard", "50000")
    *_, last_of_crowd, api = daemon.processes()
    assert (last_of_crowd["incomplete_reasons"], api["complete"]) == (["block_limit"], True)
    daemon.stop()


def test_one_users_exits_do_not_push_out_anothers(start_as, daemon):
    start_as(SECOND, "api").finish()
    daemon.processes()
    start_as(FIRST, "crowd", "loads", "short_workers", "300", "0")
    ended = [p["program"] for p in daemon.processes() if not p["running"]]
    assert ended == ["api", *["crowd"] * 255]


def test_one_users_captures_do_not_push_out_anothers(tmp_path):
    (process, *_) = capture.load(str(TESTS / "fixtures/version-1.capture")).processes
    size = len(capture.encode(capture.Report(time.time(), (process,))))
    for number, user in enumerate([SECOND, *[FIRST] * 9]):
        # Open the archive anew each time: it must still know each capture's owner after a restart.
        post_mortems.ExitArchive(str(tmp_path), size * 9 // 2, 3600).add(
            process._replace(program=f"p{number}", user_id=user, ended_at=time.time())
        )
    kept = sorted(path.name[:2] for path in (tmp_path / "exits").iterdir())
    assert kept == ["p0", "p7", "p8", "p9"]


def test_a_copied_build_id_does_not_rename_another_users_functions(start_as, daemon, public):
    forged = (public / "mallocs").read_bytes().replace(b"leak\0", b"fake\0")
    (public / "forged").write_bytes(forged)
    (public / "forged").chmod(0o755)
    start_as(FIRST, "forged", "forged", "leak_and_wait")
    assert sites_in(one(daemon.processes()), "fake")
    start_as(SECOND, "api")
    assert functions(one(daemon.processes(), program="api")["sites"][0])[0] == "leak"


def test_roots_symbol_worker_has_no_privilege_and_reads_private_binaries(start_as, daemon, public):
    os.chown(public / "mallocs", FIRST, FIRST)
    (public / "mallocs").chmod(0o700)
    start_as(FIRST, "api")
    assert sites_in(one(daemon.processes()), "leak")
    pid = daemon.process.pid
    worker = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    status = dict(re.findall(r"(\w+):\t(\w+)", Path(f"/proc/{worker}/status").read_text()))
    assert (status["Uid"], int(status["CapPrm"], 16), status["NoNewPrivs"]) == ("65534", 0, "1")


def test_the_worker_is_handed_nothing_but_binaries(tmp_path, mallocs):
    (tmp_path / "secret").write_text("no binary")
    os.mkfifo(tmp_path / "pipe")
    for path, why in ((tmp_path / "secret", "ELF"), (tmp_path / "pipe", "regular")):
        with pytest.raises(OSError, match=why):
            open_binary(path)
    with open_binary(mallocs) as file:
        assert file.read() == mallocs.read_bytes()


@pytest.mark.usefixtures("public")
def test_a_user_who_holds_the_lock_cannot_keep_the_service_out(
    spawn, start_daemon, product, namespace
):
    hold = (
        require("flock"),
        "--no-fork",
        f"/dev/shm/{namespace}.daemon",
        "sh",
        "-c",
        "echo; exec cat",
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    spawn(*as_user(FIRST), *hold, **pipes).stdout.readline()
    assert "already serves" in product("serve", "--listen=0", timeout=60).stderr
    service = start_daemon("--take-over")
    second = product("serve", "--listen=0", "--take-over", timeout=60)
    assert f"pid {service.process.pid}" in second.stderr
    service.stop()


def test_a_daemon_that_was_displaced_stops(daemon, namespace):
    with open(f"/dev/shm/{namespace}.successor", "w") as successor:
        fcntl.flock(successor, fcntl.LOCK_EX)
        print('{"took_over": true}', file=successor, flush=True)
        os.rename(successor.name, lock := f"/dev/shm/{namespace}.daemon")
        assert "taken the namespace" in daemon.process.communicate(timeout=60)[1]
        assert os.path.exists(lock)

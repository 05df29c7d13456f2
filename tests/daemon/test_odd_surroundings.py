"""A process whose main thread has ended, and a /dev/shm without a size limit."""

import json
import shutil
from pathlib import Path

from support.outside import eventually, require_namespaces
from support.product import COMMAND, leaked_under, one


def test_a_process_whose_main_thread_has_ended_is_seen_like_any_other(
    build, start_daemon, start_target, product, tmp_path
):
    program = shutil.copy(build("daemon/families.c"), tmp_path / "service")
    target = start_target(program, "main_thread_exits", malloc=True)
    target.reached()
    pid = target.process.pid
    eventually(lambda: "zombie" in Path(f"/proc/{pid}/status").read_text())
    program.unlink()  # so that its symbols can be read only through /proc
    daemon = start_daemon()
    process = one(daemon.processes(), running=True)
    assert process["resident_bytes"] > 16 << 20
    assert leaked_under(process, "leak") == 16 << 20
    examined = product("doctor", str(pid))
    assert examined.returncode == 0, examined.stdout
    assert "the daemon sees it as service" in examined.stdout
    daemon.stop()


def with_unlimited_shm():
    mount = 'mount -t tmpfs -o size=0 tmpfs /dev/shm && exec "$@"'
    return *require_namespaces("--mount"), "sh", "-c", mount, "sh"


def test_the_daemon_does_not_call_an_unlimited_shm_full(start_daemon):
    daemon = start_daemon(inside=with_unlimited_shm())
    assert daemon.metric("itt_collector_shm_free_bytes") is None
    assert "full" not in daemon.stop()


def test_check_gives_a_verdict_on_an_unlimited_shm(spawn, mallocs, tmp_path):
    verdict = tmp_path / "verdict.json"
    check = (COMMAND, "check", "--max-leaked=1M", "--json", verdict, "--", mallocs, "leak_once")
    assert spawn(*with_unlimited_shm(), *check).wait() == 0, json.loads(verdict.read_text())

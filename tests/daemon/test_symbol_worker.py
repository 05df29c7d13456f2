"""The symbol worker's life: it is replaced when it dies, and it ends with the daemon."""

import json
import os
import re
import select
import signal
from pathlib import Path

import pytest

from support import REPOSITORY
from support.outside import eventually, missing, require
from support.product import leaked_under, one


def workers(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task")
    return [int(pid) for path in tasks.glob("*/children") for pid in path.read_text().split()]


def status_of(pid):
    try:
        return Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return "zombie"


def confined_worker(daemon):
    (worker,) = workers(daemon)
    eventually(lambda: "NoNewPrivs:\t1" in status_of(worker))
    return worker


def has_unread_request(worker):
    with open(f"/proc/{worker}/fd/0", "rb", buffering=0) as requests:
        return select.select([requests], [], [], 0)[0]


def test_an_idle_worker_that_was_killed_is_replaced(mallocs, daemon, start_target):
    (worker,) = workers(daemon)
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: "zombie" in status_of(worker))
    start_target(mallocs, "leak_once", malloc=True).finish()
    assert leaked_under(one(daemon.processes()), "leak") == 777


@pytest.mark.parametrize("scenario", ["leak_and_wait", "leak_once"])
def test_a_file_gets_its_names_after_workers_were_killed_while_reading_it(
    mallocs, start_daemon, start_target, product, tmp_path, scenario
):
    if os.geteuid():
        missing("root's right to look into the worker's pipe")
    daemon = start_daemon("--state-dir", tmp_path)
    first = confined_worker(daemon)
    os.kill(first, signal.SIGSTOP)
    start_target(mallocs, scenario, malloc=True)
    eventually(lambda: has_unread_request(first))
    os.kill(first, signal.SIGKILL)
    # The first retry comes at once. Killing that worker too leaves the rest to the timer.
    (second,) = eventually(lambda: set(workers(daemon)) - {first})
    os.kill(second, signal.SIGKILL)

    def in_metrics():
        return any(
            dict(labels).get("site", "").startswith("leak") for _, labels in daemon.metrics()
        )

    def in_capture():
        done = product("report", tmp_path, "--last-exit=mallocs", "--format=json")
        return done.stdout and leaked_under(one(json.loads(done.stdout)["processes"]), "leak")

    eventually(in_metrics if scenario == "leak_and_wait" else in_capture)
    daemon.stop()


@pytest.mark.parametrize("is_stuck", [False, True])
def test_the_daemon_ends_its_worker_with_the_manifests_capabilities(
    mallocs, start_daemon, start_target, tmp_path, namespace, is_stuck
):
    if os.geteuid():
        missing("root's right to choose capabilities")
    manifest = (REPOSITORY / "deploy/containers/kubernetes.yaml").read_text()
    added = re.search(r"add: \[(.*)\]", manifest)[1].lower().split(", ")
    only_those = f"--bounding-set=-all,{','.join(f'+{name}' for name in added)}"
    confined = (require("setpriv"), only_those, "--inh-caps=-all")
    daemon = start_daemon("--state-dir", tmp_path, inside=confined)
    capabilities = re.search(r"CapEff:\t(\w+)", status_of(daemon.process.pid))[1]
    assert int(capabilities, 16).bit_count() == len(added)
    worker = confined_worker(daemon)
    assert "Uid:\t65534" in status_of(worker)
    if is_stuck:
        os.kill(worker, signal.SIGSTOP)
    start_target(mallocs, "leak_and_wait", malloc=True).reached()
    daemon.stop()
    assert "zombie" in status_of(worker)
    assert b"mallocs" in (tmp_path / f"{namespace}.state").read_bytes()

"""Debug files come from the servers in DEBUGINFOD_URLS, and a bad server costs only names."""

import contextlib
import json
import os
import re
import socket
import threading
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from collector.symbols.debuginfod import Debuginfod
from collector.symbols.download_cache import DownloadCache
from collector.symbols.request import cached_path
from support.debug_files import (
    RIGHT_FRAMES,
    build_id_of,
    build_orders,
    order_frames,
    share_with_dwz,
    split_debug,
)
from support.debug_server import DebugServer
from support.outside import eventually, output_of, require, require_namespaces
from support.product import one

NAMELESS = [(None, None)] * 2


class Stripped(NamedTuple):
    program: Path
    build_id: str
    debug: bytes


@pytest.fixture
def orders(tmp_path):
    program, debug = split_debug(build_orders(tmp_path / "build", "g++"), tmp_path)
    return Stripped(program, build_id_of(program), debug.read_bytes())


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Names servers, with a cache of the test's own. Commands wait until the downloads end."""

    def use(*urls, seconds="120"):
        monkeypatch.setenv("DEBUGINFOD_URLS", " ".join(urls))
        monkeypatch.setenv("DEBUGINFOD_MAXTIME", seconds)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")

    return use


def cached(tmp_path):
    """The build ids in the cache, and the names of any unfinished downloads."""
    files = (tmp_path / "cache").rglob("*")
    return [path.parent.name for path in files if path.name.endswith(("debuginfo", ".part"))]


def download(build_id):
    downloads = Debuginfod(os.environ)
    assert downloads.want(build_id, "orders")
    eventually(lambda: not downloads.is_coming(build_id))
    downloads.close()


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def hang(handler):
    handler.server.is_stopping.wait()


def drip(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nX-Endless: ")
    while not handler.server.is_stopping.wait(0.05):
        handler.wfile.write(b"x")


def flood(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n\x7fELF")
    while True:
        handler.wfile.write(bytes(1 << 16))


def test_no_test_inherits_a_server():
    assert not [name for name in os.environ if name.startswith("DEBUGINFOD_")]


def test_elfutils_serves_a_debug_file_and_its_shared_file(tmp_path, product, use):
    shared = share_with_dwz(program := build_orders(tmp_path / "build", "g++"))
    stripped, debug = split_debug(program, tmp_path)
    (served := tmp_path / "served").mkdir()
    build_ids = [build_id_of(path.rename(served / path.name)) for path in (debug, shared)]
    # The server listens on every address, so it gets a network of its own with only loopback.
    script = f"""
        ip link set lo up
        DEBUGINFOD_URLS= debuginfod --port=8002 --database=:memory: --scan-file-dir {served} &
        for id in {" ".join(build_ids)}; do
            until DEBUGINFOD_CACHE_PATH=$(mktemp -d -p .) debuginfod-find debuginfo $id; do
                sleep 0.1
            done
        done
        {product.command} run -o capture -- {stripped}
    """
    use("http://127.0.0.1:8002")
    require("debuginfod"), require("ip")
    inside = require_namespaces("--net", "--pid", "--fork", "--kill-child", "--mount-proc")
    output_of(*inside, "sh", "-ec", script, cwd=tmp_path, timeout=90)
    report = json.loads(product("report", "capture", "--format=json").stdout)
    assert order_frames(one(report["processes"])) == RIGHT_FRAMES
    assert sorted(cached(tmp_path)) == sorted(build_ids)


def test_each_file_is_asked_for_once_and_only_if_it_is_needed(orders, product, use, tmp_path):
    with DebugServer({}) as lacking, DebugServer({orders.build_id: orders.debug}) as server:
        use(lacking.url, f"{server.url}/")
        assert order_frames(product.run(tmp_path / "build/orders").process) == RIGHT_FRAMES
        assert not server.requests_for(orders.build_id)
        for _ in range(2):
            outcome = product.run(orders.program)
            assert order_frames(outcome.process) == RIGHT_FRAMES
            assert "itt-collector:" not in outcome.stderr
    for each in (lacking, server):
        asked = [build_id for build_id, _ in each.requests]
        assert orders.build_id in asked
        assert len(asked) == len(set(asked))


def test_check_names_the_leak_despite_a_dead_and_a_silent_server(orders, product, use):
    files = {orders.build_id: orders.debug}
    with DebugServer({orders.build_id: hang}) as silent, DebugServer(files) as server:
        use(f"http://127.0.0.1:{unused_port()}", silent.url, server.url)
        done = product("check", "--", orders.program)
    assert done.returncode == 1
    assert re.search(rf"shop::add_order.*orders.cc:{RIGHT_FRAMES[1][1]}", done.stdout + done.stderr)


def test_a_command_gives_up_on_a_server_that_never_finishes(orders, product, use, tmp_path):
    with DebugServer({orders.build_id: drip}) as server:
        use(server.url, seconds="")
        outcome = product.run(orders.program)
    assert order_frames(outcome.process) == NAMELESS
    assert re.search("too slow with the debug files of .*stripped", outcome.stderr)
    assert cached(tmp_path) == []


def test_the_daemon_answers_meanwhile_and_mends_the_post_mortem(
    orders, product, use, start_daemon, start_target, tmp_path
):
    may_answer = threading.Event()

    def late(handler):
        may_answer.wait(120)
        handler.send(orders.debug)

    def frames_on_disk():
        done = product("report", tmp_path / "state", "--last-exit=stripped", "--format=json")
        return done.stdout and order_frames(one(json.loads(done.stdout)["processes"]))

    with DebugServer({orders.build_id: late}) as server:
        use(server.url)
        daemon = start_daemon("--state-dir", tmp_path / "state")
        start_target(orders.program, malloc=True).finish()
        eventually(lambda: server.requests_for(orders.build_id))
        assert order_frames(one(daemon.processes())) == NAMELESS
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        children = [pid for path in tasks.glob("*/children") for pid in path.read_text().split()]
        (fetcher,) = [
            c for c in children if orders.build_id in Path(f"/proc/{c}/cmdline").read_text()
        ]
        assert re.search(
            r"CapPrm:\t0+\n.*NoNewPrivs:\t1", Path(f"/proc/{fetcher}/status").read_text(), re.S
        )
        may_answer.set()
        eventually(lambda: frames_on_disk() == RIGHT_FRAMES)
        daemon.stop()


def test_a_download_ends_with_a_daemon_that_is_killed(orders, use, start_daemon, start_target):
    has_closed = threading.Event()

    def wait_for_the_close(handler):
        handler.rfile.read()
        has_closed.set()

    with DebugServer({orders.build_id: wait_for_the_close}) as server:
        use(server.url)
        daemon = start_daemon()
        start_target(orders.program, malloc=True).finish()
        eventually(lambda: server.requests_for(orders.build_id))
        daemon.kill()
        eventually(has_closed.is_set)


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        (lambda orders: Path(require("true")).read_bytes(), "another build id"),
        (lambda orders: orders.program.read_bytes(), "without debug information"),
        (lambda orders: orders.debug[:-2000], "damaged"),
        (lambda orders: b"<html>Log in first</html>", "not an ELF file"),
        (lambda orders: lambda handler: handler.send(orders.debug, 900_000), "only a part"),
        (lambda orders: lambda handler: handler.send(b"", 2**50), "larger than 1.0 MiB"),
        (lambda orders: flood, "larger than 1.0 MiB"),
        (lambda orders: lambda handler: handler.send_error(503), "status 503"),
        (lambda orders: lambda handler: handler.wfile.write(b"\x1b[2J\n"), r"\x1b[2J"),
    ],
)
def test_what_a_lying_server_sends_is_not_kept(
    orders, use, tmp_path, capsys, monkeypatch, lie, cause
):
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", str(1 << 20))
    with DebugServer({orders.build_id: lie(orders)}) as liar:
        use(liar.url)
        download(orders.build_id)
    assert cause in capsys.readouterr().err
    assert cached(tmp_path) == []


def test_a_silent_server_keeps_no_file_from_coming_from_another(orders, use, tmp_path):
    others = [f"{number:040x}" for number in range(5)]
    with (
        DebugServer(dict.fromkeys([*others, orders.build_id], hang)) as silent,
        DebugServer({orders.build_id: orders.debug}) as server,
    ):
        use(silent.url, server.url)
        with contextlib.closing(Debuginfod(os.environ)) as downloads:
            assert all(downloads.want(build_id, "library") for build_id in others)
            eventually(lambda: len(silent.requests) == 4)
            assert downloads.want(orders.build_id, "orders")
            eventually(lambda: downloads.arrivals)
    assert len(silent.requests) == 4
    assert cached(tmp_path) == [orders.build_id]


def test_a_download_has_a_time_limit(orders, use, capsys):
    with DebugServer({orders.build_id: drip}) as server:
        use(server.url, seconds="1")
        download(orders.build_id)
    assert "it took too long" in capsys.readouterr().err


def test_credentials_go_only_to_their_own_server(orders, use, tmp_path, monkeypatch, capsys):
    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", mirror.url + handler.path)
        handler.end_headers()

    (headers := tmp_path / "headers").write_bytes(b"\xef\xbb\xbfX-Token: secret\r\n\r\n")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(headers))
    with (
        DebugServer({orders.build_id: b"?"}) as mirror,
        DebugServer({orders.build_id: redirect}) as server,
    ):
        use(server.url.replace("//", "//me:hush@"))
        download(orders.build_id)
    (sent,), (passed_on,) = (each.requests_for(orders.build_id) for each in (server, mirror))
    assert (sent["Authorization"], sent["X-Token"]) == ("Basic bWU6aHVzaA==", "secret")
    assert (passed_on["Authorization"], passed_on["X-Token"]) == (None, None)
    assert f"from {server.url}: " in capsys.readouterr().err


def test_a_cache_that_cannot_be_made_is_named(orders, use, tmp_path, capsys):
    (tmp_path / "cache").touch()
    with DebugServer({}) as server:
        use(server.url)
        download(orders.build_id)
    assert f"cannot keep debug files in {tmp_path}/cache/" in capsys.readouterr().err


def test_the_cache_drops_the_files_that_were_unused_for_longest(tmp_path):
    cache = DownloadCache({"XDG_CACHE_HOME": str(tmp_path / "cache")}, most_bytes=350)
    for build_id, days in (("dd", 40), ("aa", 1), ("bb", 3), ("cc", 2), ("ee", 0)):
        with cache.new_file() as file:
            file.write(bytes(100))
            file.flush()
            cache.keep(file, build_id)
        os.utime(cached_path(cache.folders[0], build_id), (time.time() - days * 86400,) * 2)
    assert sorted(cached(tmp_path)) == ["aa", "cc", "ee"]

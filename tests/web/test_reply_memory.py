"""`--max-memory` holds while large reports are made, and old sites leave room for a new leak."""

import json
import socket
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.outside import eventually
from support.product import pick, sites_in, status_bytes

FORMATS = ("folded", "json", "html", "text", "pprof", "capture")


@pytest.fixture
def wide_tree(build):
    return build("stacks/wide_tree.cc", "-Wl,--as-needed")


def size_of(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return sum(map(len, iter(lambda: reply.read(1 << 20), b"")))


@pytest.mark.slow
def test_large_replies_at_once_stay_within_the_limit(wide_tree, start_daemon, start_target, scaled):
    count, limit = scaled((15_000, 200), (80_000, 700))
    daemon = start_daemon(f"--max-memory={limit}M")
    start_target(wide_tree, "keep", str(count), "80", malloc=True).reached()
    urls = [f"{daemon.url}/api/v1/report?format={name}" for name in FORMATS * 2]
    with ThreadPoolExecutor(len(urls)) as clients:
        sizes = dict(zip(FORMATS * 2, clients.map(size_of, urls), strict=True))
    assert sizes["json"] > 2 * (limit << 20)
    assert status_bytes(daemon.process.pid, "VmHWM") < limit << 20
    assert not json.loads(daemon.get("/api/v1/report?top=1"))["processes"][0]["overflows"]
    daemon.stop()


def test_a_reader_that_stalls_delays_no_event(wide_tree, start_daemon, start_target):
    daemon = start_daemon()
    target = start_target(wide_tree, "keep", "3000", "80", malloc=True)
    target.reached()
    address = urllib.parse.urlsplit(daemon.url)
    with socket.create_connection((address.hostname, address.port)) as stalled:
        stalled.sendall(b"GET /api/v1/report HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"
        target.proceed()
        target.reached()
        (process,) = json.loads(daemon.get("/api/v1/report?top=1"))["processes"]
        assert pick(*sites_in(process, "late_leak"), "live_blocks") == (10,)
    daemon.stop()


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_a_leak_is_named_after_more_empty_sites_than_fit(
    wide_tree, start_daemon, start_target, sample_bytes
):
    daemon = start_daemon("--max-memory=128M")
    target = start_target(wide_tree, "free", "60000", "0", malloc=True, sample_bytes=sample_bytes)
    target.reached()
    target.proceed()
    target.reached()

    def largest_sites():
        (process,) = json.loads(daemon.get("/api/v1/report?top=2"))["processes"]
        return process if process["heaps"][0]["live_bytes"] else None

    process = eventually(largest_sites)
    assert pick(*sites_in(process, "late_leak"), "live_blocks", "live_bytes") == (10, 10_000)
    assert process["overflows"]["daemon_sites"]
    # The sites that were forgotten still count, under `other`.
    shown = sum(site["allocations"] for site in process["sites"])
    assert shown + process["omitted_sites"]["allocations"] == 60_010
    assert status_bytes(daemon.process.pid, "VmHWM") < 128 << 20
    daemon.stop()

"""With an agent in the process, `scan` gives stacks, and hands its counts to the daemon."""

import os
import time

import pytest
from msgspec import msgpack

from collector.daemon import control, scans
from collector.model import Scan
from collector.namespace import Namespace
from support.outside import require_library
from support.product import functions, pick
from support.users import FIRST

FIGURES = "lost_blocks", "lost_bytes", "indirectly_lost_bytes"


def lost_under(process, function):
    sites = [site for site in process["sites"] if function in functions(site)]
    assert sites
    return tuple(sum(site[figure] for site in sites) for figure in FIGURES)


@pytest.fixture
def start(daemon, heaps, start_target, product):
    def run(scenario, *, allocator=None, sample_bytes=0):
        preload = [product.variables("--malloc")["LD_PRELOAD"]]
        preload += [require_library(allocator)] if allocator else []
        variables = {"LD_PRELOAD": " ".join(preload)}
        target = start_target(
            heaps, scenario, malloc=True, sample_bytes=sample_bytes, variables=variables
        )
        target.reached()
        return target

    return run


@pytest.mark.parametrize(
    "allocator", [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
)
def test_an_exact_agent_gives_every_stack(start, daemon, scan, allocator):
    target = start("lists_and_cycles", allocator=allocator)
    assert daemon.metric("itt_heap_lost_bytes", program="heaps") is None
    assert daemon.processes()[0]["scan"] is None

    began = time.time()
    for process in (scan(target.process.pid, status=1), *daemon.processes()):
        assert pick(process["scan"], "method", "lost_bytes") == ("reachability", 231200)
        assert lost_under(process, "lose_lists") == (1000, 200000, 198000)
        assert lost_under(process, "lose_cycles") == (100, 31200, 15600)
    assert daemon.metric("itt_heap_lost_bytes", program="heaps") == 231200
    assert began < daemon.metric("itt_heap_scan_timestamp_seconds", program="heaps") < time.time()


def test_a_rule_suppresses_what_its_blocks_reach(start, product, tmp_path):
    pid = start("lists_and_cycles").process.pid
    (tmp_path / "rules").write_text("leak:lose_lists\n")
    done = product("scan", str(pid), "--suppress=rules")
    assert done.returncode == 1
    assert "LOST: 30.5 KiB in 100 blocks" in done.stdout
    assert "lose_cycles" in done.stdout
    assert "lose_cycles" in product("report").stdout.partition("Where the lost")[2]


@pytest.mark.parametrize(
    ("allocator", "method"), [(None, "reachability"), ("libjemalloc.so.2", "unreferenced")]
)
def test_samples_give_estimates(start, scan, tmp_path, allocator, method):
    pid = start("many_lost", allocator=allocator, sample_bytes=16384).process.pid
    process = scan(pid, status=1)
    assert process["scan"]["method"] == method
    # jemalloc's own records point to the first block of each slab, which hides a quarter of these.
    least = 13e6 if allocator else 17e6
    assert least < lost_under(process, "lose_many")[1] < 23e6
    assert lost_under(process, "lose_many")[1] <= process["scan"]["lost_bytes"]
    assert lost_under(process, "make_list") == (0, 0, 0)
    if not allocator:
        assert process["scan"]["lost_bytes"] == 20_000_000
        (tmp_path / "rules").write_text("leak:lose_many\n")
        assert scan(pid, "--suppress=rules", status=0)["scan"]["suppressed_blocks"] == 20000


def test_the_daemon_refuses_a_malformed_scan(start, daemon):
    pid = str(start("lists_and_cycles").process.pid)
    sockets = [Namespace.from_environment().daemon()["control"]]
    dateless = scans.Findings(Scan(float("nan"), "reachability", 0.0, 1, 1, 0), ())
    for body in (b"nonsense", msgpack.encode(dateless)):
        assert control.ask(sockets, control.KEEP_SCAN, pid, body).outcome == control.REFUSED
    assert daemon.processes()[0]["scan"] is None


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("public")
def test_another_user_may_neither_read_blocks_nor_hand_in_a_scan(start, daemon):
    pid = str(start("lists_and_cycles").process.pid)
    sockets = [Namespace.from_environment().daemon()["control"]]
    body = msgpack.encode(scans.Findings(Scan(time.time(), "reachability", 0.0, 1, 1, 0), ()))
    if not (stranger := os.fork()):
        try:
            os.setuid(FIRST)
            replies = [control.ask(sockets, action, pid, body) for action in control.ACTIONS]
            os._exit({reply.message for reply in replies} != {"only its owner and root may"})
        finally:
            os._exit(2)
    assert os.waitpid(stranger, 0)[1] == 0
    assert daemon.processes()[0]["scan"] is None
    assert control.ask(sockets, control.KEEP_SCAN, pid, body).outcome == control.DONE

"""The parts of resident memory, against /proc, each allocator's statistics and known amounts."""

import json
import re
from pathlib import Path

import pytest

from collector.parts import Parts
from support import postgresql
from support.outside import eventually
from support.product import children, one, status_bytes

MIB = 1 << 20


def proportional_bytes(pid):
    return 1024 * int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])


def scanned(product, pid, statuses=(0, 1)):
    done = product("scan", str(pid), "--format=json", "--max-pause=30s")
    assert done.returncode in statuses, done.stderr
    return one(json.loads(done.stdout)["processes"])


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc", "tcmalloc", "mimalloc"])
def test_the_parts_add_up_and_agree_with_the_allocator(
    holding, start_under, daemon, product, allocator
):
    modes = ("exact", "sampled", "bare")
    targets = [start_under(allocator, mode, holding, "everything") for mode in modes]
    for mode, target in zip(modes, targets, strict=True):
        used, anonymous = map(int, target.reached().split())
        pid = target.process.pid
        if mode == "bare":
            process = scanned(product, pid, (0, 1) if allocator == "glibc" else (4,))
        else:
            process = one(daemon.processes(top=1), pid=pid)
        memory, parts = process["memory"], process["memory"]["parts"]
        assert sum(parts.values()) == process["resident_bytes"]
        assert process["resident_bytes"] == pytest.approx(status_bytes(pid, "VmRSS"), rel=0.02)
        assert memory["proportional_bytes"] == pytest.approx(proportional_bytes(pid), rel=0.05)
        assert (memory["allocator"], memory["unsplit_heap_bytes"]) == (allocator, 0)
        assert parts["shared"] == 7 * MIB
        assert parts["stacks"] == pytest.approx(3 * MIB, abs=MIB / 4)
        assert parts["files"] == pytest.approx(status_bytes(pid, "RssFile"), abs=1.5 * MIB)
        # Sampling is off by more than four standard errors once in 16,000 runs.
        error = 4 * memory["heap_error_bytes"]
        assert bool(error) == (mode == "sampled")
        assert parts["heap_used"] == pytest.approx(used, rel=0.02, abs=error), mode
        assert parts["heap_free"] > MIB or error
        if mode == "bare" and allocator != "glibc":
            # Without an agent, only the allocator's own totals tell its memory from the mappings.
            assert parts["mappings"] == pytest.approx(12 * MIB, abs=0.1 * used)
            continue
        assert parts["mappings"] == pytest.approx(12 * MIB, abs=MIB / 4 * (mode == "bare"))
        rest = parts["heap_used"] + parts["heap_free"] + parts["other"]
        assert rest == pytest.approx(anonymous, abs=MIB + parts["agent"]), mode
        assert parts["other"] < 3 * MIB + error
        assert (parts["agent"] > 0) == (mode != "bare")


def test_the_history_and_the_metrics_have_the_parts(holding, start_under, daemon):
    start_under("glibc", "sampled", holding, "everything").reached()

    def with_two_readings():
        process = one(daemon.processes(top=1))
        return sum(bool(p["parts"]) for p in process["history"]) >= 2 and process

    for point in eventually(with_two_readings)["history"]:
        assert not point["parts"] or sum(point["parts"].values()) == point["resident_bytes"]
    metrics = daemon.metrics()
    parts = {dict(k[1])["part"]: size for k, size in metrics.items() if k[0] == "itt_memory_bytes"}
    assert (len(parts), parts["mappings"], parts["shared"]) == (8, 12 * MIB, 7 * MIB)
    assert sum(parts.values()) == metrics["itt_resident_bytes", frozenset({("program", "holding")})]


def test_a_programs_total_counts_shared_pages_once(holding, start_under, daemon, product):
    target = start_under("glibc", "exact", holding, "workers")
    target.reached()
    assert daemon.metric("itt_memory_bytes", program="holding", part="shared") == 40 * MIB
    target.proceed()
    target.reached()
    processes = daemon.processes(top=1)
    assert sum(process["resident_bytes"] for process in processes) > 5 * 92 * MIB
    assert daemon.metric("itt_memory_bytes", program="holding", part="shared") == 40 * MIB
    assert daemon.metric("itt_resident_bytes", program="holding") == pytest.approx(
        130 * MIB, abs=6 * MIB
    )
    assert daemon.metric("itt_untracked_bytes", program="holding") == pytest.approx(
        66 * MIB, abs=6 * MIB
    )
    summary = daemon.get("/api/v1/report?format=text")
    assert re.search(r"5 running processes, 1[23]\d\.\d MiB resident", summary)
    assert "may be free" not in summary  # the parent has seen the blocks that its workers have not

    # A worker's inherited blocks are unknown to the daemon, which must not call them free.
    worker = children(target.process.pid)[0]
    memory = one(processes, pid=worker)["memory"]
    assert memory["parts"]["heap_free"] < MIB
    assert memory["parts"]["mappings"] == pytest.approx(20 * MIB, rel=0.01)
    assert memory["unsplit_heap_bytes"] == pytest.approx(32 * MIB, abs=MIB)
    memory = scanned(product, worker)["memory"]
    assert memory["unsplit_heap_bytes"] == 0
    assert memory["parts"]["heap_used"] == pytest.approx(40 * MIB, rel=0.01)


def test_a_fall_since_the_last_reading_comes_from_the_heap_before_the_files():
    read = Parts(files=800, stacks=100, heap_used=3000, heap_free=1000, other=100)
    assert read.fitted_to(5200) == read._replace(other=300)
    assert read.fitted_to(2900) == Parts(files=800, stacks=100, heap_used=1500, heap_free=500)
    assert read.fitted_to(450) == Parts(files=400, stacks=50)


@pytest.mark.slow
def test_postgresql_is_as_large_as_the_kernel_says(spawn, daemon, public, namespace):
    variables = {"LD_PRELOAD": f"{public}/agent.so", "ITT_COLLECTOR_PROGRAM": "postgres"}
    with postgresql.under_load(spawn, variables) as server:

        def agrees():
            pids = [server.pid, *children(server.pid)]
            running = [p for p in daemon.processes(top=1) if p["running"]]
            if len(running) < len(pids):
                return False
            total = daemon.metric("itt_resident_bytes", program=running[0]["program"])
            least, summed = (
                sum(map(proportional_bytes, pids)),
                sum(status_bytes(p, "VmRSS") for p in pids),
            )
            # The proportional sizes leave out what other programs hold of its libraries.
            libraries = max(status_bytes(pid, "RssFile") for pid in pids)
            return 0.95 * least < total < 1.05 * least + libraries < summed

        eventually(agrees)

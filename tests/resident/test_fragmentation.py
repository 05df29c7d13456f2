"""Free heap is charged to the blocks that pin it, and each remedy that is offered works."""

import pytest

from support.outside import eventually
from support.product import functions, one, status_bytes

MIB = 1 << 20
# Blocks of 20,000 bytes of which one in 64 is kept, and blocks so small that every page keeps one.
EMPTY_PAGES, NO_EMPTY_PAGES = ("20000", "63"), ("200", "9")


def pinned_by_sessions(daemon, least_share=0.5):
    """Waits until `keep_session`'s blocks are old enough to be blamed most. Returns the memory."""

    def blamed():
        process = one(daemon.processes())
        site = max(process["sites"], key=lambda site: site.get("pinned_bytes", 0))
        least = least_share * process["memory"]["parts"]["heap_free"]
        is_blamed = functions(site)[0] == "keep_session" and site.get("pinned_bytes", 0) > least
        return is_blamed and process["memory"]

    return eventually(blamed)


def given_back(target):
    before = status_bytes(target.process.pid, "RssAnon")
    target.proceed()
    assert target.reached() == "remedied"
    return before - status_bytes(target.process.pid, "RssAnon")


@pytest.mark.parametrize(
    ("allocator", "remedy"),
    [("glibc", "malloc_trim(0)"), ("tcmalloc", "ReleaseFreeMemory")],
)
def test_the_call_that_is_advised_gives_the_empty_pages_back(
    holding, start_under, daemon, allocator, remedy
):
    target = start_under(allocator, "exact", holding, "fragments", *EMPTY_PAGES)
    target.reached()
    # Only glibc cannot give back, by itself, the empty pages below a block.
    memory = pinned_by_sessions(daemon, 0.5 if allocator == "glibc" else 0)
    assert remedy in memory["remedy"]
    assert given_back(target) > memory["parts"]["heap_free"] / 2


@pytest.mark.parametrize(
    ("allocator", "variable", "usual", "advised"),
    [
        # The decay is shortened from its 10 seconds, so that the test need not wait.
        ("jemalloc", "MALLOC_CONF", "dirty_decay_ms:2000,", "background_thread:true"),
        ("mimalloc", "MIMALLOC_DECOMMIT_DELAY", "", "0"),
    ],
)
def test_the_setting_that_is_advised_gives_back_what_an_idle_program_keeps(
    holding, start_under, daemon, allocator, variable, usual, advised
):
    idle, helped = (
        start_under(allocator, "exact", holding, "fragments", *EMPTY_PAGES, variables=variables)
        for variables in ({variable: usual[:-1]} if usual else {}, {variable: usual + advised})
    )
    idle.reached(), helped.reached()
    memory = one(daemon.processes(), pid=idle.process.pid)["memory"]
    assert f"{variable}={advised}" in memory["remedy"]
    half = status_bytes(idle.process.pid, "RssAnon") / 2
    eventually(lambda: status_bytes(helped.process.pid, "RssAnon") < half)
    assert status_bytes(idle.process.pid, "RssAnon") > half


@pytest.mark.parametrize("mode", ["exact", "sampled"])
def test_where_every_page_keeps_a_block_no_call_is_promised_to_help(
    holding, start_under, daemon, mode
):
    target = start_under("glibc", mode, holding, "fragments", *NO_EMPTY_PAGES)
    target.reached()
    memory = pinned_by_sessions(daemon)
    assert memory["parts"]["heap_free"] == pytest.approx(
        90 * MIB, rel=0.02, abs=4 * memory["heap_error_bytes"]
    )
    assert "No setting" in memory["remedy"]
    assert "most of" not in memory["remedy"]
    assert given_back(target) < MIB
    text = daemon.get("/api/v1/report?format=text")
    assert "Fragmentation: the allocator holds" in text
    assert "is pinned by" in text


def test_fewer_arenas_are_advised_where_they_help(holding, start_under, daemon):
    usual, advised = (
        start_under("glibc", "exact", holding, "arenas", variables=variables)
        for variables in ({}, {"MALLOC_ARENA_MAX": "2"})
    )
    usual.reached(), advised.reached()
    before, after = (one(daemon.processes(), pid=t.process.pid)["memory"] for t in (usual, advised))
    assert "MALLOC_ARENA_MAX=2" in before["remedy"]
    assert before["parts"]["heap_free"] == pytest.approx(7 * 8_032_000, rel=0.05)
    assert after["parts"]["heap_free"] < before["parts"]["heap_free"] / 3

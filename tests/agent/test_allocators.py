"""The functions that jemalloc, tcmalloc and mimalloc offer beside the standard ones."""

import pytest

from support.outside import require_library
from support.product import one, pick, sites_in

LIBRARIES = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}
# How many blocks each scenario allocates, and how many of them it keeps.
EXPECTED = {"jemalloc": (3006, 4), "tcmalloc": (3006, 5), "mimalloc": (3014, 8)}
# When the loader binds the program's calls: at each one's first use, or all at the start.
LAZY, AT_START = "-Wl,-z,lazy", "-Wl,-z,now"


@pytest.fixture
def play(build, product):
    """Runs a scenario of allocator_calls.c with an allocator preloaded, or with glibc's if None."""

    def run(allocator, scenario, *, binding=LAZY, sample_bytes=0):
        variables = {"LD_PRELOAD": require_library(LIBRARIES[allocator])} if allocator else {}
        program = build("heap/allocator_calls.c", binding)
        flags = [f"--sample-bytes={sample_bytes}"]
        return product.run(program, scenario, flags=flags, variables=variables)

    return run


def live_sizes(sites):
    return sorted(site["live_bytes"] for site in sites if site["live_bytes"])


@pytest.mark.parametrize("allocator", LIBRARIES)
@pytest.mark.parametrize(("binding", "sample_bytes"), [(LAZY, 0), (AT_START, 1)])
def test_each_call_is_recorded_once(play, allocator, binding, sample_bytes):
    process = play(allocator, allocator, binding=binding, sample_bytes=sample_bytes).process
    sites, (allocations, kept) = sites_in(process, allocator), EXPECTED[allocator]
    assert live_sizes(sites) == list(range(101, 101 + kept))
    assert sum(site["allocations"] for site in sites) == allocations
    assert process["complete"]
    assert not any(process["anomalies"].values())


@pytest.mark.parametrize("allocator", LIBRARIES)
def test_the_fast_path_counts_each_call_once(play, allocator):
    exact, sampled = (
        one(play(allocator, allocator, sample_bytes=size).process["heaps"], domain="malloc")
        for size in (0, "1G")
    )
    assert pick(sampled, "allocations", "frees") == pick(exact, "allocations", "frees")


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_destroying_a_heap_frees_its_blocks_and_no_others(play, sample_bytes):
    process = play("mimalloc", "destroy_heap", sample_bytes=sample_bytes).process
    assert live_sizes(sites_in(process, "destroy_heap")) == [101]
    assert process["complete"]
    assert not any(process["anomalies"].values())


def test_resetting_an_arena_makes_the_figures_incomplete(play):
    assert play("jemalloc", "reset_arena").process["incomplete_reasons"] == ["shim_bypassed"]


@pytest.mark.parametrize(
    ("allocator", "found"), [(None, []), ("jemalloc", ["sdallocx"]), ("mimalloc", ["mi_malloc"])]
)
def test_a_program_finds_only_the_allocator_that_it_has(play, allocator, found):
    """Programs look up these names to detect their allocator, so the agent must not export them."""
    assert play(allocator, "probe").stdout.split() == found


def test_a_function_from_the_allocators_own_handle_is_hooked(play):
    assert live_sizes(sites_in(play("jemalloc", "by_handle").process, "by_handle")) == [101]

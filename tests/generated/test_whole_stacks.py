"""A stack reaches the start of its thread or fiber, or else it says that it is truncated."""

import pytest

from support.builder import PLUGIN
from support.product import functions, one
from support.whole_stacks import CHECKS, outcomes, own_functions, sites_of

ON_X86 = pytest.mark.usefixtures("on_x86")
MODES = pytest.mark.parametrize("flags", [[], ["--sample-bytes=1"]], ids=["exact", "sampled"])


@pytest.fixture
def stacks(build):
    return build("generated/whole_stacks.c")


@MODES
def test_signal_handlers_on_any_stack_lead_to_the_interrupted_code(stacks, product, flags):
    CHECKS["signals"](product.run(stacks, "signals", flags=flags).process)


def test_a_signal_at_any_instruction_leaves_the_stack_whole(stacks, product, scaled):
    process = product.run(stacks, "ticking", str(scaled(2000, 100_000))).process
    sites = sites_of(process, 1100)
    assert len(sites) > 20
    assert {(*own_functions(site)[-2:], site["truncated"]) for site in sites} == {
        ("ticking", "main", False)
    }


def test_threads_clones_and_fibers_are_not_truncated(stacks, product):
    CHECKS["starts"](product.run(stacks, "starts").process)
    cloned = product.run(stacks, "cloning").process
    assert outcomes(cloned, 1204) == {("allocate", "fiber_main", "cloned_main", False)}


def test_what_the_loader_runs_is_not_truncated(build, product):
    library = build("generated/constructor.c", *PLUGIN, "-Wl,-z,lazy", name="constructor.so")
    program = build("generated/whole_stacks.c", "-Wl,--no-as-needed", library)
    sites = product.run(program, "assembly").process["sites"]
    for size, expected in ((1701, ["construct"]), (1702, ["choose", "construct"])):
        site = one(sites, allocated_bytes=size)
        own = [f["function"] for f in site["frames"] if f["module"] == "constructor.so"]
        assert (own, site["truncated"]) == (expected, False)


@ON_X86
def test_the_starts_of_other_libraries_fibers_are_recognised(stacks, product):
    process = product.run(stacks, "own_fibers").process
    stubs = [(), *((f"start_with_{way}",) for way in ("label", "trap", "convention", "table"))]
    for size, stub in enumerate(stubs, 1501):
        assert outcomes(process, size) == {("allocate", "leaving_fiber", *stub, False)}


def test_code_without_tables_is_crossed_by_its_frame_pointer(build, stacks, product):
    CHECKS["assembly"](product.run(stacks, "assembly").process)
    flags = ("-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer")
    process = product.run(build("generated/whole_stacks.c", *flags), "starts").process
    assert outcomes(process, 1201) == {("allocate", "fiber_main", "plain_thread", False)}
    assert outcomes(process, 1205) == {("allocate", "fiber_main", "at_exit", False)}


@ON_X86
def test_a_wrong_frame_pointer_truncates_the_stack_and_invents_no_frame(stacks, product):
    process = product.run(stacks, "wild").process
    for size, last in ((1401, "frameless_assembly"), (1402, "wild_assembly")):
        (site,) = sites_of(process, size)
        assert (functions(site), site["truncated"]) == (["allocate", last], True)
    assert site["memprof"]["MaxSize"] == 1403


@ON_X86
def test_a_wrong_frame_pointer_into_a_library_that_is_being_unloaded_is_harmless(
    stacks, build, product
):
    plugin = build("stacks/plugin.c", *PLUGIN)
    assert sites_of(product.run(stacks, "wild_into_plugin", plugin).process, 1)


@ON_X86
def test_a_crashs_handler_may_allocate(stacks, product):
    process = product.run(stacks, "crashes").process
    (overflowed,), (lost,) = sites_of(process, 1601), sites_of(process, 1602)
    assert own_functions(overflowed)[:4] == ["allocate", "on_fault", "overflow", "overflow"]
    assert (own_functions(lost), lost["truncated"]) == (["allocate", "on_fault"], True)


def test_a_stack_that_just_fits_is_whole(stacks, product):
    sites = [s for s in product.run(stacks, "near_the_limit").process["sites"] if s["frames"]]
    assert {site["truncated"] for site in sites if len(site["frames"]) == 128} == {False, True}
    for site in sites:
        assert site["truncated"] == (functions(site)[-1] != "_start")


@ON_X86
@pytest.mark.parametrize("scenario", ["signals", "starts"])
def test_on_glibc_2_28(build, old_glibc, product, scenario):
    CHECKS[scenario](product.run(build("generated/whole_stacks.c", *old_glibc), scenario).process)

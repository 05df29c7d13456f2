"""The right stacks for the scenarios of programs/generated/whole_stacks.c."""


def sites_of(process, size):
    return [site for site in process["sites"] if site["memprof"]["MinSize"] == size]


def own_functions(site):
    """The functions in the test's program, without those of libc and of the program's entry."""
    own = (frame for frame in site["frames"] if frame["module"] == "whole_stacks")
    return [frame["function"] for frame in own if frame["function"] != "_start"]


def outcomes(process, size):
    return {(*own_functions(site), site["truncated"]) for site in sites_of(process, size)}


def assert_signals_are_crossed(process):
    handler = ("allocate", "on_signal", "signal_self")
    assert outcomes(process, 1001) == {(*handler, "signals", "main", False)}
    assert sum(site["allocations"] for site in sites_of(process, 1001)) == 900
    assert outcomes(process, 1004) == {(*handler, "on_outer_signal", "signals", "main", False)}
    assert outcomes(process, 1005) == {
        ("allocate", "on_fault", "faulting_leaf", "fault", "signals", "main", False)
    }
    assert outcomes(process, 1006) == {(*handler, False)}
    assert outcomes(process, 1007) == {(*handler, "thread_main", False)}


def assert_starts_are_recognised(process):
    inner = ("allocate", "fiber_main")
    assert outcomes(process, 1201) == {(*inner, "plain_thread", False)}
    assert outcomes(process, 1202) == {(*inner, False)}
    assert outcomes(process, 1205) == {(*inner, "at_exit", False)}


def assert_assembly_is_crossed(process):
    assert outcomes(process, 1301) == {("allocate", "framed_assembly", "assembly", "main", False)}


# The scenarios that every platform has.
CHECKS = {
    "signals": assert_signals_are_crossed,
    "starts": assert_starts_are_recognised,
    "assembly": assert_assembly_is_crossed,
}

"""The limits on series."""

from collector.metrics import programs as programs_module
from collector.metrics.programs import Programs
from collector.storage import capture
from support import TESTS

(PROCESS,) = capture.load(str(TESTS / "fixtures" / "version-1.capture")).processes


def frees_by_program(programs):
    totals = programs.series([], {})["itt_heap_frees_total"]
    return {program: total // 200_001 for (program, _), total in totals.items()}


def retire(programs, *names):
    for name in names:
        programs.retire(PROCESS._replace(id=name, program=name))


def test_programs_past_the_limit_share_other_until_one_is_long_gone(monkeypatch):
    monkeypatch.setattr(programs_module, "MOST_PROGRAMS", 2)
    programs = Programs()
    retire(programs, "a", "b", "c", "d", "a")
    assert frees_by_program(programs) == {"a": 2, "b": 1, "other": 2}
    monkeypatch.setattr(programs_module, "FORGOTTEN_AFTER_SECONDS", -1)
    retire(programs, "e")
    assert frees_by_program(programs) == {"b": 1, "other": 2, "e": 1}


def test_a_sum_of_lifetimes_does_not_fall_by_rounding_when_a_process_ends():
    running = [
        PROCESS._replace(id=str(seconds), heaps=(PROCESS.heaps[0]._replace(lifetime_sum=seconds),))
        for seconds in (0.1, 0.2, 0.3)
    ]
    programs, sums = Programs(), set()
    while running:
        found = programs.series(running, {})
        sums.add(found["itt_heap_lifetime_seconds"]["known_figures", "pool", "sum"])
        programs.retire(running.pop(0))
    assert sums == {0.6}


def test_a_counter_has_a_sum_a_least_and_a_greatest_value_across_processes():
    counter = next(counter for counter in PROCESS.counters if counter.name == "load")
    running = [
        PROCESS._replace(id=str(value), counters=(counter._replace(value=value),))
        for value in (-1, 2, 5)
    ]
    found = Programs().series(running, {})
    labels = ("known_figures", "cpu", "load")
    assert [found[f"itt_value{suffix}"][labels] for suffix in ("", "_min", "_max")] == [6, -1, 5]
    assert found["itt_heap_peak_bytes"]["known_figures", "pool"] == 100_000
    assert "itt_resident_bytes" not in found  # unknown, so not zero

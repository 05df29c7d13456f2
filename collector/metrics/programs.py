"""Keeps each program's metrics across the lives of its processes.

A Prometheus counter must never fall. So when a process ends, its totals are added to its program's,
and those are saved for the next daemon. The number of programs is limited, and any past the limit
share the name `other`.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from collector.metrics.catalogue import Labels, is_total
from collector.metrics.holdings import Holdings
from collector.metrics.series import (
    Admitted,
    Program,
    Sample,
    Series,
    as_label,
    gauges_of,
    holdings_gauges,
    in_published_units,
    new_series,
    totals_of,
)
from collector.model import OTHER, Process

MOST_PROGRAMS = 256
# Past MOST_PROGRAMS, a program that has had no process for this long gives up its place.
FORGOTTEN_AFTER_SECONDS = 3600


class SavedTotal(NamedTuple):
    metric: str
    labels: Labels
    # The ended processes' part, and the whole as last scraped. Both are decimal text, since
    # msgpack's integers end at 2^64.
    of_ended: str
    published: str


class SavedProgram(NamedTuple):
    name: str
    totals: tuple[SavedTotal, ...]
    domains: tuple[Labels, ...]
    counters: tuple[Labels, ...]
    was_complete: bool
    sample_bytes: int
    spans: tuple[Labels, ...] = ()


class SavedPrograms(NamedTuple):
    programs: tuple[SavedProgram, ...]
    names_by_process: dict[str, str]

    def check(self) -> None:
        for program in self.programs:
            for metric, labels, *values in program.totals:
                if not is_total(metric, labels) or not all(0 <= int(v) < 2**192 for v in values):
                    raise ValueError("a total is malformed")
            for length, admitted in enumerate(
                (program.domains, program.counters, program.spans), 1
            ):
                if any(len(labels) != length for labels in admitted):
                    raise ValueError("a label is malformed")


def _samples(series: Series) -> Iterator[Sample]:
    for metric, values in series.items():
        yield from ((metric, labels, value) for labels, value in values.items())


def _saved(name: str, program: Program) -> SavedProgram:
    both = program.ended_totals, program.published_totals
    keys = dict.fromkeys(sample[:2] for totals in both for sample in _samples(totals))
    totals = tuple(
        SavedTotal(metric, labels, *(str(part.get(metric, {}).get(labels, 0)) for part in both))
        for metric, labels in keys
    )
    return SavedProgram(
        name,
        totals,
        tuple(program.domains),
        tuple(program.counters),
        *program.latest_ended,
        tuple(program.spans),
    )


class Programs:
    def __init__(self) -> None:
        self._programs: dict[str, Program] = {}
        self._names_by_process: dict[str, str] = {}
        self.has_unsaved_totals = False

    def _make_room(self) -> bool:
        if len(self._programs) < MOST_PROGRAMS:
            return True
        in_use = set(self._names_by_process.values())
        cutoff = time.monotonic() - FORGOTTEN_AFTER_SECONDS
        for name, program in self._programs.items():
            if name not in in_use and program.seen_at < cutoff:
                del self._programs[name]
                return True
        return False

    def _name_of(self, process: Process) -> str:
        """The process's `program` label. It never changes, or a total would move between series."""
        if process.id not in self._names_by_process:
            name = as_label(process.program)
            admitted = name in self._programs or self._make_room()
            self._names_by_process[process.id] = name if admitted else OTHER
        name = self._names_by_process[process.id]
        self._programs.setdefault(name, Program()).seen_at = time.monotonic()
        return name

    def retire(self, process: Process) -> None:
        """Adds an ended process's totals to its program's."""
        name = self._name_of(process)
        program = self._programs[name]
        del self._names_by_process[process.id]
        for metric, labels, value in totals_of(program, process, name):
            program.ended_totals[metric][labels] += value
        program.latest_ended = process.complete, process.sample_bytes
        self.has_unsaved_totals = True

    def _by_program(self, running: Iterable[Process]) -> dict[str, list[Process]]:
        by_program: dict[str, list[Process]] = defaultdict(list)
        for process in running:
            by_program[self._name_of(process)].append(process)
        return by_program

    def _current_totals(self, name: str, running: list[Process]) -> Series:
        program, totals = self._programs[name], new_series()
        samples = (sample for process in running for sample in totals_of(program, process, name))
        for metric, labels, value in itertools.chain(_samples(program.ended_totals), samples):
            totals[metric][labels] += value
        return totals

    def series(self, running: Iterable[Process], holdings: Mapping[str, Holdings]) -> Series:
        """Every program's series for one scrape. `holdings` is keyed by process id."""
        series, by_program = new_series(), self._by_program(running)
        for name, program in self._programs.items():
            totals = self._current_totals(name, by_program[name])
            self.has_unsaved_totals |= totals != program.published_totals
            program.published_totals = totals
            gauges = gauges_of(program, by_program[name])
            held = holdings_gauges(
                program, [holdings[p.id] for p in by_program[name] if p.id in holdings]
            )
            for metric, labels, value in itertools.chain(_samples(totals), gauges, held):
                series[metric][name, *labels] += value
        return in_published_units(series)

    def saved(self) -> SavedPrograms:
        self.has_unsaved_totals = False
        programs = tuple(_saved(name, program) for name, program in self._programs.items())
        return SavedPrograms(programs, dict(self._names_by_process))

    def restore(self, saved: SavedPrograms) -> None:
        self._names_by_process = dict(saved.names_by_process)
        for entry in saved.programs:
            program = self._programs[entry.name] = Program(
                domains=Admitted(entry.domains),
                counters=Admitted(entry.counters),
                spans=Admitted(entry.spans),
                latest_ended=(entry.was_complete, entry.sample_bytes),
                seen_at=time.monotonic(),
            )
            for metric, labels, of_ended, published in entry.totals:
                program.ended_totals[metric][labels] = int(of_ended)
                program.published_totals[metric][labels] = int(published)

    def keep_from_falling(self, running: list[Process], is_waiting: Callable[[str], bool]) -> None:
        """After `restore`, raises each total to at least the value that was last scraped.

        A daemon that was killed took its running processes' counts with it. Prometheus would read
        the lower total as a counter that restarted from 0, and count all of it again.
        """
        # Skip programs with a segment that is not open yet, since its counts are still to come.
        unsettled = {name for id_, name in self._names_by_process.items() if is_waiting(id_)}
        ids = {process.id for process in running}
        self._names_by_process = {k: v for k, v in self._names_by_process.items() if k in ids}
        by_program = self._by_program(running)
        for name, program in self._programs.items():
            if name in unsettled:
                continue
            totals = self._current_totals(name, by_program[name])
            for metric, labels, published in _samples(program.published_totals):
                program.ended_totals[metric][labels] += max(0, published - totals[metric][labels])

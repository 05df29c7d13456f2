"""Fills in a check's outcome, from what the daemon saw."""

import argparse
from collections import Counter

from collector.analysis.suppressions import Suppression
from collector.base.text import counted
from collector.commands.check import coverage
from collector.commands.check.endings import endings
from collector.commands.check.judge import Judge
from collector.commands.check.subjects import subjects
from collector.commands.check.verdict import Outcome
from collector.commands.check.warmup import Watcher
from collector.model import Report


def assess(
    outcome: Outcome,
    report: Report,
    watcher: Watcher,
    rules: list[Suppression],
    options: argparse.Namespace,
) -> None:
    everyone, command = list(report.processes), options.command
    judged, ends = subjects(everyone, command, options.program), endings(everyone)
    lifetimes = {p.id: (p.ended_at or report.taken_at) - p.started_at for p in judged}
    outcome.judged = Counter(process.program for process in judged)
    outcome.allocations = Counter()
    judge = Judge(outcome, rules, defaults=not options.no_default_suppressions)
    for process in judged:
        outcome.allocations.update({h.domain: h.figures.allocations for h in process.heaps})
        judge.add(
            process,
            ends[process.id],
            lifetimes[process.id],
            watcher.measurements_by_process[process.id],
        )
    judge.finish()

    malloc = not options.no_malloc
    outcome.doubts += coverage.absences(everyone, judged, command, options.program, malloc=malloc)
    if not outcome.doubts and max(lifetimes.values()) <= options.warmup:
        outcome.doubts.append(
            f"the warm-up of {options.warmup:g} s outlasted every process that is checked; the "
            f"longest ran for {max(lifetimes.values()):.2f} s"
        )
    outcome.doubts += coverage.losses(judged)
    if unread := watcher.unread_processes + report.omitted_processes:
        outcome.doubts.append(
            f"{counted(unread, 'process', 'processes')} could not be followed; see --max-memory"
        )
    for limit in outcome.limits:
        if limit.kind == "leaked" and not limit.doubts:
            limit.doubts += coverage.unfinished(judged, ends)
    if options.max_growth is not None and not options.warmup:
        outcome.notes.append(
            "Without --warmup, growth is only what is unfreed at the end. A container that grows "
            "and is then freed needs a warm-up to be found."
        )
    outcome.notes += coverage.notes(everyone, judged, command)

"""Fills in a check's outcome from what was collected: the figures, the doubts and the notes."""

import argparse
from collections import Counter
from collections.abc import Iterator

from collector.analysis.suppressions import Suppression
from collector.base.text import counted
from collector.commands.check import coverage
from collector.commands.check.endings import endings
from collector.commands.check.judge import Judge, Subject
from collector.commands.check.subjects import Subjects
from collector.commands.check.verdict import Kind, Outcome
from collector.commands.check.warmup import Watcher
from collector.commands.run.follow import Collected
from collector.views.unobserved import unobserved_notes


def _doubts(
    collected: Collected, subjects: list[Subject], watcher: Watcher, options: argparse.Namespace
) -> Iterator[str]:
    """Every reason to think that the check has not seen all that it should."""
    everyone, judged = list(collected.report.processes), [each.process for each in subjects]
    yield from unobserved_notes(collected.report.unobserved_processes)
    absences = list(
        coverage.absences(
            everyone, judged, options.command, options.program, malloc=not options.no_malloc
        )
    )
    yield from absences
    if not absences and (longest := max(each.lifetime for each in subjects)) <= options.warmup:
        yield (
            f"the warm-up of {options.warmup:g} s outlasted every process that is checked; the "
            f"longest ran for {longest:.2f} s"
        )
    yield from coverage.losses(judged)
    if unread := watcher.unread_processes + collected.report.omitted_processes:
        yield f"{counted(unread, 'process', 'processes')} could not be followed; see --max-memory"


def assess(
    outcome: Outcome,
    collected: Collected,
    watcher: Watcher,
    chooser: Subjects,
    rules: list[Suppression],
    options: argparse.Namespace,
) -> None:
    everyone = list(collected.report.processes)
    judged, ends = chooser.among(everyone), endings(everyone)
    subjects = [
        Subject(
            process,
            ends[process.id],
            (process.ended_at or collected.report.taken_at) - process.started_at,
            watcher.measurements[process.id],
            collected.scans.get(process.id),
        )
        for process in judged
    ]
    outcome.judged = Counter(process.program for process in judged)
    outcome.allocations = Counter()
    judge = Judge(
        outcome,
        rules,
        has_shim=not options.no_malloc,
        writes_rules=bool(options.write_suppressions),
    )
    for subject in subjects:
        outcome.allocations.update({h.domain: h.figures.allocations for h in subject.process.heaps})
        judge.add(subject)
    judge.finish()

    outcome.doubts += _doubts(collected, subjects, watcher, options)
    for limit in outcome.limits:
        if limit.kind != Kind.GROWTH and not limit.doubts:
            limit.doubts += coverage.unfinished(judged, ends, collected.scans)
    if outcome.has_limit(Kind.GROWTH) and not options.warmup:
        outcome.notes.append(
            "Without --warmup, growth is only what is unfreed at the end. A container that grows "
            "and is then freed needs a warm-up to be found."
        )
    outcome.notes += coverage.notes(
        everyone, judged, options.command, options.max_growth is not None
    )

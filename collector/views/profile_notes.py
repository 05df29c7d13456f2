"""The warnings to print beside a pprof profile or folded stacks.

The tools that read those formats add up all that they get, and cannot mark a figure as doubtful.
"""

from collections.abc import Iterator

from collector.analysis.scopes import built_in_heaps
from collector.analysis.selection import hidden_note
from collector.model import Process, Report
from collector.views.caveats import caveats


def _may_count_twice(process: Process) -> bool:
    used = process.sites.used_domains()
    apart = {process.mapping_domain, *(heap.domain for heap in built_in_heaps(process))}
    return len(used) > 1 and not used <= apart


def profile_notes(report: Report) -> Iterator[str]:
    if hidden := hidden_note(report):
        yield f"{hidden}."
    processes = [process for process in report.processes if process.sites]
    if not processes:
        yield "No allocation was seen, so the profile is empty."
        return
    for caveat in caveats(processes):
        yield caveat.replace("figures marked ~", "the figures")
    if any(map(_may_count_twice, processes)):
        yield (
            "There are several domains, and one can lie inside another. Read each by itself, or "
            "pick one with --domain."
        )
    if len({process.running for process in processes}) > 1:
        yield "Ended processes are included, with what they left unfreed; see --process."

"""The text summary's sections on leak suspects and growth."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.analysis.grouping import largest
from collector.analysis.stacks import Stacks, outside_interpreter
from collector.analysis.trends import Suspect, Trends
from collector.base.text import counted, fit, size
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Process
from collector.sites import Site
from collector.views.text.lines import WIDTH, Lines, duration, narrow_stack_lines
from collector.views.text.suspects import sentences


class _Entry(NamedTuple):
    weight: float
    process: Process
    site: Site
    text: str
    notes: Sequence[str] = ()


def _holding(site: Site, process: Process) -> str:
    about, figures = "~" * process.is_estimated(site.domain), site.figures
    text = f"{about}{size(figures.live_bytes)} in {counted(figures.live_blocks, 'block')}"
    if site.mean_birth_ms is not None:
        text += f", mean age {duration(process.seconds - site.mean_birth_ms / 1000)}"
    task = "" if site.task is None else f", task {site.task}"
    return f"{text}, in {site.domain or '(unnamed)'}{task}"


def _ranking(title: str, entries: list[_Entry], names_pid: bool, most: tuple[int, int]) -> Lines:
    yield from ("", title)
    for rank, (_, process, site, text, notes) in enumerate(
        heapq.nlargest(most[0], entries, key=lambda entry: entry.weight), 1
    ):
        about, pid = "~" * process.is_estimated(site.domain), f" (pid {process.pid})" * names_pid
        yield f"{rank:>3}. {about}{text}{pid}"
        yield fit(f"     now {_holding(site, process)}", WIDTH)
        yield from narrow_stack_lines(Stacks(process).frames(site.stack), most[1])
        yield from (f"     {note}" for note in notes)


def _as_one(sites: Sequence[Site]) -> Site:
    """The first site, with the live blocks of all."""
    figures = sites[0].figures._replace(
        live_bytes=sum(site.figures.live_bytes for site in sites),
        live_blocks=sum(site.figures.live_blocks for site in sites),
    )
    return sites[0]._replace(figures=figures)


def _suspects(process: Process, trends: Trends) -> Iterator[_Entry]:
    """A script's sites that differ only inside the interpreter make one entry."""
    alike: dict[object, list[Suspect]] = defaultdict(list)
    stacks = Stacks(process)
    for suspect in trends.suspects():
        site = process.sites[suspect.row]
        alike[site.domain, site.task, outside_interpreter(stacks.frames(site.stack))].append(
            suspect
        )
    for group in alike.values():
        grown = sum(suspect.grown_bytes for suspect in group)
        seconds = max(suspect.seconds for suspect in group)
        rate = f"{size(sum(suspect.bytes_per_hour for suspect in group))} an hour"
        text = f"+{size(grown)} in {duration(seconds)}, or {rate}"
        site = _as_one([process.sites[suspect.row] for suspect in group])
        lost = [suspect.lost_bytes for suspect in group if suspect.lost_bytes is not None]
        whole = group[0]._replace(grown_bytes=grown, lost_bytes=sum(lost) if lost else None)
        yield _Entry(whole.score, process, site, text, sentences(whole))


def _grown(process: Process, trends: Trends, most: int) -> Iterator[_Entry]:
    window = duration(process.seconds - (trends.baseline_seconds or 0))
    growth = trends.growth().bytes
    rows = largest(growth, most)
    for site, grown in zip(process.sites.rows(rows), growth[rows].tolist(), strict=True):
        if grown > 0:
            yield _Entry(grown, process, site, f"+{size(grown)} in the last {window}")


def growth(processes: list[Process], since: Since, sites: int, frames: int) -> Lines:
    """The leak suspects, and the sites that grew most if the user gave a time with --since."""
    is_asked, are_several = since != AFTER_WARM_UP, len(processes) > 1
    trends = [(p, Trends(p, since)) for p in processes if p.history or is_asked]
    if suspects := [entry for pair in trends for entry in _suspects(*pair)]:
        yield from _ranking(
            "Leak suspects: sites that keep growing", suspects, are_several, (sites, frames)
        )
        if len(suspects) > sites:
            yield f"     and {counted(len(suspects) - sites, 'more suspect')}; see --top"
    if not is_asked:
        return
    if grown := [entry for pair in trends for entry in _grown(*pair, sites)]:
        yield from _ranking("Top sites by growth", grown, are_several, (sites, frames))
    elif any(found.baseline_seconds is None for _, found in trends):
        yield from ("", "Growth is unknown: there is no history, or none since the last gap.")
    else:
        yield from ("", "No site has grown in that time.")

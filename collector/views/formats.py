"""The formats in which a report can be written, for `report` and for the daemon's HTTP route.

Every command reads this table when it starts, so each format imports its code only when it is used.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from collector.base.times import AFTER_WARM_UP, Since

if TYPE_CHECKING:
    from collector.model import Report

GROUPINGS = ("stack", "function", "module")
MEASURES = ("live", "peak", "allocated", "allocations", "growth")
MEMPROF_VERSIONS = (1, 4)

# Gets each remark that the format itself has no place for.
Tell = Callable[[str], None]


class Choices(NamedTuple):
    """What a user can choose. The fields are also the names of the flags."""

    since: Since = AFTER_WARM_UP
    top: int | None = None
    frames: int | None = None
    by: str | None = None
    measure: str | None = None
    memprof_version: int | None = None


def _cut(report: "Report", choices: Choices) -> "Report":
    """Applies `--top` to each process."""
    from collector.analysis.omission import usual_order, with_largest_sites
    from collector.views import folded

    if not choices.top:
        return report
    processes = []
    for process in report.processes:
        chosen = (
            [folded.amounts(process, choices.measure, choices.since)] if choices.measure else []
        )
        processes.append(with_largest_sites(process, choices.top, chosen + usual_order(process)))
    return report._replace(processes=tuple(processes))


def _tell_what_is_missing(report: "Report", tell: Tell) -> None:
    from collector.analysis.selection import hidden_note
    from collector.views.caveats import omitted_sites

    for note in filter(None, (hidden_note(report), *omitted_sites(report.processes))):
        tell(note)


def _text(report: "Report", choices: Choices, _: Tell) -> Iterable[bytes]:
    from collector.views.text import summary

    usual = summary.USUAL_DETAIL
    sites, frames = choices.top or usual.sites, choices.frames or usual.frames
    detail = summary.Detail(sites, frames, choices.since, choices.by or usual.by)
    return [summary.render(report, detail).encode()]


def _json(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    from collector.views import json_report

    report = _cut(report, choices)
    _tell_what_is_missing(report._replace(hidden_processes=0), tell)
    return json_report.render(report, choices.since)


def _html(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    from collector.views import page

    report = _cut(report, choices)
    _tell_what_is_missing(report._replace(hidden_processes=0), tell)
    return page.with_report(report, choices.since)


def _capture(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    from collector.storage import capture

    _tell_what_is_missing(report := _cut(report, choices), tell)
    return capture.chunks(report)


def _for_a_profile(report: "Report", choices: Choices, tell: Tell) -> "Report":
    from collector.views.profile_notes import profile_notes

    for note in profile_notes(report := _cut(report, choices)):
        tell(note)
    return report


def _pprof(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    from collector.views import pprof

    return pprof.render(_for_a_profile(report, choices, tell))


def _folded(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    from collector.views import folded

    measure = choices.measure or "live"
    report = _for_a_profile(report, choices._replace(measure=measure), tell)
    return folded.render(report, measure, choices.since)


def _memprof(
    report: "Report", choices: Choices, tell: Tell, version: int | None
) -> Iterable[bytes]:
    """`version` is that of the raw file, or None for YAML."""
    from collector.views.memprof_export import Export

    _tell_what_is_missing(report := _cut(report, choices), tell)
    export = Export(report)
    chunks = [export.raw(version)] if version else export.yaml()
    for caveat in export.caveats(has_densities=version is not None and version > 1):
        tell(caveat)
    if version == 1 and not export.has_fixed_addresses():
        tell("LLVM 15 takes only a program that is linked with -no-pie")
    return chunks


def _memprof_yaml(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    return _memprof(report, choices, tell, None)


def _memprof_raw(report: "Report", choices: Choices, tell: Tell) -> Iterable[bytes]:
    return _memprof(report, choices, tell, choices.memprof_version or MEMPROF_VERSIONS[-1])


class Format(NamedTuple):
    render: Callable[["Report", Choices, Tell], Iterable[bytes]]
    content_type: str = "application/octet-stream"
    shows_growth: bool = False
    is_served: bool = True  # a MemProf profile is made in memory whole, so the daemon makes none

    @property
    def is_binary(self) -> bool:
        return self.content_type == "application/octet-stream"


_PLAIN = "text/plain; charset=utf-8"
FORMATS = {
    "text": Format(_text, _PLAIN, shows_growth=True),
    "json": Format(_json, "application/json", shows_growth=True),
    "html": Format(_html, "text/html; charset=utf-8", shows_growth=True),
    "capture": Format(_capture),
    "pprof": Format(_pprof),
    "folded": Format(_folded, _PLAIN),
    "memprof-yaml": Format(_memprof_yaml, _PLAIN, is_served=False),
    "memprof-raw": Format(_memprof_raw, is_served=False),
}

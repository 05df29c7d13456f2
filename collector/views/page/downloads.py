"""The files of the dashboard's Save menu, each made to hold the view that is on the screen."""

from collections.abc import Iterator, Mapping, Sequence

from collector.analysis.call_tree import CallTree
from collector.analysis.scopes import scopes_of
from collector.analysis.search import site_matches
from collector.analysis.selection import Selection
from collector.analysis.whole_program import totals
from collector.arrays import np
from collector.base.times import Since
from collector.model import Process, Report
from collector.storage import capture
from collector.views import folded, json_report, page

FORMAT_NAMES = ("capture", "html", "json", "pprof", "folded")
# The parameters of the page's URL that a saved page opens with.
_VIEW = (
    *("process", "program", "domain", "measure", "search", "task"),
    *("tab", "sort", "zoom", "resident", "frames"),
)


def _in_scope(process: Process, domains: Sequence[str]) -> Process:
    heaps = tuple(heap for heap in process.heaps if heap.domain in domains)
    rows = np.sort(np.concatenate([process.sites.in_domain(domain) for domain in domains]))
    return process._replace(heaps=heaps, sites=process.sites.take(rows))


def _narrowed(report: Report, view: Mapping[str, str]) -> Sequence[Process]:
    """The processes with only the view's domain, or with the built-in ones that it adds up."""
    name, processes = view.get("domain"), report.processes
    whole = totals(processes) if len(processes) > 1 else processes[0]
    scope = next((each for each in scopes_of(whole) if each.name == name), None)
    if not scope or len(scope.heaps) == 1:
        return Selection(domain=name).apply(report).processes
    # Of mappings, a sum has only what is resident. Their other figures are of address space.
    has_mappings = view.get("measure", "live") in ("live", "growth")
    domains = [heap.domain for heap in scope.heaps if has_mappings or not heap.has_mappings]
    return [_in_scope(process, domains) for process in processes]


def _with_shown_sites(process: Process, view: Mapping[str, str]) -> Process:
    sites, is_shown = process.sites, np.ones(len(process.sites), bool)
    if search := view.get("search", "").strip():
        is_shown &= site_matches(sites, CallTree(process), search)
    if "task" in view:
        is_shown &= np.array([task == view["task"] for task in sites.tasks])[sites.stored("task")]
    return (
        process if is_shown.all() else process._replace(sites=sites.take(np.flatnonzero(is_shown)))
    )


def render(name: str, report: Report, since: Since, view: Mapping[str, str]) -> Iterator[bytes]:
    """A capture and a page have all the figures, because other views can be chosen in them."""
    if name == "capture":
        yield from capture.chunks(report)
        return
    if name == "html":
        yield from page.with_report(report, since, {key: view[key] for key in _VIEW if key in view})
        return
    processes = _narrowed(report, view)
    report = report._replace(processes=tuple(_with_shown_sites(p, view) for p in processes))
    if name == "json":
        yield from json_report.render(report, since)
    else:
        # Imported on first use, so that an idle daemon does not hold the protobuf library.
        from collector.views import pprof

        write = pprof.render if name == "pprof" else folded.render
        yield from write(report, view.get("measure", "live"), since)

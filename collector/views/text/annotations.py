"""The text report's sections on spans, histograms, counters, threads and modules.

Each function gives the lines of one section for a group of processes, whose figures it adds up. A
section with nothing to show has no lines.
"""

from collections import Counter, defaultdict

from collector.analysis.ranking import Group
from collector.analysis.spans import occurrences, span_anomalies
from collector.base.text import counted, fit, pad
from collector.model import Span
from collector.views.text.lines import LISTED, WIDTH, Lines, duration, more, number, short_time

_SPAN_ANOMALIES = {
    "unfinished": ("span", "never ended"),
    "unmatched_end": ("end", "had no beginning"),
    "repeated_begin": ("beginning", "came while that frame or region was open"),
    "paused_inside": ("span", "had a pause or a resume inside"),
    "impossible_time": ("span", "had timestamps that give no duration"),
}
_BAR_WIDTH = 36


def _title(domain: str, name: str) -> str:
    return "/".join(filter(None, (domain, name))) or "(unnamed)"


def _span_row(kind: str, title: str, *cells: str) -> str:
    return f"{pad(kind, 6)} {pad(title, 32)} " + " ".join(map(str.rjust, cells, (13, 8, 8, 8)))


def _merged_span_row(kind: str, title: str, parts: list[Span]) -> str:
    count, timed = sum(map(occurrences, parts)), sum(span.ended for span in parts)
    seconds = sum(span.nanoseconds for span in parts) / 1e9
    if kind == "marker" or not timed:
        return _span_row(kind, title, number(count), "-", "-", "-")
    longest = max(span.longest_nanoseconds for span in parts) / 1e9
    return _span_row(
        kind, title, number(count), *map(short_time, (seconds, seconds / timed, longest))
    )


def spans(group: Group, most: int) -> Lines:
    """The `most` spans with the greatest total time, and how many calls did not pair up."""
    merged: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in (span for process in group.processes for span in process.spans if span.is_used):
        merged[span.kind, _title(span.domain, span.name)].append(span)
    ranked = sorted(merged, key=lambda key: -sum(span.nanoseconds for span in merged[key]))
    anomalies = sum(map(span_anomalies, group.processes), Counter[str]())
    if merged or anomalies:
        yield from ("", _span_row("Span", "Domain/name", "Count", "Total", "Mean", "Longest"))
    for key in ranked[:most]:
        yield _merged_span_row(*key, merged[key])
    yield from more(len(ranked), "spans", most)
    for kind, count in anomalies.items():
        noun, what = _SPAN_ANOMALIES[kind]
        yield f"  {counted(count, noun)} {what}"


def histograms(group: Group) -> Lines:
    merged: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(int))
    for histogram in (histogram for process in group.processes for histogram in process.histograms):
        for x, y, _ in histogram.bins:
            merged[_title(histogram.domain, histogram.name)][x] += y
    for title, bins in list(merged.items())[:LISTED]:
        yield from ("", f"Histogram {fit(title, 68)}")
        tallest = max(bins.values())
        for x, y in sorted(bins.items())[:LISTED]:
            bar = "#" * round(_BAR_WIDTH * y / tallest) if 0 < y <= tallest < 1e300 else ""
            yield f"  {_value(x):>20} {_value(y):>20} {bar}".rstrip()
        yield from more(len(bins), "bins")
    yield from more(len(merged), "histograms")


def _value(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) and abs(value) < 10**14 else f"{value:.6g}"


def counters(group: Group) -> Lines:
    values: dict[tuple[str, str], float] = defaultdict(int)
    contexts: dict[str, dict[str, str | int]] = defaultdict(dict)
    for counter in (counter for process in group.processes for counter in process.counters):
        name = _title(counter.domain, counter.name)
        values[name, counter.type] += counter.value
        contexts[name] |= dict(counter.context)
    if values:
        yield from ("", "Counters")
    for (name, type_name), value in sorted(values.items())[:LISTED]:
        yield f"  {pad(name, 42)} {pad(type_name, 6)} {value:>28,}"
        for key, text in contexts[name].items():
            yield fit(f"      {key}: {text}", WIDTH)
    yield from more(len(values), "counters")


def threads(group: Group) -> Lines:
    names = Counter(
        (thread.name or "(unnamed)", thread.ignored)
        for process in group.processes
        for thread in process.threads
    )
    if names:
        yield from ("", "Named and ignored threads")
    for (name, ignored), count in names.most_common(LISTED):
        yield f"  {pad(name, 52)} {counted(count, 'thread'):>16} {'ignored' * ignored}".rstrip()
    yield from more(len(names), "names")


def modules(group: Group) -> Lines:
    """Lists the modules that ITT reported or that were unloaded, and counts the rest."""
    everything = [module for process in group.processes for module in process.modules]
    # Processes may disagree about a module. The last one wins, so the sort favours one that has a
    # time of loading, and then one that is still loaded.
    listed = {
        (module.source, module.path): module
        for module in sorted(everything, key=lambda m: (m.loaded_seconds is not None, m.loaded))
        if module.source == "itt" or not module.loaded
    }
    if listed:
        others = len({module.path for module in everything} - {path for _, path in listed})
        title = pad(f"Modules ({others} more from the loader)", 54)
        yield from ("", f"{title} {'Loaded at':>12} {'Unloaded at':>12}")
    for module in list(listed.values())[:LISTED]:
        loaded = "-" if module.loaded_seconds is None else duration(module.loaded_seconds)
        unloaded = "yes" if module.unloaded_seconds is None else duration(module.unloaded_seconds)
        path = module.path or "(unnamed)"
        yield f"  {pad(path, 52)} {loaded:>12} {'-' if module.loaded else unloaded:>12}"
    yield from more(len(listed), "modules")

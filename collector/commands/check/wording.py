"""A check's outcome for a CI log. The verdict comes last, where a reader looks first."""

from collections.abc import Iterator

from collector.base.text import counted, fit, printable, size
from collector.commands.check.measures import Amount
from collector.commands.check.verdict import Limit, Outcome, Verdict
from collector.views.frames import wide_stack_lines

_VERBS = {"leaked": "leaked", "growth": "of growth"}
_LONGEST_NAME = 80
_MOST_DOUBTS = 10

Lines = Iterator[str]


def _exact(number: int) -> str:
    """Or a breach by one byte would read as 1.0 KiB over a limit of 1.0 KiB."""
    return size(number) + f" ({number:,} bytes)" * (number >= 1024)


def _amount(amount: Amount) -> str:
    blocks = "" if amount.blocks is None else f" in {counted(amount.blocks, 'block')}"
    return size(amount.bytes) + blocks


def _name(name: str) -> str:
    return fit(name, _LONGEST_NAME) or "(unnamed)"


def standing(limit: Limit) -> str:
    totals = [
        f"{_exact(total.bytes)} {_VERBS[limit.kind]} in {_name(domain)}"
        for domain, total in limit.by_domain().items()
        if total.bytes > limit.most_bytes or not limit.is_broken
    ]
    nothing = "no block leaked" if limit.kind == "leaked" else "the heap did not grow"
    return f"{', '.join(totals) or nothing}; --max-{limit.kind} is {size(limit.most_bytes)}"


def culprit_lines(limit: Limit, most_sites: int, most_frames: int) -> Lines:
    ranked = limit.ranked()
    for rank, (culprit, amount) in enumerate(ranked[:most_sites], 1):
        yield f"{rank:>3}. {_amount(amount)}: {_name(culprit.program)}, {_name(culprit.domain)}"
        yield from wide_stack_lines(culprit.frames, most_frames)
    if ranked[most_sites:]:
        yield f"  and {counted(len(ranked) - most_sites, 'more site')}; see --top and --json"


def _suppressions(outcome: Outcome) -> Lines:
    if outcome.suppressed:
        yield from ("", "Suppressions")
    for (rule, origin), amounts in outcome.suppressed.items():
        effect = ", ".join(f"{_amount(each)} in {_name(d)}" for d, each in amounts.items())
        yield printable(f"  {rule} ({origin}): {effect or 'matched nothing'}")


def reasons(outcome: Outcome) -> list[str]:
    """Why the verdict is what it is."""
    if cause := outcome.error or outcome.command_failure:
        return [cause]
    if outcome.verdict == Verdict.INCONCLUSIVE:
        return outcome.all_doubts()
    broken = [limit for limit in outcome.limits if limit.is_broken]
    return list(map(standing, broken or outcome.limits))


def _lines(outcome: Outcome, most_sites: int, most_frames: int) -> Lines:
    if allocations := {domain: count for domain, count in outcome.allocations.items() if count}:
        processes = counted(sum(outcome.judged.values()), "process", "processes")
        seen = ", ".join(f"{counted(n, 'allocation')} in {d}" for d, n in allocations.items())
        yield ""
        yield f"Checked {processes} of {fit(', '.join(outcome.judged), 160)}: {fit(seen, 160)}."
    yield from _suppressions(outcome)
    for limit in outcome.limits:
        if limit.is_broken:
            since = f" after the warm-up of {outcome.warmup:g} s" * bool(outcome.warmup)
            yield from ("", ("Leaks" if limit.kind == "leaked" else "Growth") + since)
            yield from culprit_lines(limit, most_sites, most_frames)
    remarks = list(outcome.notes)
    if outcome.verdict == Verdict.OVER_LIMIT:
        remarks += [f"There may be more: {d}." for d in outcome.all_doubts()[:_MOST_DOUBTS]]
    if remarks:
        yield from ("", *map(printable, remarks))
    yield ""
    heading = "FAILED" if outcome.verdict == Verdict.OVER_LIMIT else outcome.verdict.name
    for reason in reasons(outcome)[:_MOST_DOUBTS]:
        yield f"{heading.replace('_', ' ')}: {printable(reason)}"


def render(outcome: Outcome, most_sites: int, most_frames: int) -> str:
    return "\n".join(_lines(outcome, most_sites, most_frames)) + "\n"

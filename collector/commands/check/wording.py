"""Writes a check's outcome for a CI log. The verdict comes last, where a reader looks first."""

from collections.abc import Iterator

from collector.analysis.lost_sites import SCANNED_DOMAIN
from collector.base.text import counted, fit, printable, size
from collector.commands.check.measures import Amount
from collector.commands.check.verdict import Culprit, Kind, Limit, Outcome, Verdict
from collector.model import MAPPING_DOMAIN
from collector.views.frames import wide_stack_lines

# For each kind of limit: its heading, what follows a size, and what is said when nothing counts.
_WORDS = {
    Kind.LEAKED: ("Leaks", "leaked", "no block leaked"),
    Kind.UNFREED: ("Unfreed blocks", "unfreed", "every block was freed"),
    Kind.GROWTH: ("Growth", "of growth", "the heap did not grow"),
}
_LONGEST_NAME, _LONGEST_LIST = 80, 160
_MOST_DOUBTS = 10

Lines = Iterator[str]


def _exact(number: int) -> str:
    """With the bytes spelt out, or one byte too many would read as 1.0 KiB over 1.0 KiB."""
    return size(number) + f" ({number:,} bytes)" * (number >= 1024)


def _amount(blocks: int | None, held: int) -> str:
    return size(held) + ("" if blocks is None else f" in {counted(blocks, 'block')}")


def _name(name: str) -> str:
    return fit(name, _LONGEST_NAME) or "(unnamed)"


def standing(limit: Limit) -> str:
    """How the totals compare with a limit. If it is exceeded, only the domains that exceed it."""
    _, verb, nothing = _WORDS[limit.kind]
    totals = [
        f"{_exact(total.bytes)} {verb} in {_name(domain)}"
        for domain, total in limit.by_domain().items()
        if total.bytes > limit.most_bytes or not limit.is_exceeded
    ]
    return f"{', '.join(totals) or nothing}; --max-{limit.kind} is {size(limit.most_bytes)}"


def _culprit_heading(kind: Kind, culprit: Culprit, amount: Amount) -> str:
    where = f"{_name(culprit.program)}, {_name(culprit.domain)}"
    if kind == Kind.LEAKED and culprit.domain == MAPPING_DOMAIN:
        threads = counted(amount.blocks or 0, "ended thread")
        return f"{size(amount.bytes)} of stack in {threads}, never joined: {where}"
    if kind != Kind.LEAKED or culprit.domain != SCANNED_DOMAIN:
        return f"{_amount(amount.blocks, amount.bytes)}: {where}"
    direct = (amount.blocks or 0) - amount.indirect_blocks, amount.bytes - amount.indirect_bytes
    indirect = f", and {_amount(amount.indirect_blocks, amount.indirect_bytes)} indirectly"
    return f"{_amount(*direct)} directly lost{indirect * bool(amount.indirect_blocks)}: {where}"


def culprit_lines(limit: Limit, most_sites: int, most_frames: int) -> Lines:
    ranked = limit.ranked()
    for rank, (culprit, amount) in enumerate(ranked[:most_sites], 1):
        yield f"{rank:>3}. {_culprit_heading(limit.kind, culprit, amount)}"
        yield from wide_stack_lines(culprit.frames, most_frames)
    if ranked[most_sites:]:
        yield f"  and {counted(len(ranked) - most_sites, 'more site')}; see --top and --json"


def _overview(outcome: Outcome) -> Lines:
    if not (allocations := {domain: n for domain, n in outcome.allocations.items() if n}):
        return
    processes = counted(sum(outcome.judged.values()), "process", "processes")
    programs = fit(", ".join(outcome.judged), _LONGEST_LIST)
    seen = ", ".join(f"{counted(n, 'allocation')} in {d}" for d, n in allocations.items())
    yield from ("", f"Checked {processes} of {programs}: {fit(seen, _LONGEST_LIST)}.")
    if (kept := outcome.reachable) and kept.blocks:
        yield f"Still reachable at exit, and so no leak: {_amount(kept.blocks, kept.bytes)}."


def _suppressions(outcome: Outcome) -> Lines:
    if outcome.suppressed:
        yield from ("", "Suppressions")
    for (rule, origin), amounts in outcome.suppressed.items():
        effects = (f"{_amount(a.blocks, a.bytes)} in {_name(d)}" for d, a in amounts.items())
        yield printable(f"  {rule} ({origin}): {', '.join(effects) or 'matched nothing'}")


def reasons(outcome: Outcome) -> list[str]:
    """Why the verdict is what it is."""
    if cause := outcome.error or outcome.command_failure:
        return [cause]
    if outcome.verdict == Verdict.INCONCLUSIVE:
        return outcome.all_doubts()
    exceeded = [limit for limit in outcome.limits if limit.is_exceeded]
    is_helped = outcome.verdict == Verdict.PASSED and any(outcome.suppressed.values())
    proviso = "apart from what is suppressed, " * is_helped
    return [proviso + standing(limit) for limit in exceeded or outcome.limits]


def _lines(outcome: Outcome, most_sites: int, most_frames: int) -> Lines:
    yield from _overview(outcome)
    since = f" after the warm-up of {outcome.warmup:g} s" * bool(outcome.warmup)
    for limit in outcome.limits:
        if limit.is_exceeded:
            yield from ("", _WORDS[limit.kind][0] + since)
            yield from culprit_lines(limit, most_sites, most_frames)
    yield from _suppressions(outcome)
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

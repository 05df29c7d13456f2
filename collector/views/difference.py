"""What grew and shrank between two reports, as text and as JSON.

A is the earlier report and B the later one, as in `diff A B`. analysis/comparison.py compares them.
"""

from collections.abc import Iterator, Sequence

from collector.analysis.comparison import (
    Change,
    DomainDifference,
    ProgramDifference,
    Side,
    SiteChanges,
)
from collector.base.text import counted, fit, signed_size, size, table
from collector.model import Process
from collector.views.caveats import caveats
from collector.views.chunks import in_chunks
from collector.views.frames import as_json, wide_stack_lines
from collector.views.json_report import dump, with_open_list

FORMAT = 1  # the version of the JSON output
_NAME_WIDTH = 40
_NOT_SEEN = "not seen"
# For each --measure: the table's title, and the word for what is counted.
_NOUNS = {"live": ("Unfreed", "block"), "allocated": ("Allocated", "allocation")}
_NAMELESS = (
    "Some frames have no symbols, and their module differs between A and B. Sites that only those "
    "frames tell apart are added up, and one that only A or B can name shows as two."
)

Lines = Iterator[str]


def _name(name: str) -> str:
    return fit(name, _NAME_WIDTH) or "(unnamed)"


def _heading(program: ProgramDifference) -> str:
    """Such as "api (2 processes -> 3 processes)". What A and B share is written once."""
    sides = [side for side in (program.before, program.after) if side]
    names = " -> ".join(dict.fromkeys(_name(side[0].program) for side in sides))
    counts = " -> ".join(dict.fromkeys(counted(len(s), "process", "processes") for s in sides))
    only = "" if len(sides) == 2 else f", only in {'A' if program.before else 'B'}"
    return f"{names} ({counts}{only})"


def _notes(program: ProgramDifference) -> Lines:
    """The warnings about a program's figures, each marked with the reports that it is about."""
    before, after = (
        list(caveats(side)) if side else [] for side in (program.before, program.after)
    )
    for note in dict.fromkeys(before + after):
        sides = " and ".join(["A"] * (note in before) + ["B"] * (note in after))
        yield f"{sides}: {note}"
    if program.has_nameless_frames and program.before and program.after:
        yield _NAMELESS


def _about(change: Change) -> str:
    """ "~" if either side is an estimate from samples, and otherwise ""."""
    return "~" * bool(change.before.variance or change.after.variance)


def _total_row(domain: DomainDifference) -> list[str]:
    """One heap's row in the table: its name, its bytes in A and in B, and the change."""
    about, total = _about(domain.total), domain.total
    sides = zip(total, domain.is_seen, strict=True)
    cells = [about + size(side.bytes) if is_seen else _NOT_SEEN for side, is_seen in sides]
    change = about + signed_size(total.bytes) if all(domain.is_seen) else ""
    return [_name(domain.domain), *cells, change, "(uncertain)" * total.is_uncertain]


def _site_line(rank: int, change: Change, noun: str) -> str:
    about = _about(change)
    blocks = ("-" if change.blocks < 0 else "+") + counted(abs(change.blocks), noun)
    return (
        f"{rank:>3}. {about}{signed_size(change.bytes)}, {blocks}"
        f" ({about}{size(change.before.bytes)} -> {about}{size(change.after.bytes)})"
        + " uncertain: within the sampling error or the unverified bytes"
        * change.is_uncertain
    )


def _sites(domain: DomainDifference, noun: str, most_sites: int, most_frames: int) -> Lines:
    """The sites of one heap that grew most and that shrank most, with their stacks."""
    grew, shrank = domain.sites.grew, domain.sites.shrank
    # The lists to show, by whether the heap was seen in A and in B.
    rankings = {
        (True, True): {"Grew": grew, "Shrank": shrank},
        (False, True): {"Only B has these": grew},
        (True, False): {"Only A has these": shrank},
    }
    for title, sites in rankings[domain.is_seen].items():
        if sites:
            yield from ("", f"{title} in {_name(domain.domain)}")
        for number, rank in enumerate(sites[:most_sites], 1):
            yield _site_line(number, domain.sites.change(rank), noun)
            yield from wide_stack_lines(domain.sites.frames(rank), most_frames)
        if sites[most_sites:]:
            yield f"  and {counted(len(sites) - most_sites, 'more site')}; see --top"


def _program(program: ProgramDifference, measure: str, most_sites: int, most_frames: int) -> Lines:
    title, noun = _NOUNS[measure]
    yield from (_heading(program), "=" * 80, *_notes(program))
    if not program.domains:
        yield "No heap events."
        return
    yield from table([[title, "A", "B", "Change", ""], *map(_total_row, program.domains)], "<>>><")
    if not (program.before and program.after):
        return
    for domain in program.domains:
        yield from _sites(domain, noun, most_sites, most_frames)
    if not any(domain.sites.largest_change() for domain in program.domains):
        yield from ("", "No site grew or shrank.")


def as_text(
    programs: list[ProgramDifference], measure: str, most_sites: int, most_frames: int
) -> str:
    sections = ("\n".join(_program(p, measure, most_sites, most_frames)) for p in programs)
    return "\n\n\n".join(sections) + "\n"


def _side(side: Side) -> dict[str, int]:
    return {"bytes": side.bytes, "blocks": side.blocks, "unverified_bytes": side.unverified_bytes}


def _change(change: Change, is_seen: tuple[bool, bool]) -> dict[str, object]:
    return {
        "before": _side(change.before) if is_seen[0] else None,
        "after": _side(change.after) if is_seen[1] else None,
        "bytes": change.bytes if all(is_seen) else None,
        "blocks": change.blocks if all(is_seen) else None,
        "uncertain": change.is_uncertain,
    }


def _processes(processes: list[Process]) -> dict[str, object] | None:
    """A JSON summary of a program's processes in one report, or None if it has none there."""
    if not processes:
        return None
    return {
        "program": processes[0].program,
        "processes": len(processes),
        "estimated": any(process.sample_bytes for process in processes),
        "complete": all(process.complete for process in processes),
    }


def _ranks(sites: SiteChanges, most: int | None) -> Sequence[int]:
    """The ranks of the sites to show: all, or the `most` largest rises and `most` largest falls."""
    if most is None:
        return range(len(sites))
    return [*sites.grew[:most], *reversed(sites.shrank[:most])]


def _program_pieces(program: ProgramDifference, most_sites: int | None) -> Iterator[bytes]:
    """One program's JSON object, a site at a time, so that it is never all in memory."""
    shown = [(domain, _ranks(domain.sites, most_sites)) for domain in program.domains]
    fields: dict[str, object] = {
        "before": _processes(program.before),
        "after": _processes(program.after),
        "heaps": [{"domain": d.domain, **_change(d.total, d.is_seen)} for d in program.domains],
        "omitted_sites": sum(len(domain.sites) - len(ranks) for domain, ranks in shown),
    }
    yield with_open_list(fields, "sites")
    separator = ""
    for domain, ranks in shown:
        for rank in ranks:
            site = {"domain": domain.domain, **_change(domain.sites.change(rank), domain.is_seen)}
            yield (separator + dump(site | {"frames": as_json(domain.sites.frames(rank))})).encode()
            separator = ", "
    yield b"]}"


def as_json_chunks(
    programs: list[ProgramDifference], measure: str, most_sites: int | None
) -> Iterator[bytes]:
    yield with_open_list({"format": FORMAT, "measure": measure}, "programs")
    for index, program in enumerate(programs):
        yield b", " * bool(index)
        yield from in_chunks(_program_pieces(program, most_sites))
    yield b"]}\n"

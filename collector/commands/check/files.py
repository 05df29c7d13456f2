"""Writes a check's outcome for other programs to read, as JSON and as JUnit XML."""

import functools
import shlex
from collections.abc import Iterator
from xml.etree import ElementTree

from collector.base.text import printable
from collector.commands.check import wording
from collector.commands.check.measures import Amount
from collector.commands.check.verdict import Kind, Limit, Outcome, Verdict
from collector.views.chunks import in_chunks
from collector.views.frames import as_json
from collector.views.json_report import dump, with_frames, with_open_list

FORMAT = 1


def _amount(amount: Amount) -> dict[str, object]:
    return {"blocks": amount.blocks, "bytes": amount.bytes}


def _limit_pieces(limit: Limit, outcome: Outcome) -> Iterator[bytes]:
    def figures(amount: Amount) -> dict[str, object]:
        indirect = {
            "indirectly_lost_blocks": amount.indirect_blocks,
            "indirectly_lost_bytes": amount.indirect_bytes,
        }
        return _amount(amount) | indirect if limit.kind == Kind.LEAKED else _amount(amount)

    heading = {
        "kind": limit.kind,
        "max_bytes": limit.most_bytes,
        "verdict": outcome.verdict_on(limit).name.lower(),
        "heaps": [{"domain": d, **figures(total)} for d, total in limit.by_domain().items()],
    }
    ranked = limit.ranked()
    spell = functools.cache(lambda frame: dump(as_json([frame])[0]).encode())
    sites = ({"program": c.program, "domain": c.domain, **figures(held)} for c, held in ranked)
    yield with_open_list(heading, "sites")
    yield from with_frames(sites, (b", ".join(map(spell, c.frames)) for c, _ in ranked))
    yield b"]}"


def _json_pieces(outcome: Outcome) -> Iterator[bytes]:
    heading = {
        "format": FORMAT,
        "verdict": outcome.verdict.name.lower(),
        "exit_status": int(outcome.verdict),
        "reasons": wording.reasons(outcome),
        "notes": outcome.notes,
        "command": outcome.command,
        "command_status": outcome.command_status,
        "warmup_seconds": outcome.warmup,
        "programs": [{"program": name, "processes": n} for name, n in outcome.judged.items()],
        "still_reachable": outcome.reachable and _amount(outcome.reachable),
        "suppressions": [
            rule._asdict() | {"heaps": [{"domain": d, **_amount(a)} for d, a in amounts.items()]}
            for rule, amounts in outcome.suppressed.items()
        ],
    }
    yield with_open_list(heading, "limits")
    for number, limit in enumerate(outcome.limits):
        yield b"," * bool(number)
        yield from _limit_pieces(limit, outcome)
    yield b"]}\n"


def as_json_file(outcome: Outcome) -> Iterator[bytes]:
    """In chunks, because the stacks of many sites can come to gigabytes of text."""
    return in_chunks(_json_pieces(outcome))


def as_junit(outcome: Outcome, most_sites: int, most_frames: int) -> bytes:
    """An inconclusive limit is written as an error, because CI servers let a skipped test pass."""
    command = printable(shlex.join(outcome.command))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="itt-collector check")

    def case(name: str, problem: str | None = None, message: str = "", details: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=command, name=name)
        if problem:
            ElementTree.SubElement(element, problem, message=printable(message)).text = details

    cause = outcome.error or outcome.command_failure
    case("command", "error" if cause else None, cause or "")
    for limit in outcome.limits:
        name, verdict = f"max-{limit.kind}", outcome.verdict_on(limit)
        if verdict == Verdict.OVER_LIMIT:
            stacks = "\n".join(wording.culprit_lines(limit, most_sites, most_frames))
            case(name, "failure", wording.standing(limit), stacks)
        elif verdict == Verdict.INCONCLUSIVE:
            doubts = [cause] if cause else outcome.doubts + limit.doubts
            case(name, "error", f"inconclusive: {doubts[0]}", "\n".join(map(printable, doubts)))
        else:
            case(name)
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    suite.set("time", f"{outcome.seconds:.3f}")
    log = ElementTree.SubElement(suite, "system-err")
    log.text = wording.render(outcome, most_sites, most_frames)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"

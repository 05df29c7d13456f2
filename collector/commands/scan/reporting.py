"""Runs a scan from start to end, and writes its report."""

import argparse
import os
import time
from collections.abc import Iterable, Iterator

from collector.analysis.lost_sites import with_lost_sites
from collector.analysis.program_name import program_name
from collector.analysis.suppressions import Suppression
from collector.base import text
from collector.base.errors import UserError, say
from collector.base.output import write_file, write_stdout
from collector.base.threads import live_folder, live_thread
from collector.commands.scan import counting, parts, worker
from collector.commands.scan.search import HOW_TO_ADD_AGENT, Search, Unreached
from collector.model import Process, Report, Scan
from collector.sites import Sites
from collector.storage import capture
from collector.tracee import registers, status
from collector.tracee.errors import TraceError
from collector.tracee.image import explaining_failures
from collector.views import json_report
from collector.views.text import summary

NOTHING_LOST, SOMETHING_LOST = 0, 1


def _process_without_agent(pid: int) -> Process:
    fields = status.read_status(live_thread(pid))
    age = status.age_seconds(pid)
    path = os.fsencode((live_folder(pid) / "exe").readlink().name.removesuffix(" (deleted)"))
    arguments = text.decode((live_folder(pid) / "cmdline").read_bytes()).split("\0")[:-1]
    executable = text.decode(path)
    return Process(
        id=str(pid),
        pid=pid,
        parent_pid=int(fields["PPid"]),
        program=program_name(executable, arguments),
        executable=executable,
        started_at=time.time() - age,
        ended_at=None,
        sample_bytes=0,
        incomplete_reasons=(),
        events=0,
        lost_events=0,
        resident_bytes=int(fields["VmRSS"].split()[0]) << 10,
        heaps=(),
        sites=Sites(),
        counters=(),
        modules=(),
        module_loads={},
        notices=(),
        overflows={},
        frames=b"",
        locations=(),
        visible_pid=pid,
        user_id=int(fields["Uid"].split()[0]),
        seconds=age,
    )


def _process_id(number: int) -> int:
    """The id of a thread stands for its process."""
    if not (fields := status.read_status(number)):
        raise TraceError("there is no such process")
    if status.has_ended(live_thread(pid := int(fields["Tgid"]))):
        raise TraceError("it has ended" if fields["State"][0] in "ZX" else "it is a kernel thread")
    if not registers.IS_X86_64:
        raise TraceError("only on x86-64 can a process be stopped without making its calls fail")
    return pid


def _notes(search: Search, found: Unreached, scan: Scan) -> Iterator[str]:
    if found.unparsed_bytes:
        yield (
            f"{text.size(found.unparsed_bytes)} of the heap could not be walked, so more may be "
            "lost. Whatever that part points to counts as reachable."
        )
    if note := search.uncovered_note(found):
        yield note
    if scan.lost_blocks and search.plan.has_io_uring:
        yield (
            "The process uses io_uring. A block that only a pending request points to seems lost, "
            "so believe only what grows from one scan to the next."
        )


def _advice(search: Search, process: Process, scan: Scan, has_stacks: bool) -> str | None:
    """How to learn where the lost blocks come from."""
    if not scan.lost_blocks or has_stacks:
        return None
    if search.daemon and search.daemon.failure:
        return f"the lost blocks have no stacks, because {search.daemon.failure}"
    if process.sample_bytes:
        return (
            "no lost block was sampled, so there are no stacks; scan again when more has leaked, "
            "or restart the process with a lower `itt-collector env --sample-bytes`"
        )
    if search.agent:
        return "the agent has not recorded the allocation of any lost block"
    return f"to see where the lost blocks were allocated, {HOW_TO_ADD_AGENT}"


def _with_parts(process: Process, search: Search) -> Process:
    """A daemon's reading names sites, so it is kept, unless it could not split glibc's heap."""
    seen, known = search.sighting, process.memory
    if not seen or (known and not (known.unsplit_bytes and seen.blocks and not process.python)):
        return process
    if not (memory := parts.read_parts(search.plan.pid, seen)):
        return process
    # The history's parts were split by what the daemon knew, so growth cannot be told from them.
    history = tuple(point._replace(resident=None) for point in process.history)
    memory = memory._replace(mapped_sites=known.mapped_sites if known else ())
    resident = sum(memory.resident.parts)
    return process._replace(memory=memory, resident_bytes=resident, history=history)


def _find_lost_blocks(
    search: Search, process: Process, rules: list[Suppression]
) -> tuple[Process, int, str | None]:
    found = search.run()
    recorded, daemon = found.recorded, search.daemon
    if daemon and (reported := daemon.process()):
        process = reported
        if recorded is None and not process.sample_bytes:
            recorded = daemon.look_up(found.blocks.starts)

    scan, sites = counting.count(found, recorded, process, rules)
    if found.unparsed_bytes and not scan.lost_blocks:
        raise TraceError(
            f"{text.size(found.unparsed_bytes)} of its heap could not be walked, and nothing is "
            "lost in the rest; the heap is damaged, or its glibc is too old or too new"
        )
    notes = (*scan.notes, *_notes(search, found, scan))
    scan = scan._replace(paused_seconds=search.plan.paused_seconds, notes=notes)
    if daemon and not daemon.hand_in(scan, sites):
        say(f"the result was not handed to the daemon: {daemon.failure}")
    process = with_lost_sites(process._replace(scan=scan), sites)
    advice = _advice(search, process, scan, bool(sites and process.sites))
    return (
        _with_parts(process, search),
        SOMETHING_LOST if scan.lost_blocks else NOTHING_LOST,
        advice,
    )


def _scan(options: argparse.Namespace, rules: list[Suppression]) -> tuple[Process, int, str | None]:
    """The process with its scan, the exit status, and a line of advice."""
    pid = _process_id(options.pid)
    with explaining_failures(pid):
        process = _process_without_agent(pid)
    search = Search(pid, options.max_pause)
    try:
        return _find_lost_blocks(search, process, rules)
    except TraceError as error:
        # Where the memory is may be known, even though it cannot be told what is lost.
        reported = search.sighting and search.daemon and search.daemon.process()
        if not (process := _with_parts(reported or process, search)).memory:
            raise
        return process._replace(scan=None), worker.CANNOT_TELL, f"cannot scan {pid}: {error}"


def _render(report: Report, options: argparse.Namespace) -> Iterable[bytes]:
    if options.format == "json":
        return json_report.render(report)
    if options.format == "capture":
        return capture.chunks(report)
    return [summary.render_scan(report, summary.Detail(options.top, options.frames)).encode()]


def scan_and_report(options: argparse.Namespace, rules: list[Suppression]) -> int:
    try:
        process, exit_status, advice = _scan(options, rules)
    except TraceError as error:
        raise UserError(f"cannot scan {options.pid}: {error}") from error
    except MemoryError as error:
        raise UserError(
            f"cannot scan {options.pid}: too little memory is free where this command runs; "
            "run it from outside the process's container"
        ) from error
    chunks = _render(Report(time.time(), (process,)), options)
    if options.output is None:
        write_stdout(chunks)
    else:
        write_file(options.output, chunks)
    if advice:
        say(advice)
    return exit_status

"""Narrows a report to one program, process or domain, as --program, --process and --domain ask."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from collector.base.errors import UserError
from collector.base.text import counted
from collector.model import Process, Report
from collector.sites import Sites

_LISTED = 20


def _domains(process: Process) -> set[str]:
    kinds = process.heaps, process.counters, process.spans, process.histograms
    return {item.domain for items in kinds for item in items}


def _only_domain(process: Process, domain: str) -> Process:
    """The process with only what belongs to one domain."""
    narrowed = process._replace(
        heaps=tuple(heap for heap in process.heaps if heap.domain == domain),
        sites=process.sites.take(process.sites.in_domain(domain)) if process.sites else Sites(),
        counters=tuple(counter for counter in process.counters if counter.domain == domain),
        spans=tuple(span for span in process.spans if span.domain == domain),
        histograms=tuple(each for each in process.histograms if each.domain == domain),
        notices=tuple(notice for notice in process.notices if notice.domain in (None, domain)),
        records=tuple(
            record._replace(parts=tuple(part for part in record.parts if part.domain == domain))
            for record in process.records
        ),
    )
    if narrowed.untracked_bytes != process.untracked_bytes:
        # Untracked memory is the resident size less the heaps. With a heap left out, that heap
        # would count as untracked, so the resident size is left out too.
        return narrowed._replace(resident_bytes=None)
    return narrowed


def hidden_note(report: Report) -> str:
    """Says how many processes the daemon kept from this user. It is empty if there are none."""
    if not report.hidden_processes:
        return ""
    hidden = counted(
        report.hidden_processes, "process of another user is", "processes of other users are"
    )
    return f"{hidden} hidden; root and each `serve --reader USER` see all"


def _no_match_error(problem: str, known: Iterable[str], report: Report) -> UserError:
    """The error for a choice that matches nothing, which lists the names that do exist."""
    names = sorted(set(known))
    listed = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
    parts = problem, listed and f"there are: {listed}", hidden_note(report)
    return UserError("; ".join(filter(None, parts)))


def no_known_exit(program: str, report: Report) -> UserError:
    """The error for a request of a program's last exit, to which `report` was the empty answer."""
    return _no_match_error(
        f"no process of a program named {program} is known to have ended", (), report
    )


class Selection(NamedTuple):
    """What the user chose. A field that is None matches everything.

    The fields have the same names as the command line's flags and the HTTP query parameters.
    """

    program: str | None = None
    process: str | None = None  # a PID, or a process's id
    domain: str | None = None

    @classmethod
    def of(cls, values: Mapping[str, str | None]) -> "Selection":
        """Reads a query, or `vars(options)`. An empty value means all, except for a domain."""
        return cls(
            values.get("program") or None, values.get("process") or None, values.get("domain")
        )

    def query(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def _matches(self, process: Process) -> bool:
        return (
            (self.program is None or process.is_named(self.program))
            and self.process in (None, process.id, *map(str, {process.pid, process.visible_pid}))
            and (self.domain is None or self.domain in _domains(process))
        )

    def apply(self, report: Report) -> Report:
        """The part of the report that matches, which may have no process at all."""
        processes = filter(self._matches, report.processes)
        if self.domain is None:
            return report._replace(processes=tuple(processes))
        return report._replace(processes=tuple(_only_domain(p, self.domain) for p in processes))

    def require(self, report: Report) -> Report:
        """Like `apply`, but if nothing matches, raises an error that lists what there is."""
        selected = self.apply(report)
        if selected.processes or not self.query():
            return selected
        named = Selection(self.program).apply(report).processes
        if not named and self.program is not None:
            programs = (process.program for process in report.processes)
            raise _no_match_error(f"no program is named {self.program}", programs, report)
        numbered = self._replace(domain=None).apply(report).processes
        if not numbered and self.process is not None:
            ids = (f"{process.id} ({process.program})" for process in named)
            raise _no_match_error(f"no process has the PID or id {self.process}", ids, report)
        domains = (domain or '""' for process in numbered for domain in _domains(process))
        raise _no_match_error(f"no domain is named {self.domain}", domains, report)


def current(report: Report) -> Report:
    """Leaves out a program's ended processes while it has a running one.

    What they left unfreed is no longer in use, and would look like growth.
    """
    running = {process.program for process in report.processes if process.running}
    kept = (p for p in report.processes if p.running or p.program not in running)
    return report._replace(processes=tuple(kept))

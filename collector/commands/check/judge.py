"""Counts each judged process's blocks towards the limits.

A block that no rule suppresses is either proven to count, or doubtful. Proven bytes above a limit
fail the check. Doubtful bytes make it inconclusive if they could take it above the limit.
"""

import functools
from collections import Counter, defaultdict
from typing import NamedTuple

from collector.analysis.lost_sites import SCANNED_DOMAIN
from collector.analysis.stacks import Stacks, outside_interpreter
from collector.analysis.suppressions import Suppression, UserRules
from collector.base.text import size
from collector.commands.check import growth, measures
from collector.commands.check.accepting import RuleWriter
from collector.commands.check.endings import Ending
from collector.commands.check.measures import NOTHING, Amount, Amounts
from collector.commands.check.verdict import Culprit, Kind, Limit, Outcome
from collector.commands.check.warmup import DomainStack, Measurements
from collector.commands.run.exit_scan import findings
from collector.commands.run.exit_scan.results import ExitScan, Failure, Result
from collector.model import MAPPING_DOMAIN, PYTHON_DOMAIN, PYTHON_OBJECTS, Process

# Each reason completes the sentence "PROGRAM held SIZE in DOMAIN, but ...".
_NO_EXIT = {
    Ending.RUNNING: "was still running (see --linger)",
    Ending.ABRUPT: "ended by a signal or _exit, not by exit()",
}
_NO_SCAN = {
    Ending.RUNNING: _NO_EXIT[Ending.RUNNING],
    Ending.ABRUPT: "ended before it could be scanned: by a signal, or by a system call of its own",
    Ending.EXITED: "did not wait at its exit to be scanned",
}
_FEW_READINGS = "was seen too seldom around the warm-up to tell growth from a burst; run it longer"
_HIDDEN_POINTERS = (
    "the JVM, which allocated them, hides some pointers, so they may not be lost. To check only "
    "the other native code, raise --max-leaked above that"
)


class Subject(NamedTuple):
    """A process to be judged, with all that is known about it."""

    process: Process
    ending: Ending
    lifetime: float  # in seconds
    measured: Measurements
    scan: Result | None


class _Case:
    """One subject's blocks, with the suppressed ones taken out."""

    def __init__(self, subject: Subject, rules: UserRules, warmup: float) -> None:
        self.subject, self.process = subject, subject.process
        self.stacks, self._rules = Stacks(subject.process), rules
        self.rule_writer = RuleWriter(self.process, self.stacks)
        self.rule_for = functools.cache(self._find_rule)
        self.all_unfreed = measures.unfreed(self.process)
        self.unfreed = {
            key: held for key, held in self.all_unfreed.items() if not self.rule_for(key)
        }
        # Python frees an object when its count of references says so, and keeps freed ones for
        # reuse. So neither being unfreed nor lacking a pointer proves that one is lost.
        self.never_lost = PYTHON_DOMAIN if self.process.python == PYTHON_OBJECTS else None
        self.is_all_warmup = subject.lifetime <= warmup
        # The unfreed blocks that the warm-up does not excuse.
        self.counted = self.unfreed
        if warmup and not self.is_all_warmup:
            self.counted = measures.young(self.unfreed, subject.measured)

    def _find_rule(self, key: DomainStack) -> Suppression | None:
        return self._rules.match(self.process, self.stacks, key[1])

    def doubt_about(self, key: DomainStack) -> str | None:
        """Why blocks that seem to count towards a limit may not."""
        if self.is_all_warmup:
            return "ended within the warm-up"
        if self.process.is_estimated(key[0]):
            return "was sampled, so this is an estimate"
        if key[0] == SCANNED_DOMAIN and "shim_bypassed" in self.process.incomplete_reasons:
            return "may have freed them without the agent seeing it"
        if self._rules and not key[1]:
            return "has no stack for them, so no suppression could match"
        return None


class Judge:
    def __init__(
        self, outcome: Outcome, rules: list[Suppression], *, has_shim: bool, writes_rules: bool
    ) -> None:
        """Without the shim, a domain named malloc is an annotated one like any other."""
        self._outcome, self._rules = outcome, UserRules(rules)
        self._scanned_domain = SCANNED_DOMAIN if has_shim else None
        self._writes_rules = writes_rules
        # By limit and domain: the doubtful bytes of each program and reason.
        self._doubtful: dict[tuple[Kind, str], Counter[tuple[str, str]]] = defaultdict(Counter)
        self._excused_by_warmup: Counter[str] = Counter()  # bytes by domain
        self._culprits_by_look: dict[Culprit, Culprit] = {}
        outcome.suppressed = {rule: {} for rule in rules}

    def _doubt(self, limit: Limit, case: _Case, domain: str, held: int, why: str) -> None:
        if held > 0:
            self._doubtful[limit.kind, domain][case.process.program, why] += held

    def _culprit(self, case: _Case, domain: str, stack: int) -> Culprit:
        """The first of a script's stacks that look alike stands for them all."""
        culprit = Culprit(case.process.program, domain, tuple(case.stacks.frames(stack)))
        if not case.stacks.has_scripts:
            return culprit
        look = culprit._replace(frames=outside_interpreter(culprit.frames))
        return self._culprits_by_look.setdefault(look, culprit)

    def _count(self, limit: Limit, case: _Case, amounts: Amounts, doubt: str | None = None) -> None:
        for (domain, stack), amount in amounts.items():
            if why := case.doubt_about((domain, stack)) or doubt:
                self._doubt(limit, case, domain, amount.bytes, why)
                continue
            culprit = self._culprit(case, domain, stack)
            limit.culprits[culprit] = limit.culprits.get(culprit, NOTHING).plus(amount)
            if self._writes_rules and (rule := case.rule_writer.rule_for(stack)):
                self._outcome.accepting_rules[rule] += amount.bytes

    def _note_suppressed(self, rule: Suppression, domain: str, amount: Amount) -> None:
        by_domain = self._outcome.suppressed[rule]
        by_domain[domain] = by_domain.get(domain, NOTHING).plus(amount)

    def _count_lost(self, limit: Limit, case: _Case, scan: ExitScan, unfreed: Amounts) -> None:
        """`unfreed` are the blocks of malloc that would count if every one of them were lost."""
        found = findings.find(
            case.process,
            scan,
            lambda stack: case.rule_for((SCANNED_DOMAIN, stack)),
            0 if case.is_all_warmup else self._outcome.warmup,
        )
        stacks = findings.stacks_of(case.process, [*found.leaks, *found.unjoined_stacks])
        for slot, leak in found.leaks.items():
            self._count(limit, case, {(SCANNED_DOMAIN, stacks[slot]): Amount(*leak)})
        for slot, threads in found.unjoined_stacks.items():
            self._count(limit, case, {(MAPPING_DOMAIN, stacks[slot]): Amount(*threads)})
        self._doubt(limit, case, SCANNED_DOMAIN, found.hidden.bytes, _HIDDEN_POINTERS)
        if scan.doubt:
            rest = measures.total(unfreed).bytes - sum(leak.bytes for leak in found.leaks.values())
            self._doubt(limit, case, SCANNED_DOMAIN, rest - found.hidden.bytes, scan.doubt)
        if self._counts_only_lost:
            self._excused_by_warmup[SCANNED_DOMAIN] += found.early_bytes
            for rule, amount in found.suppressed.items():
                self._note_suppressed(rule, SCANNED_DOMAIN, Amount(*amount))
        self._note_reachable(case, scan)

    def _note_reachable(self, case: _Case, scan: ExitScan) -> None:
        live = measures.total(measures.in_domain(case.all_unfreed, SCANNED_DOMAIN))
        if unreached := scan.unreached:
            live = live.plus(Amount(-len(unreached.sizes), -int(unreached.sizes.sum())))
        self._outcome.reachable = (self._outcome.reachable or NOTHING).plus(live)

    def _count_leaked(self, limit: Limit, case: _Case) -> None:
        ending, scan = case.subject.ending, case.subject.scan
        of_malloc = measures.in_domain(case.counted, self._scanned_domain)
        # An annotated domain's blocks may be held by an index, or lie on a device. So no scan can
        # tell whether they are lost, and all that are unfreed count.
        built_in = (self._scanned_domain, case.never_lost, case.process.mapping_domain)
        annotated = {key: held for key, held in case.counted.items() if key[0] not in built_in}
        self._count(limit, case, annotated, _NO_EXIT.get(ending))
        if isinstance(scan, ExitScan):
            self._count_lost(limit, case, scan, of_malloc)
        elif isinstance(scan, Failure):
            self._count(limit, case, of_malloc, f"could not be scanned at its exit: {scan.cause}")
        else:
            self._count(limit, case, of_malloc, _NO_SCAN[ending])

    def _count_growth(self, limit: Limit, case: _Case) -> None:
        held = measures.as_growth(case.process, case.unfreed)
        if not self._outcome.warmup or case.is_all_warmup:
            return self._count(limit, case, held)
        found = growth.measure(
            growth.Run(
                case.process, case.subject.measured, self._outcome.warmup, case.subject.lifetime
            ),
            held,
            lambda key: not case.rule_for(key),
        )
        for domain, more in found.possible_bytes.items():
            self._doubt(limit, case, domain, more, _FEW_READINGS)
        return self._count(limit, case, found.proven)

    @property
    def _counts_only_lost(self) -> bool:
        return all(limit.kind == Kind.LEAKED for limit in self._outcome.limits)

    def _note_left_out(self, case: _Case) -> None:
        """Notes the unfreed blocks that a rule or the warm-up has kept from counting."""
        is_scanned = self._counts_only_lost and isinstance(case.subject.scan, ExitScan)
        for key, amount in case.all_unfreed.items():
            if is_scanned and key[0] == SCANNED_DOMAIN:
                continue  # only the lost ones matter, which `_count_lost` notes
            if self._counts_only_lost and key[0] == case.never_lost:
                continue
            if self._counts_only_lost and key[0] == case.process.mapping_domain:
                continue
            if rule := case.rule_for(key):
                self._note_suppressed(rule, key[0], amount)
            else:
                self._excused_by_warmup[key[0]] += (
                    amount.bytes - case.counted.get(key, NOTHING).bytes
                )

    def add(self, subject: Subject) -> None:
        if subject.ending == Ending.REPLACED:  # exec has released all its memory
            return
        case = _Case(subject, self._rules, self._outcome.warmup)
        self._note_left_out(case)
        for limit in self._outcome.limits:
            if limit.kind == Kind.LEAKED:
                self._count_leaked(limit, case)
            elif limit.kind == Kind.UNFREED:
                self._count(limit, case, case.counted, _NO_EXIT.get(subject.ending))
            else:
                self._count_growth(limit, case)

    def finish(self) -> None:
        """Keeps the doubts that could change a verdict, now that all the totals are known."""
        limits = {limit.kind: limit for limit in self._outcome.limits}
        for (kind, domain), doubtful in self._doubtful.items():
            proven = limits[kind].by_domain().get(domain, NOTHING).bytes
            if proven + doubtful.total() > limits[kind].most_bytes:
                limits[kind].doubts += [
                    f"{program} held {size(held)} in {domain}, but {why}"
                    for (program, why), held in doubtful.most_common()
                ]
        self._outcome.notes += [
            f"Not counted: {size(held)} in {domain}, allocated during the warm-up and never freed."
            for domain, held in (+self._excused_by_warmup).items()
        ]

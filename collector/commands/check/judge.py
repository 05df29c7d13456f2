"""Sets each judged process's blocks against the limits.

A block is suppressed, proven or doubtful. Proven bytes over a limit break it. Doubtful bytes that
would take it over make the check inconclusive.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable

from collector.analysis.stacks import Stacks
from collector.analysis.suppressions import Suppression, UserRules
from collector.base.text import size
from collector.commands.check import measures
from collector.commands.check.endings import Ending
from collector.commands.check.measures import NOTHING, Amount, Amounts
from collector.commands.check.runtime_blocks import RuntimeRules
from collector.commands.check.verdict import Culprit, Limit, Outcome
from collector.commands.check.warmup import DomainStack, Measurements
from collector.model import Process

_MALLOC = "malloc"
_NO_EXIT = {
    Ending.RUNNING: "was still running (see --linger)",
    Ending.ABRUPT: "ended by a signal or _exit, not by exit()",
}
_FEW_READINGS = "was seen too seldom after the warm-up to tell growth from a burst; run it longer"

RuleFinder = Callable[[DomainStack], Suppression | None]


class Judge:
    def __init__(self, outcome: Outcome, rules: list[Suppression], *, defaults: bool) -> None:
        self._outcome = outcome
        self._user_rules = UserRules(rules)
        self._runtime_rules = RuntimeRules() if defaults else None
        # By limit and domain: the bytes for each program and reason.
        self._doubtful: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
        self._from_warmup: Counter[str] = Counter()
        outcome.suppressed = {rule: {} for rule in rules}

    def _rule_finder(self, process: Process, stacks: Stacks, held: Amounts) -> RuleFinder:
        @functools.cache
        def find(key: DomainStack) -> Suppression | None:
            domain, stack = key
            rule = self._user_rules.match(process, stacks, stack)
            if rule or not self._runtime_rules or domain != _MALLOC:
                return rule
            blocks, held_bytes = held.get(key, NOTHING)
            return self._runtime_rules.match(process, stacks, stack, blocks or 1, held_bytes)

        return find

    def _growth(
        self,
        process: Process,
        held: Amounts,
        measured: Measurements,
        lifetime: float,
        rule_for: RuleFinder,
    ) -> Amounts:
        if not any(limit.kind == "growth" for limit in self._outcome.limits):
            return {}
        grown = measures.growth_at_the_end(held, measured)
        late = measures.growth_late_in_the_run(
            process, measured, self._outcome.warmup, lifetime, lambda key: not rule_for(key)
        )

        def beyond_grown(domain: str, amounts: Amounts) -> int:
            counted = sum(amount.bytes for key, amount in grown.items() if key[0] == domain)
            return sum(amount.bytes for amount in amounts.values()) - counted

        for domain, amounts in late.proven.items():
            if beyond_grown(domain, amounts) > 0:
                grown = {key: amount for key, amount in grown.items() if key[0] != domain} | amounts
        for domain, amounts in late.possible.items():
            if (more := beyond_grown(domain, amounts)) > 0:
                self._doubtful["growth", domain][process.program, _FEW_READINGS] += more
        return grown

    @staticmethod
    def _doubt_about(process: Process, key: DomainStack) -> str | None:
        if process.sample_bytes:
            return "was sampled, so this is an estimate"
        if key[0] == _MALLOC and "shim_bypassed" in process.incomplete_reasons:
            return "may have freed them without the shim"
        return None if key[1] else "has no stack for them, so no suppression could match"

    def _unsuppressed(self, held: Amounts, rule_for: RuleFinder) -> Amounts:
        for key, amount in held.items():
            if rule := rule_for(key):
                sums = self._outcome.suppressed.setdefault(rule, {})
                sums[key[0]] = sums.get(key[0], NOTHING).plus(amount)
        return {key: amount for key, amount in held.items() if not rule_for(key)}

    def add(
        self, process: Process, ending: Ending, lifetime: float, measured: Measurements
    ) -> None:
        if ending == Ending.REPLACED:
            return
        stacks, everything = Stacks(process), measures.unfreed(process)
        rule_for = self._rule_finder(process, stacks, everything)
        held = self._unsuppressed(everything, rule_for)
        amounts, doubts = {"leaked": held, "growth": held}, {"leaked": _NO_EXIT.get(ending)}
        if lifetime <= self._outcome.warmup:
            doubts = dict.fromkeys(amounts, "ended within the warm-up")
        elif self._outcome.warmup:
            young = measures.young(held, measured)
            amounts = {
                "leaked": young,
                "growth": self._growth(process, held, measured, lifetime, rule_for),
            }
            for key, amount in held.items():
                self._from_warmup[key[0]] += amount.bytes - young.get(key, NOTHING).bytes
        for limit in self._outcome.limits:
            for key, amount in amounts[limit.kind].items():
                if doubt := doubts.get(limit.kind) or self._doubt_about(process, key):
                    self._doubtful[limit.kind, key[0]][process.program, doubt] += amount.bytes
                else:
                    self._charge(limit, process, stacks, key, amount)

    @staticmethod
    def _charge(
        limit: Limit, process: Process, stacks: Stacks, key: DomainStack, amount: Amount
    ) -> None:
        culprit = Culprit(process.program, key[0], tuple(stacks.frames(key[1])))
        limit.culprits[culprit] = limit.culprits.get(culprit, NOTHING).plus(amount)

    def finish(self) -> None:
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
            for domain, held in (+self._from_warmup).items()
        ]

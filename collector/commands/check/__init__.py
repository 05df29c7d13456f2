"""`check`: a CI gate on leaks and growth.

Unlike `run`, it loads the daemon before it starts the command, to see the warm-up from its start.
"""

import argparse
import signal
import time
import traceback
from pathlib import Path

from collector.analysis import suppressions
from collector.analysis.suppressions import Suppression
from collector.base.errors import UserError, say
from collector.base.output import check_writable, write_file, write_stderr
from collector.base.progress import Progress
from collector.commands.check import files, wording
from collector.commands.check.assessment import assess
from collector.commands.check.verdict import Limit, Outcome, Verdict
from collector.commands.check.warmup import Watcher
from collector.commands.flags import USAGE_ERROR
from collector.commands.run.follow import collect, private_daemon
from collector.commands.run.launch import ANNOUNCE, launched
from collector.storage import capture
from collector.views.unobserved import unobserved_notes

_CANNOT_RUN = (126, 127)


def _prepare(options: argparse.Namespace) -> list[Suppression]:
    """Whatever is wrong here is bad usage. It must not look like a leak, which exits with 1."""
    try:
        taken = [Path(name).resolve() for name in options.suppress]
        for name in filter(None, (options.output, options.json, options.junit)):
            check_writable(name)
            if Path(name).resolve() in taken and not name.startswith("/dev/"):
                raise UserError(f"{name} is named twice, and would be overwritten")
            taken.append(Path(name).resolve())
        return [rule for name in options.suppress for rule in suppressions.read(name)]
    except UserError as error:
        raise UserError(str(error), USAGE_ERROR) from error


def _limits(options: argparse.Namespace) -> list[Limit]:
    given = {"leaked": options.max_leaked, "growth": options.max_growth}
    limits = [Limit(kind, most) for kind, most in given.items() if most is not None]
    return limits or [Limit("leaked", 0)]


def _run(outcome: Outcome, rules: list[Suppression], options: argparse.Namespace) -> None:
    with launched(options, variables={ANNOUNCE: "1"}) as (child, space, control):
        daemon = private_daemon(space, options)
        watcher = Watcher(daemon, options.warmup, takes_readings=options.max_growth is not None)
        collected = collect(child, daemon, space, control, watcher.watching, options.linger)
    report = collected.report
    outcome.command_status, name = child.wait(), options.command[0]
    if number := child.killed_by():
        outcome.command_failure = f"{name} was ended by a signal: {signal.strsignal(number)}"
    elif outcome.command_status:
        outcome.command_failure = f"{name} exited with {outcome.command_status}"
    with Progress("matching suppressions"):
        assess(outcome, report, watcher, rules, options)
    outcome.doubts += unobserved_notes(collected.unobserved)
    if child.was_interrupted:
        # Without all the symbols, suppressions miss and make leaks out of nothing.
        outcome.error = "the check was interrupted"
    if options.output:
        write_file(options.output, capture.chunks(report))


def _publish(outcome: Outcome, options: argparse.Namespace) -> None:
    write_stderr(wording.render(outcome, options.top, options.frames))
    if options.json:
        write_file(options.json, [files.as_json_file(outcome)])
    if options.junit:
        write_file(options.junit, [files.as_junit(outcome, options.top, options.frames)])


def _describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    write_stderr(traceback.format_exc())
    return f"itt-collector itself failed: {error!r}"


def main(options: argparse.Namespace) -> int:
    rules, started = _prepare(options), time.monotonic()
    outcome = Outcome(options.command, _limits(options), options.warmup)
    try:
        _run(outcome, rules, options)
    except Exception as error:  # or Python would exit with 1, which means a leak
        status = error.exit_status if isinstance(error, UserError) else None
        if status == USAGE_ERROR:
            raise
        if status in _CANNOT_RUN:
            outcome.command_status, outcome.command_failure = status, str(error)
        else:
            outcome.error = _describe(error)
    outcome.seconds = time.monotonic() - started
    try:
        _publish(outcome, options)
    except Exception as error:
        say(_describe(error))
        return Verdict.ERROR
    return outcome.verdict

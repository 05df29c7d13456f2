"""`check`: runs a command, and fails if it leaks memory or its heap grows too much.

Unlike `run`, it loads the daemon before it starts the command, so that it sees each process's
warm-up from the start.
"""

import argparse
import signal
import time
import traceback
from pathlib import Path

from collector.analysis import suppressions
from collector.analysis.suppressions import Suppression, UserRules
from collector.base.errors import USAGE_ERROR, UserError, say
from collector.base.output import check_writable, write_file, write_stderr
from collector.base.progress import Progress
from collector.commands.check import accepting, files, launches, wording
from collector.commands.check.assessment import assess
from collector.commands.check.subjects import Subjects
from collector.commands.check.verdict import Kind, Limit, Outcome, Verdict
from collector.commands.check.warmup import Watcher
from collector.commands.run.follow import collect, private_daemon
from collector.commands.run.launch import ANNOUNCE, launched
from collector.storage import capture

# The statuses with which a shell says that a command cannot be run, or was not found.
_CANNOT_RUN = (126, 127)


def _check_files_and_read_rules(options: argparse.Namespace) -> list[Suppression]:
    """Any error here is bad usage. It must not exit with 1, which means a leak."""
    try:
        taken = [Path(name).resolve() for name in options.suppress]
        outputs = (options.output, options.json, options.junit, options.write_suppressions)
        for name in filter(None, outputs):
            check_writable(name)
            if Path(name).resolve() in taken and not name.startswith("/dev/"):
                raise UserError(f"{name} is named twice, and would be overwritten")
            taken.append(Path(name).resolve())
        return [rule for name in options.suppress for rule in suppressions.read(name)]
    except UserError as error:
        raise UserError(str(error), USAGE_ERROR) from error


def _limits(options: argparse.Namespace) -> list[Limit]:
    given = {kind: getattr(options, f"max_{kind}") for kind in Kind}
    limits = [Limit(kind, most) for kind, most in given.items() if most is not None]
    return limits or [Limit(Kind.LEAKED, 0)]


def _run(outcome: Outcome, rules: list[Suppression], options: argparse.Namespace) -> None:
    subjects = Subjects(options.command, options.program)
    # Only a limit on leaks and a capture have any use for the lost blocks.
    needs_scans = outcome.has_limit(Kind.LEAKED) or options.output
    is_scanned = subjects.may_include if needs_scans else None
    with launched(
        options, variables={ANNOUNCE: "1"}, is_scanned=is_scanned, before_start=launches.prepare
    ) as launch:
        daemon = private_daemon(launch.space, options)
        watcher = Watcher(daemon, options.warmup, takes_readings=outcome.has_limit(Kind.GROWTH))
        collected = collect(launch, daemon, watcher.watching, options.linger)
        unwatched = filter(subjects.may_be_hidden_by, launches.without_agent(launch.space))
        outcome.doubts += map(launches.doubt_about, unwatched)
    child, name = launch.child, options.command[0]
    outcome.command_status = child.wait()
    if number := child.killed_by():
        outcome.command_failure = f"{name} was ended by a signal: {signal.strsignal(number)}"
    elif outcome.command_status:
        outcome.command_failure = f"{name} exited with {outcome.command_status}"
    with Progress("matching suppressions"):
        assess(outcome, collected, watcher, subjects, rules, options)
    if child.was_interrupted:
        # Some symbols may be missing, and then a rule would not match what it should.
        outcome.error = "the check was interrupted"
    if options.output:
        write_file(options.output, capture.chunks(collected.with_lost_blocks(UserRules(rules))))


def _publish(outcome: Outcome, options: argparse.Namespace) -> None:
    if options.write_suppressions:
        write_file(options.write_suppressions, [accepting.as_file(outcome.accepting_rules)])
        outcome.notes.append(accepting.note(outcome.accepting_rules, options.write_suppressions))
    write_stderr(wording.render(outcome, options.top, options.frames))
    if options.json:
        write_file(options.json, files.as_json_file(outcome))
    if options.junit:
        write_file(options.junit, [files.as_junit(outcome, options.top, options.frames)])


def _describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    write_stderr(traceback.format_exc())
    return f"itt-collector itself failed: {error!r}"


def main(options: argparse.Namespace) -> int:
    rules, started = _check_files_and_read_rules(options), time.monotonic()
    outcome = Outcome(options.command, _limits(options), options.warmup)
    # Every exception is caught, because Python would exit with 1 for one, and 1 means a leak.
    try:
        _run(outcome, rules, options)
    except Exception as error:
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

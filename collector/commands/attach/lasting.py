"""`attach` without --for, and `detach`: the process reports to the daemon in between."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from collector import layout, namespace
from collector.base.errors import UserError, say
from collector.base.text import counted, fit
from collector.commands.attach.attachment import Attachment, attached_with, descendants, explained
from collector.environment import NO_PYTHON, SAMPLE_BYTES
from collector.tracee import status
from collector.tracee.errors import TraceError

# A random value, which tells the children that inherited an attachment from all other processes.
_TOKEN = "ITT_COLLECTOR_ATTACHMENT"


def new_variables(space: namespace.Namespace, options: argparse.Namespace) -> dict[str, str]:
    interval = layout.USUAL_SAMPLE_BYTES if options.sample_bytes is None else options.sample_bytes
    return {
        namespace.VARIABLE: space.name,
        SAMPLE_BYTES: str(interval),
        NO_PYTHON: str(int(options.no_python)),
        _TOKEN: os.urandom(8).hex(),
    }


def name_of(pid: int) -> str:
    return f"{fit(status.read_status(pid).get('Name', 'process'), 40)} (PID {pid})"


def shm_folder_of(target: Attachment) -> Path:
    """The process's own /dev/shm, by a path that stays valid after the process has ended."""
    folder = os.open(f"/proc/{target.runtime.thread_id}/root", os.O_PATH)
    try:
        # A link in a container could lead to any folder of ours.
        for name in namespace.SHM_FOLDER.parts[1:]:
            folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise TraceError("it has no folder /dev/shm; mount a tmpfs there") from error
    return Path(f"/proc/self/fd/{folder}")


def _check_same_attachment(pid: int, present: dict[str, str], wanted: dict[str, str]) -> None:
    if any(present.get(name) != value for name, value in wanted.items()):
        raise TraceError(
            f"it is already attached, with other settings; run `itt-collector detach {pid}` first"
        )


def attach(options: argparse.Namespace) -> int:
    space = namespace.Namespace.from_environment()
    variables = new_variables(space, options)
    with explained(f"attach to {options.pid}"):
        target = Attachment(options.pid, trusts_seccomp=options.trust_seccomp)
        name = name_of(target.pid)
        if target.runtime.has_other_agent():
            raise TraceError("it already has the agent, from its start; see `itt-collector doctor`")
        target.undo_if_unfinished()
        if present := target.variables():
            asked = [namespace.VARIABLE, *[SAMPLE_BYTES] * (options.sample_bytes is not None)]
            asked += [NO_PYTHON] * options.no_python
            _check_same_attachment(target.pid, present, {each: variables[each] for each in asked})
            say(f"{name} is already attached")
            return 0
        folder = shm_folder_of(target)
        is_private = not folder.samefile(namespace.SHM_FOLDER)
        if is_private and not (folder / f"{space.name}.daemon").exists():
            raise TraceError(
                "it has a /dev/shm of its own, where no daemon would see it; add --for TIME"
            )
        target.attach(variables)
    say(f"attached to {name}; one thread was held for {target.longest_hold * 1000:.0f} ms")
    if not is_private and space.daemon() is None:
        say("no daemon is running yet; start one with `itt-collector serve`")
    return 0


def detach_family(
    pid: int,
    variables: dict[str, str],
    *,
    trusts_seccomp: bool,
    relatives: Sequence[int] = (),
    releases: bool = False,
) -> int:
    """Detaches a process, and the children that it has forked since. Returns how many processes.

    `relatives` are others that may have inherited the attachment, such as orphans.
    """
    seen: set[int] = set()
    count, failures = 0, []
    # A process that is still attached may fork another meanwhile.
    while new := [p for p in (pid, *descendants(pid), *relatives) if p not in seen]:
        seen.update(new)
        count_before = count
        for each in attached_with(variables, new):
            try:
                with explained(f"detach {each}"):
                    target = Attachment(each, trusts_seccomp=trusts_seccomp)
                    target.detach()
                    count += 1
                    if releases:
                        target.release()
            except UserError as error:
                if not status.has_ended(each) and any(attached_with(variables, [each])):
                    failures.append(f"{error}; it is still attached")
        if count == count_before:
            break
    if failures:
        raise UserError("\n".join(failures))
    return count


def detach(options: argparse.Namespace) -> int:
    with explained(f"detach {options.pid}"):
        target = Attachment(options.pid)
        name = name_of(target.pid)
        if not (variables := target.variables()):
            if target.runtime.has_other_agent():
                raise TraceError("it has had the agent from its start; try `itt-collector pause`")
            if not target.runtime.status():
                raise TraceError("it is not attached")
            say(f"{name} is already detached")
            return 0
    children = detach_family(target.pid, variables, trusts_seccomp=options.trust_seccomp) - 1
    others = f" and {counted(children, 'child', 'children')}" if children > 0 else ""
    say(f"detached {name}{others}")
    return 0

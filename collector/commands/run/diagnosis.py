"""Explains why a command, or a program that it names, gave no events."""

import os
import re
import shutil

from collector.model import Process, Report
from collector.namespace import SHM_FOLDER, is_shm_full

_MOST_INTERPRETERS = 4  # a script's interpreter can itself be a script
_MOST_WORDS = 20  # of a command line, that are looked up as programs
_LIBRARY = re.compile(r"\.so(\.|$)")


def _interpreter(line: bytes) -> str | None:
    """The program that a #! line names, looking through `env`."""
    words = list(map(os.fsdecode, line[2:].split())) or [""]
    if os.path.basename(words[0]) != "env":
        return words[0]
    return next((shutil.which(w) for w in words[1:] if w[0] != "-" and "=" not in w), None)


def file_run_by(command: str) -> str | None:
    """The real path of the executable that a command runs: for a script, its interpreter."""
    path = shutil.which(command)
    for _ in range(_MOST_INTERPRETERS):
        if not path or not os.path.isfile(path):
            break
        try:
            with open(path, "rb") as file:
                line = file.readline(256)
        except OSError:  # one may be allowed to run it, and not to read it
            line = b""
        if not line.startswith(b"#!"):
            return os.path.realpath(path)
        path = _interpreter(line)
    return None


def executable_of(process: Process) -> str:
    """The path of a process's executable.

    That is not always its first module, because a forked child lists them in another order.
    """
    paths = [
        os.fsdecode(module.raw_path) for module in process.modules if module.source == "loader"
    ]

    def unlikeliness(path: str) -> tuple[bool, bool]:
        name = os.path.basename(path)
        return bool(_LIBRARY.search(name)), name != (process.executable or process.program)

    return min(paths, key=unlikeliness, default="")


def programs_named_in(command: list[str], *, on_path: bool = False) -> set[str]:
    """The executables that a command's arguments name: by a path, or with `on_path` also by a name.

    A wrapper such as `env` or `sh -c` has events of its own. Those would hide that the program
    which it was told to run gave none.
    """
    words = re.findall(r"[^\s;&|()'\"]+", " ".join(command[1:]))
    words = [word for word in words if on_path or "/" in word][:_MOST_WORDS]
    return {os.path.realpath(path) for path in map(shutil.which, words) if path}


def obstacles(commands: list[str], *, malloc: bool) -> list[str]:
    """For each of these programs that the agent cannot enter, or is blind in, a sentence on why."""
    if not (paths := list(filter(None, map(file_run_by, commands)))):
        return []
    from collector.commands.run.program_file import obstacle_in  # pyelftools is slow to load

    return [found.cause for path in paths if (found := obstacle_in(path, malloc=malloc))]


def why_no_events(command: str, *, malloc: bool) -> str:
    if causes := obstacles([command], malloc=malloc):
        return causes[0]
    if is_shm_full():
        return f"{SHM_FOLDER} is full"
    return f"{command} made no ITT call that the agent records" + (
        " and never called malloc" * malloc
    )


def _has_anything_to_report(process: Process) -> bool:
    return bool(
        process.heaps
        or process.counters
        or process.module_loads["itt"]
        or process.records
        or process.threads
        or process.spans
        or any(process.span_anomalies)
        or process.histograms
        or process.was_paused
        or not process.complete
    )


def is_silent(report: Report) -> bool:
    """Whether no process has anything to report."""
    return not any(map(_has_anything_to_report, report.processes))


def explain_absences(report: Report, command: list[str], *, malloc: bool) -> str | None:
    seen = {module.path for process in report.processes for module in process.modules}
    causes = "; ".join(obstacles(sorted(programs_named_in(command) - seen), malloc=malloc))
    if is_silent(report):
        return f"no events were seen: {causes or why_no_events(command[0], malloc=malloc)}"
    return f"perhaps not seen: {causes}" if causes else None

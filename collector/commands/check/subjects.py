"""Picks the processes that a check judges, from among the shells and tools around them.

A test suite runs many programs that are not under test. Their leaks must not fail the check, and
their events must not let it pass when the program under test went unseen.
"""

import posixpath
import re

from collector.commands.run.diagnosis import executable_of, file_run_by, programs_named_in
from collector.model import Process

_WRAPPER = re.compile(
    r"(?:a|ba|da|k|z|c|tc|fi|mk)?sh|busybox|env|g?make|ninja|[cx]make|ctest|cargo|timeout|time|nice"
    r"|nohup|setsid|stdbuf|xargs|taskset|setarch|flock|unshare|chrt|ionice|numactl"
)
_SYSTEM_FOLDER = re.compile(r"(?:/usr)?/(?:s?bin|lib(?:exec|64)?)/")


def _is_wrapper(path: str) -> bool:
    return bool(_WRAPPER.fullmatch(posixpath.basename(path)))


class Subjects:
    def __init__(self, command: list[str], programs: list[str]) -> None:
        """`programs` are the names that were given with --program."""
        self._programs = programs
        self._command_file = file_run_by(command[0])
        self._named_files = set(map(file_run_by, programs_named_in(command, on_path=True)))

    def _is_own(self, path: str) -> bool:
        return path == self._command_file or not _SYSTEM_FOLDER.match(path)

    def may_include(self, executable: str) -> bool:
        """False if a process of this file will not be judged, so that its scan can be skipped."""
        is_candidate = self._is_own(executable) or executable in self._named_files
        # A program that was started through the loader has the loader as its executable.
        is_loader = posixpath.basename(executable).startswith("ld-")
        return bool(self._programs) or is_loader or (is_candidate and not _is_wrapper(executable))

    def may_be_hidden_by(self, path: str) -> bool:
        """Whether it matters that this program ran unseen. A wrapper may have run any other."""
        if _is_wrapper(path):
            return True
        if self._programs:
            return posixpath.basename(path) in self._programs
        return self.may_include(path)

    def among(self, processes: list[Process]) -> list[Process]:
        """The user's own programs, or else the system's programs that the command line names."""
        if self._programs:
            return [process for process in processes if any(map(process.is_named, self._programs))]
        paths = {process.id: executable_of(process) for process in processes}
        candidates = [process for process in processes if not _is_wrapper(paths[process.id])]
        own = [process for process in candidates if self._is_own(paths[process.id])]
        return own or [process for process in candidates if paths[process.id] in self._named_files]

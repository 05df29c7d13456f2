"""Keeps a capture of each ended process in the state directory, within a budget."""

import contextlib
import re
import time
from collections import deque
from pathlib import Path

from collector import capture
from collector.errors import UserError, reason, say
from collector.model import Process, Report
from collector.output import check_writable, write_file

MOST_CAPTURES = 1000
MOST_BYTES = 256 << 20
_SUFFIX = ".capture"


class ExitArchive:
    def __init__(self, state_folder: str) -> None:
        self._folder = Path(state_folder, "exits")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = sorted(
                (path.stat().st_mtime, path) for path in self._folder.glob(f"*{_SUFFIX}")
            )
            self._oldest_first = deque((path, path.stat().st_size) for _, path in found)
        except OSError as error:
            raise UserError(f"cannot use {state_folder} for state: {reason(error)}") from error
        check_writable(str(self._folder / "capture"))

    def add(self, process: Process) -> None:
        # The program's name is the target's text, and must not steer the path.
        program = re.sub(r"[^A-Za-z0-9_]+", "-", process.program).strip("-")[:64] or "program"
        path = self._folder / f"{program}.{process.id}{_SUFFIX}"
        data = capture.encode(Report(time.time(), (process,)))
        try:
            write_file(str(path), [data])
        except UserError as error:
            say(str(error))
            return
        self._oldest_first.append((path, len(data)))
        while len(self._oldest_first) > 1 and (
            len(self._oldest_first) > MOST_CAPTURES
            or sum(size for _, size in self._oldest_first) > MOST_BYTES
        ):
            with contextlib.suppress(OSError):
                self._oldest_first.popleft()[0].unlink()

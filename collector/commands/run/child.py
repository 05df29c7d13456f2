"""The command that `run` starts: its signals, its exit status and what it leaves running."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from collector.base.errors import UserError, reason
from collector.base.threads import live_folder

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_AWAITED = _FORWARDED | {signal.SIGCHLD}
_STOPPING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_GROUP_DELIVERY_SECONDS = 0.02


def _as_script(command: str) -> str | None:
    """Shells run a text file that has no #! line, so we do too."""
    if path := shutil.which(command):
        with Path(path).open("rb") as file:
            return None if b"\0" in file.read(128) else path
    return None


class _Witness:
    """An idle process in our group, with our signals blocked. If one is pending for it too, then
    that was sent to the whole group, and the child already has it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def _start(self) -> None:
        with contextlib.suppress(OSError):
            # It ends when we do, at the end of its input.
            self._process = subprocess.Popen(
                ["cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
            )

    def also_received(self, number: int) -> bool:
        if not self._process:
            return False
        time.sleep(_GROUP_DELIVERY_SECONDS)
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{self._process.pid}/status").read_text()
            if int(status.split("ShdPnd:")[1].split()[0], 16) >> (number - 1) & 1:
                signal.sigtimedwait({number}, 0)  # `timeout` signals us, and then our group
                self.close()
                self._start()
                return True
        return False


class Child:
    """Must be made before any thread, so that all of them inherit the blocked signals."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        # While SIGCHLD is ignored, the kernel keeps no exit status.
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        def restore_signals() -> None:
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def start(arguments: list[str]) -> subprocess.Popen[bytes]:
            try:
                return subprocess.Popen(
                    arguments, env=environment, close_fds=False, preexec_fn=restore_signals
                )
            except OSError as error:
                if error.errno != errno.ENOEXEC or not (script := _as_script(arguments[0])):
                    raise
                return start(["/bin/sh", script, *arguments[1:]])

        try:
            self._process = start(command)
        except OSError as error:
            # The statuses are the shell's.
            missing = error.errno == errno.ENOENT
            why = "command not found" if missing else reason(error)
            if missing and Path(command[0]).is_file() and "/" in command[0]:
                why = "its interpreter was not found"
            raise UserError(f"cannot run {command[0]}: {why}", 127 if missing else 126) from error
        self._witness = _Witness()
        self.was_interrupted = False  # we were told to stop, after it had ended

    def _has_its_own(self, number: int) -> bool:
        return self._witness.also_received(number) and os.getpgid(self._process.pid) == os.getpgrp()

    def supervise(self, on_exit: Callable[[], object], on_late_stop: Callable[[], object]) -> None:
        """Forwards signals from a thread. Once the child has ended, they are meant for us."""

        def forward() -> None:
            while self._process.returncode is None:
                number = signal.sigwait(_AWAITED)
                if number != signal.SIGCHLD and not self._has_its_own(number):
                    self._process.send_signal(number)
                self._process.poll()
            self._witness.close()
            on_exit()
            while True:
                if signal.sigwait(_AWAITED) in _STOPPING:
                    self.was_interrupted = True
                    on_late_stop()

        threading.Thread(target=forward, name="signals", daemon=True).start()

    def wait(self) -> int:
        """The exit status as a shell gives it."""
        code = self._process.wait()
        return 128 - code if code < 0 else code

    def killed_by(self) -> int:
        """The signal's number, or 0."""
        return max(0, -self._process.wait())


def processes_with_variable(name: str, value: str) -> set[int]:
    """Finds orphaned descendants. Adopting them instead would change their parent's id."""
    entry = f"{name}={value}\0".encode()
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc") if Path("/proc").is_dir() else []):
        with contextlib.suppress(OSError):
            if entry in (live_folder(int(pid)) / "environ").read_bytes():
                found.add(int(pid))
    return found

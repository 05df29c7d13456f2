"""The command that `run` starts: its signals, its exit status and what it leaves running."""

import contextlib
import errno
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from collector.errors import UserError, reason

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
# The terminal sends these to the whole foreground group, so the child already has its own.
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL


class Child:
    """Must be made before any thread, so that all of them inherit the blocked signals."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        # While SIGCHLD is ignored, the kernel keeps no exit status.
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        def restore_signals() -> None:
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            self._process = subprocess.Popen(
                command, env=environment, close_fds=False, preexec_fn=restore_signals
            )
        except OSError as error:
            # The statuses are the shell's.
            missing = error.errno == errno.ENOENT
            why = "command not found" if missing else reason(error)
            if missing and Path(command[0]).is_file() and "/" in command[0]:
                why = "its interpreter was not found"
            raise UserError(f"cannot run {command[0]}: {why}", 127 if missing else 126) from error

    def supervise(self, on_exit: Callable[[], object], on_late_stop: Callable[[], object]) -> None:
        """Forwards signals from a thread. Once the child has ended, they are meant for us."""

        def forward() -> None:
            while self._process.returncode is None:
                received = signal.sigwaitinfo(_AWAITED)
                number = received.si_signo
                echoed = received.si_pid == self._process.pid or (
                    number in _FROM_TERMINAL and received.si_code == _SENT_BY_KERNEL
                )
                if number != signal.SIGCHLD and not echoed:
                    self._process.send_signal(number)
                self._process.poll()
            on_exit()
            while True:
                if signal.sigwait(_AWAITED) in _STOPPING:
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
            if entry in Path("/proc", pid, "environ").read_bytes():
                found.add(int(pid))
    return found

"""The command that `run` or `check` starts: its signals, its exit status and its descendants.

A signal that is sent to us is meant for the command, which must get it exactly once.
"""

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
# How long a signal to a whole process group may take to reach its other members.
_GROUP_DELIVERY_SECONDS = 0.02
_PEEK_AT_END = os.WEXITED | os.WNOHANG | os.WNOWAIT


def _as_script(command: str) -> str | None:
    """The command's path if it is a text file. A shell runs one without a #! line, so we do too."""
    if path := shutil.which(command):
        with Path(path).open("rb") as file:
            return None if b"\0" in file.read(128) else path
    return None


class _Witness:
    """Tells whether a signal was sent to us alone, or to our whole process group.

    The kernel does not say which. It matters because the command is in the group, and must not get
    a signal such as Ctrl-C's a second time from us. So we keep an idle process in the group, with
    these signals blocked. A signal that is pending for that process too went to the whole group.
    """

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
            # `cat` waits on a pipe from us, so it ends when we do, however we end.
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
                # `timeout` signals us and then our group, so a second one may be waiting for us.
                signal.sigtimedwait({number}, 0)
                # A pending signal cannot be cleared from outside, so a new witness takes over.
                self.close()
                self._start()
                return True
        return False


class Child:
    """The running command.

    It blocks the signals that it forwards. So it must be made before any other thread, which then
    inherits that.
    """

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        # Our caller may have ignored SIGCHLD, and then the kernel would keep no exit status.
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
            # A shell gives 127 for a command that is not found, and 126 for one that cannot run.
            missing = error.errno == errno.ENOENT
            why = "command not found" if missing else reason(error)
            if missing and Path(command[0]).is_file() and "/" in command[0]:
                why = "its interpreter was not found"
            raise UserError(f"cannot run {command[0]}: {why}", 127 if missing else 126) from error
        self._witness = _Witness()
        self.was_interrupted = False  # whether we were told to stop after the command had ended

    def _has_received(self, number: int) -> bool:
        return self._witness.also_received(number) and os.getpgid(self._process.pid) == os.getpgrp()

    def _has_ended(self) -> bool:
        """Popen.poll would also report the stop of a scan at exit, and take it for the end."""
        news = os.waitid(os.P_PID, self._process.pid, _PEEK_AT_END)
        if not news or news.si_code == os.CLD_TRAPPED:
            return False
        self._process.wait()
        return True

    def supervise(self, on_exit: Callable[[], object], on_late_stop: Callable[[], object]) -> None:
        """Starts a thread that forwards signals until the command ends, and then calls `on_exit`.

        After that, a signal that asks to stop is meant for us, and calls `on_late_stop`.
        """

        def forward() -> None:
            while not self._has_ended():
                number = signal.sigwait(_AWAITED)
                if number != signal.SIGCHLD and not self._has_received(number):
                    with contextlib.suppress(PermissionError):  # it has become another user's
                        os.kill(self._process.pid, number)
            self._witness.close()
            on_exit()
            while True:
                if signal.sigwait(_AWAITED) in _STOPPING:
                    self.was_interrupted = True
                    on_late_stop()

        threading.Thread(target=forward, name="signals", daemon=True).start()

    def wait(self) -> int:
        """Returns the command's exit status, as a shell would give it."""
        code = self._process.wait()
        return 128 - code if code < 0 else code

    def killed_by(self) -> int:
        """The number of the signal that ended the command, or 0."""
        return max(0, -self._process.wait())


def processes_with_variable(name: str, value: str) -> set[int]:
    """The PIDs of the processes that have this variable, which finds even orphaned descendants.

    Adopting the orphans as a subreaper would find them too, but would change their getppid().
    """
    entry = f"{name}={value}\0".encode()
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc") if Path("/proc").is_dir() else []):
        with contextlib.suppress(OSError):
            if entry in (live_folder(int(pid)) / "environ").read_bytes():
                found.add(int(pid))
    return found

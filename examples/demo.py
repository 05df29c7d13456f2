"""Starts a daemon and the example service, opens the dashboard, and shows figures until Ctrl-C.

It uses the installed command only, as you would: `serve`, `env` and `report`.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

COMMAND = str(Path(sys.executable).with_name("itt-collector"))
USUAL_PORT = 10770
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
SHOWN_SECTIONS = ("Domain", "Leak suspects", "Top sites by unfreed", "Counters")
CLEAR_SCREEN = "\x1b[H\x1b[2J"


def free_port() -> int:
    """The usual port, or 0 (any free port) if something already listens on it."""
    with socket.socket() as probe:
        return 0 if probe.connect_ex(("127.0.0.1", USUAL_PORT)) == 0 else USUAL_PORT


def unblock_signals() -> None:
    """Runs in each child, which would otherwise inherit the signals that `main` blocks."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@contextlib.contextmanager
def started(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Runs a command until the end of the `with` block.

    It gets its own process group, so that Ctrl-C reaches only this script, which then stops the
    service before the daemon.
    """
    options |= {"text": True, "process_group": 0, "preexec_fn": unblock_signals}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def output_of(*arguments: str) -> str:
    return subprocess.run([COMMAND, *arguments], stdout=subprocess.PIPE, text=True).stdout


def show(url: str) -> None:
    """Prints the main sections of the daemon's text report."""
    heading, *sections = output_of("report", url, "--top", "1").strip().split("\n\n")
    shown = [heading, *(section for section in sections if section.startswith(SHOWN_SECTIONS))]
    lines, footer = "\n\n".join(shown).splitlines(), f"The dashboard is at {url}/   Ctrl-C stops."
    if sys.stdout.isatty():
        lines = lines[: shutil.get_terminal_size().lines - 3]
        print(CLEAR_SCREEN + "\n".join([*lines, "", footer]), flush=True)
    else:
        print("\n".join([*lines, "", footer, ""]), flush=True)


def open_in_browser(url: str) -> None:
    """Opens the dashboard, but only on a desktop. A text browser would take over the terminal."""
    has_desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_desktop and sys.stdout.isatty() and shutil.which("xdg-open"):
        subprocess.Popen(
            ["xdg-open", url],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=unblock_signals,
        )


def main(service: str) -> None:
    os.environ.setdefault("ITT_COLLECTOR_NAMESPACE", f"itt-demo-{os.getpid()}")
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    serve = [COMMAND, "serve", "--no-state", "--listen", f"127.0.0.1:{free_port()}"]
    with started(serve, stderr=subprocess.PIPE) as daemon:
        greeting = daemon.stderr.readline() if daemon.stderr else ""
        if not (url := re.search(r"serving (\S+)", greeting)):
            sys.exit(greeting.strip() or "the daemon did not start")
        variables = dict(line.split("=", 1) for line in output_of("env").splitlines())
        with started([service], env=os.environ | variables):
            open_in_browser(url[1])
            while not signal.sigtimedwait(STOP_SIGNALS, 1):
                show(url[1])
    print("\nThe demo has stopped.")


if __name__ == "__main__":
    main(sys.argv[1])

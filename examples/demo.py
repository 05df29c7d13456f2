"""Starts a daemon and the example services, opens the dashboard, and shows figures until Ctrl-C.

It uses the installed command only, as you would: `serve`, `env`, `report` and `scan`.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

COMMAND = str(Path(sys.executable).with_name("itt-collector"))
USUAL_PORT = 10770
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
EXAMPLES = Path(__file__).resolve().parent
NODE_FLAGS = ("--perf-basic-prof", "--interpreted-frames-native-stack")
SECONDS_PER_LOOK, LOOKS_PER_SCAN = 3, 5
SHOWN_SECTION = re.compile(r".* \((pid|\d+ running)|Leak suspects")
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
    services before the daemon.
    """
    options |= {"text": True, "process_group": 0, "preexec_fn": unblock_signals}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def output_of(*arguments: str) -> str:
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True).stdout


def environment(*flags: str) -> dict[str, str]:
    return os.environ | dict(line.split("=", 1) for line in output_of("env", *flags).splitlines())


def start_services(running: contextlib.ExitStack, annotated_service: str) -> None:
    """One in C with ITT annotations, one in Python, and one for node if that is installed."""
    running.enter_context(started([annotated_service], env=environment()))
    # Close samples show a slow leak within seconds. In production, the default costs less.
    sampled = environment("--malloc", "--sample-bytes=32K")
    running.enter_context(started([sys.executable, str(EXAMPLES / "shop.py")], env=sampled))
    if node := shutil.which("node"):
        folder = running.enter_context(tempfile.TemporaryDirectory())  # node leaves a log there
        command = [node, *NODE_FLAGS, str(EXAMPLES / "thumbnails.js")]
        service = running.enter_context(started(command, env=sampled, cwd=folder))
        running.callback(Path(f"/tmp/perf-{service.pid}.map").unlink, missing_ok=True)


def scan_suspects(url: str) -> None:
    """Scans those of the shop's workers that have a suspect, to see whether its blocks are lost."""
    report = output_of("report", url, "--format=json", "--top=5")
    for process in json.loads(report)["processes"] if report else ():
        if "shop" in process["program"] and any(site["suspect"] for site in process["sites"]):
            output_of("scan", str(process["pid"]))


def show(url: str) -> None:
    """Prints how the daemon's text report begins for each program, and its leak suspects."""
    text = output_of("report", url, "--top", "2").strip()
    sections = re.split("\n\n+", text)
    shown = [section for section in sections if SHOWN_SECTION.match(section)]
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
        with contextlib.ExitStack() as running:
            start_services(running, service)
            open_in_browser(url[1])
            for looks in itertools.count(1):
                if signal.sigtimedwait(STOP_SIGNALS, SECONDS_PER_LOOK):
                    break
                if looks % LOOKS_PER_SCAN == 0:
                    scan_suspects(url[1])
                show(url[1])
    print("\nThe demo has stopped.")


if __name__ == "__main__":
    main(sys.argv[1])

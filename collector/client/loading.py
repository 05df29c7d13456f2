"""Loads a report from a command's SOURCE.

That is a capture, a daemon's URL or a state directory. With none, it is the local daemon.
"""

import os
import re
import threading
import time
import urllib.parse
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from collector.analysis.selection import Selection, no_known_exit
from collector.base.errors import UserError
from collector.client.credentials import without_password
from collector.client.download import download, local_url
from collector.model import Report
from collector.namespace import Namespace
from collector.storage import capture
from collector.storage.exits import last_exit_among
from collector.storage.post_mortems import last_exit_in
from collector.storage.state_folder import default_state_folder

Result = TypeVar("Result")

_BRIEF_PATIENCE_SECONDS = 10
HOW_TO_START = "start a process with: env $(itt-collector env --malloc) CMD"


def daemon_url(source: str | None) -> str | None:
    """The URL of the daemon that `source` means, or None if it is a file or a directory."""
    if source is None:
        return local_url()
    if source.lower().startswith(("http://", "https://")):
        return source
    if re.fullmatch(r"[^/]+:[0-9]+", source) and not Path(source).exists():
        return f"http://{source}"
    return None


def ask(url: str, query: dict[str, str]) -> Report:
    return download(url, urllib.parse.urlencode(query, errors="replace"))


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Runs `work` in a thread that, unlike an executor's, cannot delay our exit if it hangs."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="download", daemon=True).start()
    return future


def load_brief(url: str, *, with_post_mortems: bool = False) -> Report:
    """A report without sites and stacks, which a daemon gives at once however many it holds."""
    query = {"sites": "none"} | ({"post_mortems": "1"} if with_post_mortems else {})
    try:
        return in_background(lambda: ask(url, query)).result(_BRIEF_PATIENCE_SECONDS)
    except TimeoutError as error:
        raise UserError(
            f"the daemon at {without_password(url)} has not answered in "
            f"{_BRIEF_PATIENCE_SECONDS} s; it is stopped or overloaded"
        ) from error


def load(source: str | None, selection: Selection) -> Report:
    if url := daemon_url(source):
        report = ask(url, selection.query())
        if not report.processes and selection.query():
            report = ask(url, {})  # so that the error can list what there is
    elif os.path.isdir(str(source)):
        raise UserError(
            f"{source} is a directory; read a state directory with `report --last-exit NAME`"
        )
    else:
        report = capture.load(str(source))
    return selection.require(report)


def _state_of_stopped_daemon() -> str | None:
    """The namespace's default state directory, if it has one and no daemon runs."""
    space = Namespace.from_environment()
    folder = default_state_folder(space.name)
    return str(folder) if folder and os.path.isdir(folder) and space.daemon() is None else None


def load_last_exit(source: str | None, program: str) -> Report:
    source = source or _state_of_stopped_daemon()
    if url := daemon_url(source):
        report = ask(url, {"last_exit": program})
    elif os.path.isdir(str(source)):
        process = last_exit_in(str(source), program)
        report = Report(time.time(), (process,) if process else ())
    else:
        report = capture.load(str(source))
    if not (process := last_exit_among(report.processes, program)):
        raise no_known_exit(program, report)
    return Report(report.taken_at, (process,))

"""Starts the symbol worker, sends it requests, and ends it."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from typing import Any

import msgpack

from collector.environment import without_agent
from collector.symbols.request import Request

_REPLY_SECONDS = 300
_EXIT_SECONDS = 2


class WorkerDiedError(Exception):
    """The worker crashed, or was killed, before it answered."""


class WorkerProcess:
    """One thread may call `ask`. Any thread may call `stop`."""

    def __init__(self) -> None:
        # Once the worker has become `nobody`, a daemon without CAP_KILL may not signal it. So the
        # worker has the kernel kill it when this pipe closes: see confinement.die_with.
        theirs, ours = os.pipe()
        self._lifeline = open(ours, "wb", buffering=0)  # noqa: SIM115 (`stop` closes it)
        self._stopping = threading.Lock()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "collector.symbols.worker", str(theirs)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs],
                env=without_agent(os.environ),
                start_new_session=True,  # so that Ctrl-C in our terminal does not reach it
            )
        finally:
            os.close(theirs)

    def ask(self, request: Request) -> Any:
        """Returns the worker's reply. Raises WorkerDiedError, or TimeoutError if it hangs."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        unpacker, poller = msgpack.Unpacker(max_buffer_size=0, use_list=False), select.poll()
        poller.register(replies, select.POLLIN)
        try:
            unsent = memoryview(msgpack.packb(request))
            while unsent:
                unsent = unsent[requests.write(unsent) :]
        except BrokenPipeError as error:
            raise WorkerDiedError from error
        while poller.poll(_REPLY_SECONDS * 1000):
            if not (data := os.read(replies.fileno(), 1 << 16)):
                raise WorkerDiedError
            unpacker.feed(data)
            for reply in unpacker:
                return reply
        raise TimeoutError

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        with self._stopping:
            self._lifeline.close()
            # The signal reaches a worker that is still starting, and its helper that opens files.
            # Until we have waited for the worker, no other group can get its number.
            if self._process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            # A worker that is stuck in a dead file system must not keep the daemon from stopping.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)

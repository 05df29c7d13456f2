"""Real services under load: `scan` finds no false leak in them, and finds a planted one."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from support import postgresql
from support.builder import PLUGIN, PROGRAMS
from support.outside import eventually, require, require_library
from support.product import children

pytestmark = pytest.mark.slow

HTTP_REQUEST = b"GET / HTTP/1.0\r\n\r\n"
REDIS_REQUEST = b"""lpush list item\nltrim list 0 999\nxadd stream maxlen 500 * a b
eval "return redis.call('zadd', 'z', math.random(), cjson.encode({redis.call('time')}))" 0
quit\n"""
NGINX_SETTINGS = """daemon off; pid pid; error_log stderr; events {{}}
http {{ access_log off; gzip on; server {{ listen 127.0.0.1:{port}; return 200 "$request"; }} }}"""


def exchange(port, request):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 60) as client:
        client.sendall(request)
        return client.makefile("rb").read()
    return None


class Trial:
    """Starts a service with programs/scan/planted_leak.c in it, and scans it under load."""

    def __init__(self, folder, spawn, scan, scans):
        self.folder, self._spawn, self._scan, self._scans = folder, spawn, scan, scans
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.started = []

    def variables(self, preload=""):
        return {
            "LD_PRELOAD": f"{self.folder}/plant.so {preload}",
            "PLANT_LEAK": f"{self.folder}/trigger",
        }

    def start(self, *command, preload=""):
        variables = self.variables(preload)
        options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "process_group": 0}
        self.started.append(self._spawn(*map(str, command), variables=variables, **options))
        return self.started[-1].pid

    @contextlib.contextmanager
    def load(self, request):
        """Every request must be answered, scans or not."""
        eventually(lambda: exchange(self.port, request))
        answers, is_over = [], threading.Event()

        def ask():
            while not is_over.wait(0.002):
                answers.append(bool(exchange(self.port, request)))

        client = threading.Thread(target=ask)
        client.start()
        try:
            eventually(lambda: len(answers) > 20)
            yield
        finally:
            is_over.set()
            client.join()
        assert all(answers)

    def judge(self, pid):
        for _ in range(self._scans):
            found = self._scan(pid, status=(0, 1))["scan"]
            assert found["examined_blocks"] > 10
            assert found["lost_bytes"] == 0, found["sizes"]
        (self.folder / "trigger").touch()

        def planted():
            sizes = self._scan(pid, status=(0, 1))["scan"]["sizes"]
            return sum(row["blocks"] for row in sizes if row["size"] == 3000)

        # An old pointer to memory that malloc has since handed out again hides a block.
        assert 50 <= eventually(planted) <= 100


@pytest.fixture
def trial(build, spawn, scan, scaled):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)  # some services run as another user
        (folder / "plant.so").write_bytes(build("scan/planted_leak.c", *PLUGIN).read_bytes())
        made = Trial(folder, spawn, scan, scaled(1, 100))
        yield made
        for process in made.started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_redis(trial):
    flags = ("--port", trial.port, "--bind", "127.0.0.1", "--save", "")
    # Debian's build is linked to jemalloc. With libc loaded first, it uses glibc's malloc.
    pid = trial.start(require("redis-server"), *flags, preload=require_library("libc.so.6"))
    with trial.load(REDIS_REQUEST):
        trial.judge(pid)


def test_nginx(trial):
    (trial.folder / "settings").write_text(NGINX_SETTINGS.format(port=trial.port))
    pid = trial.start(require("nginx", "/usr/sbin/nginx"), "-p", trial.folder, "-c", "settings")
    with trial.load(HTTP_REQUEST):
        trial.judge(*children(pid))


def test_cpython(trial):
    pid = trial.start(sys.executable, PROGRAMS / "scan/service.py", trial.port)
    with trial.load(HTTP_REQUEST):
        trial.judge(pid)


def test_node(trial):
    pid = trial.start(require("node"), PROGRAMS / "scan/service.js", trial.port)
    with trial.load(HTTP_REQUEST):
        trial.judge(pid)


def test_jvm(trial):
    # A heap of this size is put at 4 GiB, an address that libc's data also holds as a number.
    pid = trial.start(require("java"), "-Xmx2g", PROGRAMS / "scan/Service.java", trial.port)
    with trial.load(HTTP_REQUEST):
        trial.judge(pid)


def test_postgresql(trial, spawn):
    with postgresql.under_load(spawn, trial.variables()) as server:
        trial.judge(server.backend())

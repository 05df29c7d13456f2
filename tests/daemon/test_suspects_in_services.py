"""Real services under load have no leak suspect, until a leak is planted in them.

An ordinary run watches each for a few seconds, sampled. With --stress, each is watched for minutes,
in both modes.
"""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support import postgresql
from support.builder import PLUGIN, PROGRAMS
from support.outside import eventually, require
from support.product import fetch, functions

pytestmark = pytest.mark.slow

# Keys that expire, a capped list, a capped stream and a sorted set whose members come and go.
REDIS_SCRIPT = """
math.randomseed(redis.call('time')[2])
for _ = 1, 10 do
  local value = string.rep('x', math.random(2000))
  redis.call('set', 'key' .. math.random(3000), value, 'px', math.random(4000))
  redis.call('lpush', 'list', value)
  redis.call('zadd', 'set', math.random(), math.random(1000))
  redis.call('zrem', 'set', math.random(1000))
end
redis.call('ltrim', 'list', 0, 999)
redis.call('xadd', 'stream', 'maxlen', 200, '*', 'field', 'value')"""


class Watch:
    """Gives a service the agent and a leak that waits for its trigger, and judges its suspects."""

    def __init__(self, folder, daemon, variables, healthy_seconds):
        self._daemon, self._healthy_seconds = daemon, healthy_seconds
        self._folder, self._trigger = folder, folder / "trigger"
        agent = shutil.copy(variables["LD_PRELOAD"], folder)
        own = {"LD_PRELOAD": agent, "INTEL_LIBITTNOTIFY64": agent, "PLANT_LEAK": str(self._trigger)}
        self.variables = variables | own | {"ITT_COLLECTOR_MAX_WAIT_MS": "10000"}

    def preload(self, library):
        self.variables["LD_PRELOAD"] += f" {shutil.copy(library, self._folder)}"

    def _suspects(self):
        sites = (site for process in self._daemon.processes(top=20) for site in process["sites"])
        return [(functions(site), site["suspect"]) for site in sites if site["suspect"]]

    def judge(self, keep_busy=time.sleep):
        """`keep_busy` is called with a number of seconds, between two looks."""
        healthy_until = time.monotonic() + self._healthy_seconds
        while time.monotonic() < healthy_until:
            keep_busy(3)
            assert self._suspects() == []
        self._trigger.touch()
        found = eventually(lambda: keep_busy(3) or self._suspects(), 180)
        assert [stack for stack, _ in found if "planted_hoard" not in stack] == []


def pytest_generate_tests(metafunc):
    modes = {"sampled": "512K"} | ({"exact": "0"} if metafunc.config.getoption("stress") else {})
    metafunc.parametrize("sample_bytes", modes.values(), ids=modes)


@pytest.fixture
def watch(daemon, product, sample_bytes, scaled):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # PostgreSQL runs as another user
        variables = product.variables("--malloc", f"--sample-bytes={sample_bytes}")
        yield Watch(Path(folder), daemon, variables, scaled(9, 120))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def wait_for(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(port))) == 0

    eventually(listens)


def test_redis(watch, build, spawn):
    watch.preload(build("heap/planted_hoard.c", *PLUGIN, "-DLEAKED_BYTES=10000"))
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL}
    settings = ("--port", port, "--bind", "127.0.0.1", "--save", "")
    spawn(require("redis-server"), *settings, variables=watch.variables, **quiet)
    wait_for(port)
    client = (require("redis-cli"), "-p", port, "-e", "-r", "-1", "-i", "0.005")
    load = spawn(*client, "eval", REDIS_SCRIPT, "0", **quiet)
    watch.judge()
    assert load.poll() is None


def test_postgresql(watch, build, spawn):
    watch.preload(build("heap/planted_hoard.c", *PLUGIN, "-DLEAKED_BYTES=1000"))
    with postgresql.under_load(spawn, watch.variables):
        watch.judge()


def test_a_python_service(watch, spawn):
    port = free_port()
    spawn(sys.executable, PROGRAMS / "heap/web_service.py", port, variables=watch.variables)
    wait_for(port)

    def keep_busy(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            fetch(f"http://127.0.0.1:{port}/")
            time.sleep(0.01)

    watch.judge(keep_busy)

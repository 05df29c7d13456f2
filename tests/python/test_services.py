"""Python processes that report to a daemon: from their start, and after `attach`."""

import gzip
import json
import re
import subprocess
import sys
import urllib.request

import pytest

from collector.commands.attach.attachment import Attachment
from collector.namespace import VARIABLE
from support.outside import eventually
from support.product import Target, children, fetch, one
from support.pythons import DEBIAN, SCRIPTS, VERSIONS, by_line, named_lines, python

pytestmark = pytest.mark.slow

SERVICE, SHOP = SCRIPTS / "service.py", SCRIPTS / "shop.py"
KEEP = named_lines(SERVICE)["keep"]
OBJECT_BYTES = 350  # about the size of each string that service.py keeps


class Service(Target):
    def evaluate(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return self.reached()

    def report(self, daemon):
        route = f"/api/v1/report?process={self.process.pid}&top=30"
        return one(json.loads(daemon.get(route))["processes"], running=True)

    def kept_bytes(self, daemon):
        return by_line(self.report(daemon), SERVICE, domain="python")[KEEP]


@pytest.fixture
def start_service(spawn):
    def start(version=DEBIAN, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        service = Service(spawn(*python(version), SERVICE, variables=variables, **pipes))
        assert service.reached() == "started"
        return service

    return start


def succeed(product, command, service, *flags):
    done = product(command, str(service.process.pid), *flags)
    assert done.returncode == 0, done.stderr


def test_attach_records_new_objects_and_detach_undoes_it(product, daemon, start_service, scaled):
    for version in scaled([DEBIAN], VERSIONS):
        service = start_service(version)
        before = service.evaluate("hooks()")
        for sample_bytes, tolerance in ((0, 0.03), (2048, 0.25)):
            succeed(product, "attach", service, f"--sample-bytes={sample_bytes}")
            # The holes that the old objects leave are in pools that the agent has not seen made.
            service.evaluate("kept.__delitem__(slice(0, None, 2))")
            service.evaluate("keep(6000), churn(6000), kept.__delitem__(slice(-3000, None))")
            expected = pytest.approx(3000 * OBJECT_BYTES, rel=tolerance)
            assert service.kept_bytes(daemon) == expected
            assert service.evaluate("hooks()") != before
            succeed(product, "detach", service)
            assert service.evaluate("hooks()") == before


def test_attach_with_no_python_changes_nothing_in_the_interpreter(product, daemon, start_service):
    service = start_service()
    before = service.evaluate("hooks()")
    succeed(product, "attach", service, "--no-python", "--sample-bytes=4096")
    service.evaluate("keep(100_000)")
    assert service.evaluate("hooks()") == before
    process = service.report(daemon)
    assert process["python"] is None
    assert {frame["language"] for s in process["sites"] for frame in s["frames"]} == {"native"}


def test_tracemalloc_may_start_and_stop_around_attach_and_detach(product, daemon, start_service):
    service = start_service(PYTHONTRACEMALLOC="1")
    succeed(product, "attach", service, "--sample-bytes=0")
    service.evaluate("keep(4000), __import__('_tracemalloc').stop()")
    service.evaluate("kept.__delitem__(slice(-3000, None)), __import__('_tracemalloc').start()")
    assert service.kept_bytes(daemon) == pytest.approx(1000 * OBJECT_BYTES, rel=0.03)
    succeed(product, "detach", service)
    assert service.evaluate("__import__('_tracemalloc').stop(), keep(10)") == "(None, None)"


def test_a_pause_stops_the_count_of_objects(product, daemon, start_service):
    service = start_service(**product.variables("--malloc"))

    def allocations_in(expression):
        counts = []
        for step in (expression, "0"):
            counts.append(one(service.report(daemon)["heaps"], domain="python")["allocations"])
            service.evaluate(step)
        return counts[1] - counts[0]

    succeed(product, "pause", service)
    assert allocations_in("churn(5000)") == 0
    succeed(product, "resume", service)
    assert allocations_in("churn(5000)") > 5000


@pytest.fixture
def shop(product, daemon, spawn, native):
    """Runs shop.py in two workers that gunicorn has forked, and sends them requests."""
    variables = product.variables("--malloc", "--sample-bytes=64K") | {
        "NATIVE_LIBRARY": str(native)
    }
    flags = ("--workers=2", "--preload", "--bind=127.0.0.1:0", f"--chdir={SCRIPTS}")
    command = (sys.executable, "-B", "-m", "gunicorn", *flags, "shop:app")
    master = spawn(*command, variables=variables, stderr=subprocess.PIPE)
    url = next(m[0] for line in master.stderr if (m := re.search(r"http://[\d.:]+", line)))
    eventually(lambda: len(children(master.pid)) == 2)
    for _ in range(100):
        assert fetch(url) == "1"
    yield children(master.pid)
    master.terminate()
    master.wait()


def test_every_view_of_a_flask_service_names_its_three_leaks(product, daemon, shop):
    lines = named_lines(SHOP)
    workers = [process for process in daemon.processes(top=20) if process["pid"] in shop]
    for name, domain in (("objects", "python"), ("arrays", "malloc"), ("native", "malloc")):
        held = sum(by_line(worker, SHOP, domain=domain)[lines[name]] for worker in workers)
        assert 2_000_000 < held < 7_000_000

    busiest = max(workers, key=lambda worker: by_line(worker, SHOP)[lines["arrays"]])
    choice = (daemon.url, f"--process={busiest['pid']}")
    text = product("report", *choice).stdout
    assert all(f"shop.py:{line}" in text for line in lines.values()), text
    folded = product("report", *choice, "--format=folded").stdout
    assert re.search(r";index\b.*;remember\b", folded)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{daemon.url}/debug/pprof/heap?process={busiest['pid']}"
    ) as reply:
        assert bytes(SHOP) in gzip.decompress(reply.read())

    def site_labels():
        return {dict(labels).get("site", "") for _, labels in daemon.metrics()}

    eventually(lambda: any("audit" in label for label in site_labels()), 20)


def test_attaching_again_and_again_harms_no_busy_interpreter(namespace, start_service, scaled):
    """Its threads make objects and code, and allocate without the GIL, while the hooks change."""
    work = "[eval(f'[bytes({n})] * 9') and ctypes.CDLL(None).opendir(b'') for n in range(900)]"
    busy = f"lambda: all({work} for _ in iter(int, 1))"
    for version in scaled([DEBIAN], VERSIONS):
        service = start_service(version)
        service.evaluate(f"[__import__('_thread').start_new_thread({busy}, ()) for _ in 'ab']")
        for turn in range(scaled(2, 20)):
            settings = {"ITT_COLLECTOR_SAMPLE_BYTES": str(64 + turn % 2 * 4096)}
            Attachment(service.process.pid).attach(settings | {VARIABLE: namespace})
            service.evaluate("churn(100)")
            Attachment(service.process.pid).detach()
        assert service.evaluate("__import__('_thread')._count()") == "2"

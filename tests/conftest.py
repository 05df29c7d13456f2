import contextlib
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from support import REPOSITORY
from support.builder import Builder
from support.product import COMMAND, Daemon, Product, Target, background


def pytest_addoption(parser):
    parser.addoption("--stress", action="store_true", help="run only the heavy tests, at full size")


def pytest_collection_modifyitems(config, items):
    if config.getoption("stress"):
        items[:] = [item for item in items if "scaled" in item.fixturenames]
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(autouse=True)
def namespace(monkeypatch):
    """Keeps each test apart from the others, and from any real daemon on the machine."""
    name = f"itt-test-{secrets.token_hex(4)}"
    monkeypatch.setenv("ITT_COLLECTOR_NAMESPACE", name)
    yield name
    for path in Path("/dev/shm").glob(f"{name}.*"):
        path.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def build():
    return Builder()


@pytest.fixture
def mallocs(build):
    return build("heap/mallocs.c")


@pytest.fixture
def scenarios(build):
    return build("itt/itt_heap.cc", *build.itt)


@pytest.fixture
def spans(build):
    return build("itt/itt_spans.c", *build.itt)


@pytest.fixture
def leaky_service(build):
    return build(str(REPOSITORY / "examples/leaky_service.c"), *build.itt, name="leaky_service")


@pytest.fixture
def loads(build):
    return build("heap/loads.c", "-lm")


@pytest.fixture
def hazards(build):
    return build("hazards/hazards.c", *build.itt)


@pytest.fixture(scope="session")
def scaled(pytestconfig):
    """Picks a test's small size, or its full one under `make stress`."""
    return lambda small, full: full if pytestconfig.getoption("stress") else small


@pytest.fixture
def product(tmp_path):
    return Product(tmp_path)


@pytest.fixture
def spawn(namespace):
    """Starts a process that ends with the test at the latest."""
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(background(*command, **options))


@pytest.fixture
def start_daemon(spawn):
    def start(*flags, inside=(), **options):
        command = (*inside, COMMAND, "serve", "--listen", "127.0.0.1:0", *flags)
        return Daemon(spawn(*command, stderr=subprocess.PIPE, **options))

    return start


@pytest.fixture
def daemon(start_daemon):
    started = start_daemon()
    yield started
    if started.process.returncode is None:
        started.stop()


@pytest.fixture
def start_target(spawn, product):
    def start(*command, malloc=False, sample_bytes=0, variables=None):
        # A test machine may be too busy for the default patience.
        settings = {"ITT_COLLECTOR_MAX_WAIT_MS": "10000"}
        settings |= product.variables(*["--malloc"] * malloc, f"--sample-bytes={sample_bytes}")
        settings = {k: v for k, v in (settings | (variables or {})).items() if v is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Target(spawn(*map(os.fspath, command), variables=settings, **pipes))

    return start

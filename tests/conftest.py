"""Options, the order of the tests, and the fixtures that tests in every folder use."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import REPOSITORY
from support.builder import Builder
from support.outside import conda_package, missing
from support.product import COMMAND, Daemon, Product, Target, background
from support.users import as_user


def pytest_addoption(parser):
    parser.addoption("--stress", action="store_true", help="run only the heavy tests, at full size")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes many seconds, and so is started first")
    # The tests start Python thousands of times. Without cached bytecode, each start would compile
    # every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Many distributions name a debuginfod server for every shell. Neither the product nor the tools
    # that it is compared with may ask one.
    for name in [name for name in os.environ if name.startswith("DEBUGINFOD_")]:
        del os.environ[name]


def pytest_collection_modifyitems(config, items):
    if config.getoption("stress"):
        items[:] = [item for item in items if "scaled" in item.fixturenames]
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))
    # A slow test that started last would keep one worker busy after the others had finished.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(autouse=True)
def state_home(monkeypatch, tmp_path_factory):
    """Keeps a daemon's default state directory out of the real home folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def namespace(monkeypatch):
    """Gives each test its own namespace, so that no other daemon sees its segments."""
    name = f"itt-test-{secrets.token_hex(4)}"
    monkeypatch.setenv("ITT_COLLECTOR_NAMESPACE", name)
    yield name
    for path in Path("/dev/shm").glob(f"{name}.*"):
        path.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def build():
    """Compiles a program from tests/programs, as in `build("heap/mallocs.c", "-O0")`."""
    return Builder()


@pytest.fixture(scope="session")
def old_glibc():
    """Flags that build a program for glibc 2.28, and make it run on that."""
    prefix = conda_package("sysroot_linux-64=2.28")
    root = prefix / "x86_64-conda-linux-gnu/sysroot"
    return (
        *(f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"),
        *("-idirafter/usr/include", "-idirafter/usr/include/x86_64-linux-gnu"),  # the kernel's
        f"-Wl,--dynamic-linker={root}/lib64/ld-2.28.so,--disable-new-dtags,-rpath={root}/lib64",
    )


@pytest.fixture
def mallocs(build):
    """A program with a scenario for each way to use malloc."""
    return build("heap/mallocs.c")


@pytest.fixture
def scenarios(build):
    """A program with a scenario for each way to use ITT's heap calls."""
    return build("itt/itt_heap.cc", *build.itt)


@pytest.fixture
def spans(build):
    """A program with a scenario for each way to use ITT's tasks, frames and other spans."""
    return build("itt/itt_spans.c", *build.itt)


@pytest.fixture
def leaky_service(build):
    """The service of the demo, which runs until it is killed."""
    return build(str(REPOSITORY / "examples/leaky_service.c"), *build.itt, name="leaky_service")


@pytest.fixture
def loads(build):
    """A program whose scenarios make very many blocks, threads or processes."""
    return build("heap/loads.c", "-lm")


@pytest.fixture
def hazards(build):
    """A program whose scenarios could crash or hang a careless agent."""
    return build("hazards/hazards.c", *build.itt)


@pytest.fixture(scope="session")
def scaled(pytestconfig):
    """`scaled(small, full)` gives `full` under --stress, which runs only the tests that use it."""
    return lambda small, full: full if pytestconfig.getoption("stress") else small


@pytest.fixture
def product(tmp_path):
    """Runs `itt-collector` in the test's temporary folder."""
    return Product(tmp_path)


@pytest.fixture
def spawn(namespace):
    """Starts a process in the background. It is killed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(background(*command, **options))


@pytest.fixture
def start_daemon(spawn, tmp_path_factory):
    """Starts `serve` on a free port. `inside` is a command to run it under, such as unshare.

    Each daemon gets a new default state directory, so it inherits state only through --state-dir.
    """

    def start(*flags, inside=(), variables=None, **options):
        command = (*inside, COMMAND, "serve", "--listen", "127.0.0.1:0", *flags)
        variables = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))} | (variables or {})
        return Daemon(spawn(*command, stderr=subprocess.PIPE, variables=variables, **options))

    return start


@pytest.fixture
def daemon(start_daemon):
    """A daemon with the default settings. The test fails if the daemon does not stop cleanly."""
    started = start_daemon()
    yield started
    if started.process.returncode is None:
        started.stop()


@pytest.fixture
def start_target(spawn, product):
    """Starts a program that reports to the test's daemon. A variable set to None is left out."""

    def start(*command, malloc=False, sample_bytes=0, variables=None):
        # By default the agent waits only briefly for room in a full lane, and then drops events.
        # On a busy machine the daemon may need longer.
        settings = {"ITT_COLLECTOR_MAX_WAIT_MS": "10000"}
        settings |= product.variables(*["--malloc"] * malloc, f"--sample-bytes={sample_bytes}")
        settings = {k: v for k, v in (settings | (variables or {})).items() if v is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Target(spawn(*map(os.fspath, command), variables=settings, **pipes))

    return start


@pytest.fixture
def public(product, loads, mallocs):
    """A folder that any user can read, with the agent and two programs."""
    if os.geteuid():
        missing("root's right to be other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for file in (product.variables()["INTEL_LIBITTNOTIFY64"], loads, mallocs):
            shutil.copy(file, folder)
        yield Path(folder)


@pytest.fixture
def start_as(public, start_target):
    """Starts a program from `public` as another user, and waits for its first checkpoint."""

    def start(user, name, *command):
        variables = dict.fromkeys(("INTEL_LIBITTNOTIFY64", "LD_PRELOAD"))
        # Set after the change of user, or setpriv would report too.
        settings = (f"LD_PRELOAD={public}/agent.so", f"ITT_COLLECTOR_PROGRAM={name}")
        program, *arguments = command or ("mallocs", "leak_and_wait")
        target = start_target(
            *as_user(user), "env", *settings, public / program, *arguments, variables=variables
        )
        target.reached()
        return target

    return start

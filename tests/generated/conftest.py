"""Programs that make their own code, and the removal of the perf maps that they leave."""

import platform
import subprocess
from pathlib import Path

import pytest

from support.builder import ITTAPI
from support.product import Target


@pytest.fixture
def on_x86():
    if platform.machine() != "x86_64":
        pytest.skip("the program has x86-64 code")


@pytest.fixture
def mapped_jit(build, on_x86):
    """A just-in-time compiler that writes a perf map."""
    return build("generated/mapped_jit.c")


@pytest.fixture
def reporting_jit(build, on_x86):
    """A just-in-time compiler that is linked to Intel's real static part of the JIT API."""
    headers = build.itt[0]
    static_part = ITTAPI / "src/ittnotify/jitprofiling.c"
    flags = (headers, "-Wno-missing-field-initializers")
    return build("generated/reporting_jit.c", static_part, *flags)


@pytest.fixture
def attached_midway(spawn, product, daemon, perf_map_of):
    """Attaches to a program at its first checkpoint, and gives its report at the second."""

    def report(*command, **options):
        target = Target(spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        perf_map_of(target.process.pid)
        target.reached()
        done = product("attach", str(target.process.pid))
        assert done.returncode == 0, done.stderr
        target.proceed()
        target.reached()
        (process,) = daemon.processes()
        return process

    return report


@pytest.fixture
def perf_map_of():
    """Gives the path of a process's perf map, and removes that file when the test ends."""
    paths = []

    def path_of(pid):
        paths.append(Path(f"/tmp/perf-{pid}.map"))
        return paths[-1]

    yield path_of
    for path in paths:
        path.unlink(missing_ok=True)

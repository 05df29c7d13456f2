"""Stacks have Python's frames, in the right places among the native ones."""

import itertools
import sys

import pytest

from collector.layout import MAX_STACK_DEPTH
from support.outside import conda_package, output_of, require, require_library
from support.product import Product, functions, one
from support.pythons import (
    SCRIPTS,
    VERSIONS,
    WITH_LIBRARY,
    named_lines,
    prefix_of,
    python,
    python_frames,
    record,
)

pytestmark = pytest.mark.slow

SCRIPT = SCRIPTS / "frames.py"
LINE = named_lines(SCRIPT)
LEAK, MODULE = ("leak", LINE["leak"]), ("<module>", LINE["module"])


@pytest.fixture(scope="module", params=VERSIONS)
def site_of(request, native, tmp_path_factory):
    """Finds the site of the block of a size, in one run of frames.py for each version."""
    product = Product(tmp_path_factory.mktemp("frames"))
    process = record(product, *python(request.param), SCRIPT, native).process
    return lambda size: one(process["sites"], domain="malloc", live_bytes=size)


def languages(site):
    return [language for language, _ in itertools.groupby(f["language"] for f in site["frames"])]


def test_a_native_allocation_without_the_gil_has_its_python_callers(site_of):
    site = site_of(100_001)
    expected = [LEAK, ("__init__", LINE["method"]), ("main", LINE["main"]), MODULE]
    assert python_frames(site) == expected
    assert {f["file"] for f in site["frames"] if f["language"] == "python"} == {str(SCRIPT)}
    assert (functions(site)[0], functions(site)[-1]) == ("leak_natively", "_start")
    assert "_PyEval_EvalFrameDefault" not in functions(site)
    assert not site["truncated"]


def test_a_native_frame_lies_between_its_python_caller_and_its_callback(site_of):
    wanted = ("leak_natively", "leak", "called_back", "call_back", "main", "<module>")
    assert tuple(name for name in functions(site_of(100_003)) if name in wanted) == wanted


def test_generators_and_coroutines_are_called_by_what_resumed_them(site_of):
    generator = [("by_key", LINE["key"]), ("numbers", LINE["generator"]), ("main", LINE["list"])]
    coroutine = [("inner", LINE["coroutine"]), ("outer", LINE["await"]), ("main", LINE["resume"])]
    assert python_frames(site_of(100_002)) == [LEAK, *generator, MODULE]
    assert python_frames(site_of(100_005)) == [LEAK, *coroutine, MODULE]


def test_each_thread_has_only_its_own_frames(site_of):
    assert python_frames(site_of(100_004)) == [LEAK, ("in_thread", LINE["thread"])]
    assert languages(site_of(100_007)) == ["native"]


def test_a_profile_function_changes_nothing(site_of):
    assert python_frames(site_of(100_012)) == [LEAK, ("main", LINE["profiled"]), MODULE]


def test_an_import_is_one_frame(site_of):
    names = [name for name, _ in python_frames(site_of(100_013))]
    assert names == ["leak", "<module>", "_find_and_load", "main", "<module>"]


def test_names_need_not_be_ascii(site_of):
    assert python_frames(site_of(100_006))[1][0] == "größe_測定_𠀀"
    files = [frame["file"] for frame in site_of(100_008)["frames"] if frame["language"] == "python"]
    assert files[1].startswith("/café/")
    assert files[1].endswith(".py")


def test_code_at_a_reused_address_gets_its_own_name(site_of):
    for number in range(50):
        frames = site_of(200_000 + number)["frames"]
        made = one(frames, function=f"made_{number}")
        assert (made["file"], made["line"]) == (f"<made {number}>", number + 1)


def test_a_deep_stack_keeps_its_python_frames_before_the_interpreters(site_of):
    for size, depth in ((100_009, 101), (100_011, 61)):
        names = [name for name, _ in python_frames(site_of(size))]
        assert (names[0], names[-2:], len(names)) == ("leak", ["main", "<module>"], depth + 3)


def test_a_stack_that_is_too_deep_keeps_its_innermost_frames_and_says_so(site_of):
    site = site_of(100_010)
    assert site["truncated"]
    assert languages(site) == ["native", "python"]
    assert python_frames(site)[0] == LEAK
    assert set(python_frames(site)[1:]) == {("recurse", LINE["recurse"])}
    assert MAX_STACK_DEPTH - 20 < len(python_frames(site)) < MAX_STACK_DEPTH


ASYNC_AND_GREEN = """
import asyncio, ctypes, greenlet, sys
native = ctypes.CDLL(sys.argv[1])

async def handle(size):
    await asyncio.sleep(0)
    native.leak_natively(size)

async def serve():
    await asyncio.gather(handle(100_001), handle(100_002))

def green(size):
    greenlet.getcurrent().parent.switch()
    native.leak_natively(size)

def start(depth, each, size):
    return next(map(start, [depth - 1], [each], [size])) if depth else each.switch(size)

asyncio.run(serve())
greenlets = [greenlet.greenlet(green) for _ in range(2)]
for depth, each in enumerate(greenlets):
    start(depth * 3, each, 100_003 + depth)
for each in greenlets:
    each.switch()
native.leak_natively(100_005)
"""


def test_tasks_and_greenlets_have_their_own_frames(product, native):
    command = (sys.executable, "-c", ASYNC_AND_GREEN, native)
    process = record(product, *command, flags=["--sample-bytes=4K"]).process
    sites = [site for site in process["sites"] if functions(site)[:1] == ["leak_natively"]]
    tasks, greenlets = ([s for s in sites if name in functions(s)] for name in ("handle", "green"))
    assert [sum(s["live_bytes"] for s in each) for each in (tasks, greenlets)] == [200_003, 200_007]
    for frames in map(python_frames, tasks):
        assert (frames[0], frames[-1]) == (("handle", 7), ("<module>", 19))
        assert "run_forever" in dict(frames)
    for site in greenlets:
        assert python_frames(site) == [("green", 14)]
        assert site["frames"][-1]["module"].startswith("_greenlet")
        assert not site["truncated"]
    assert python_frames(one(sites, live_bytes=100_005)) == [("<module>", 25)]


KEEP_OBJECTS = """
import ctypes
def {0}(): return [bytes(300) for _ in range(5000)]
ctypes.pythonapi.Py_IncRef(ctypes.py_object({0}()))
"""


KEEP_FEW_OBJECTS = KEEP_OBJECTS.format("last").replace("5000", "500")


def python_bytes_under(process, function):
    sites = (site for site in process["sites"] if site["domain"] == "python")
    return sum(site["live_bytes"] for site in sites if function in functions(site))


def test_an_interpreter_that_is_opened_later_and_started_again(product, build, scaled):
    prefix, host = prefix_of(WITH_LIBRARY), build("python/embedding.c")
    # The later starts reuse the arenas that the earlier ones left.
    pieces = [KEEP_OBJECTS.format("first"), "import json", KEEP_FEW_OBJECTS]
    library = prefix / f"lib/libpython{WITH_LIBRARY}.so"
    command = ("env", f"PYTHONHOME={prefix}", host, library, *pieces)
    for sample_bytes in scaled([1024], [1024, 0]):
        process = record(product, *command, flags=[f"--sample-bytes={sample_bytes}"]).process
        assert python_bytes_under(process, "first") == pytest.approx(5000 * 333, rel=0.25)
        assert python_bytes_under(process, "last") == pytest.approx(500 * 333, rel=0.4)
        assert sample_bytes or not any(process["heaps"]["python"].anomalies)


def test_a_program_with_its_own_copy_of_the_librarys_variables(product, build):
    host = build("python/linked.c", "-no-pie", "-fno-pie", require_library("libpython3.11.so.1.0"))
    command = ("env", "PYTHONHOME=/usr", host, "-S", "-c")
    process = record(product, *command, KEEP_OBJECTS.format("linked")).process
    assert python_bytes_under(process, "linked") == pytest.approx(5000 * 333, rel=0.01)


def test_an_unknown_build_gets_native_frames_and_a_note(product, native, scaled):
    interpreters = [python("3.14t")[0]]
    if scaled(False, True):
        pypy = conda_package("pypy3.9", "expat", "libexpat", "libffi", "ncurses", "bzip2", "zlib")
        interpreters += [python("3.9")[0], python("3.13t")[0], require("python3.11-dbg")]
        interpreters += [pypy / "bin/pypy3"]
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).leak_natively(100_001)"
    for interpreter in interpreters:
        summary, process = record(product, interpreter, "-S", "-c", script, native)
        assert process["python"] == "unknown_build"
        assert "python" not in process["heaps"]
        assert not python_frames(one(process["sites"], live_bytes=100_001))
        assert "This build of Python is unknown" in summary


DAEMON_THREADS = """
import _thread, ctypes, sys, time
native = ctypes.CDLL(sys.argv[1])
for _ in range(3):
    _thread.start_new_thread(lambda: native.allocate_for_ever(), ())
time.sleep(0.005)
"""


def test_python_may_end_while_its_threads_allocate_without_the_gil(product, native, scaled):
    """The interpreter frees those threads' states. Each of their allocations is a sample here."""
    variables = product.variables("--malloc", "--sample-bytes=1")
    settings = [f"{name}={value}" for name, value in variables.items()]
    for version in VERSIONS * scaled(1, 60):
        output_of("env", *settings, *python(version), "-c", DAEMON_THREADS, native)


MANY_STACKS = """
def walk(depth):
    if not depth: return bytes(100)
    walk(depth - 1)
    walk(depth - 1)
walk(15)
"""
AFTER_THE_IMPORT = """
import ctypes, sys
import many_stacks
def work(): ctypes.CDLL(sys.argv[1]).leak_natively(100_001)
def lines():
    for number in range(8000): exec(compile("bytes(100)", f"<{number:040}>", "exec"))
    exec(compile("work()", "<late>", "exec"))
ctypes.CDLL(sys.argv[1]).leak_natively(100_003)
lines()
"""


def test_a_huge_import_and_endless_new_code_leave_room_for_later_stacks(product, native):
    """A limit on the size of files makes the tables small."""
    (product.folder / "many_stacks.py").write_text(MANY_STACKS)
    command = ("prlimit", f"--fsize={16 << 20}", *python(), "-c", AFTER_THE_IMPORT, native)
    summary, process = record(product, *command, least_bytes=99_000)
    first = one(process["sites"], live_bytes=100_003)
    assert (python_frames(first), first["truncated"]) == ([("<module>", 8)], False)
    late = python_frames(one(process["sites"], live_bytes=100_001))
    assert [name for name, _ in late] == ["other", "other", "other", "<module>"]
    assert "too many lines of Python" in " ".join(summary.split())


def test_a_host_that_leaves_stale_thread_states_is_not_harmed(product, build):
    prefix = prefix_of(WITH_LIBRARY)
    flags = (f"-L{prefix}/lib", f"-Wl,-rpath={prefix}/lib", f"-lpython{WITH_LIBRARY}")
    variables = product.variables("--malloc", "--sample-bytes=1") | {"PYTHONHOME": prefix}
    settings = [f"{name}={value}" for name, value in variables.items()]
    output_of("env", *settings, build("python/careless.c", *flags))

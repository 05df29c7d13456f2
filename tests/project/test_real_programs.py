"""Real programs against other tools, with the product installed in each way that users do it."""

import itertools
import json
import re
import shutil
import sys
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

import pytest

import collector
from collector.symbols.names import source_name
from support import REPOSITORY
from support.outside import output_of, require
from support.product import COMMAND, Product, one, pick

pytestmark = pytest.mark.slow

SQL = """
CREATE TABLE t(id INTEGER PRIMARY KEY, name TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
INSERT INTO t SELECT i, printf('name-%d', i * 7919 % 1003) FROM n;
SELECT count(*) FROM (SELECT group_concat(id) FROM t GROUP BY name);
"""
PYTHON = "import json; print(len(json.loads(json.dumps([{'n': str(i)} for i in range(20000)]))))"
PYTHON_SETTINGS = ("env", "PYTHONMALLOC=malloc", "PYTHONHASHSEED=0")
PYTHON_COMMAND = (sys.executable, "-S", "-c", PYTHON)
COUNTERS = """
import pyitt
counter = pyitt.counter("batches", domain="training", init_value=3)
counter.inc(10)
counter.dec(2)
"""
ENGINES = """
import llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
engines = []
for number in range(3):
    module = llvm.parse_assembly(f"define i32 @f() {{ ret i32 {number} }}")
    machine = llvm.Target.from_default_triple().create_target_machine()
    engines.append(llvm.create_mcjit_compiler(module, machine))
    engines[-1].enable_jit_events()
    engines[-1].finalize_object()
engines.pop().close()
import os; os._exit(0)
"""


@pytest.fixture(scope="session")
def repository_copy(tmp_path_factory):
    """The working tree as a commit, since an sdist and a git URL hold only what is committed."""
    folder = tmp_path_factory.mktemp("source") / "itt-collector"
    generated = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(REPOSITORY, folder, ignore=generated)
    git = (require("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        output_of(*git, *step)
    return folder


def pytest_generate_tests(metafunc):
    """Each way to install compiles the whole package, so CI uses only the one that it has made."""
    ways = ["wheel", "sdist", "git"] if metafunc.config.getoption("stress") else ["checkout"]
    metafunc.parametrize("installed_command", ways, indirect=True, scope="session")


@pytest.fixture(scope="session")
def installed_command(request, tmp_path_factory, scaled):
    if request.param == "checkout":
        return COMMAND
    source = request.getfixturevalue("repository_copy")
    # LD_PRELOAD cannot hold a space, and users' folders do.
    folder = tmp_path_factory.mktemp("with space" if request.param == "wheel" else request.param)
    if request.param == "git":
        package = f"git+{source.as_uri()}"
    else:
        # Without a flag, this makes the wheel from the sdist, and so shows that both are whole.
        flags, pattern = (["--sdist"], "*.tar.gz") if request.param == "sdist" else ([], "*.whl")
        output_of(sys.executable, "-m", "build", *flags, "--outdir", folder, source, cwd=folder)
        (package,) = folder.glob(pattern)
    output_of(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    output_of(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "venv/bin/python",
        "install",
        "--no-compile",
        package,
    )
    return folder / "venv/bin/itt-collector"


@pytest.fixture
def product(installed_command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Product(tmp_path, installed_command)


def llvm_frames(path, offsets):
    symbolizer = require("llvm-symbolizer-19", "llvm-symbolizer")
    flags = ("--output-style=JSON", "--no-demangle", f"--obj={path}")
    for line in output_of(symbolizer, *flags, input="\n".join(offsets)).splitlines():
        answer = json.loads(line)
        yield answer["Address"], answer["Symbol"]


def inline_chains(process):
    """By module and offset: the frames that one address expands to."""
    chains = defaultdict(dict)
    for site in process["sites"]:
        for (module, offset), frames in itertools.groupby(
            site["frames"], itemgetter("module", "offset")
        ):
            chains[module][offset] = list(frames)
    return chains


def assert_frames_agree_with_llvm(process):
    paths = {Path(module["path"]).name: module["path"] for module in process["modules"]}
    named = 0
    for module, chains in inline_chains(process).items():
        for offset, expected in llvm_frames(paths[module], chains):
            # Direct recursion repeats the whole chain.
            ours = chains[offset][: len(expected)]
            assert chains[offset] == ours * (len(chains[offset]) // len(expected))
            theirs = [source_name(symbol["FunctionName"]) or None for symbol in expected]
            # glibc gives one function several names, and each tool may pick any of them.
            aliased = module.startswith(("libc.so", "ld-linux"))
            compared = slice(-1 if aliased else None)
            assert [frame["function"] for frame in ours][compared] == theirs[compared], (
                module,
                offset,
            )
            for frame, symbol in zip(ours, expected, strict=True):
                if symbol["Line"]:
                    assert frame["line"] == symbol["Line"], (module, offset)
                    assert Path(frame["file"]).name == Path(symbol["FileName"]).name
            named += bool(theirs[0])
    assert named > 20


def sqlite_command():
    return (require("sqlite3"), "-init", "/dev/null", ":memory:", SQL)


@pytest.fixture(scope="session")
def sqlite_under_valgrind(tmp_path_factory):
    """sqlite's output, and a match of the five figures in valgrind's summary."""
    log = tmp_path_factory.mktemp("valgrind") / "log"
    valgrind = (require("valgrind"), "--run-libc-freeres=no", f"--log-file={log}")
    output = output_of(*valgrind, *sqlite_command())
    summary = r"at exit: (\d+) bytes in (\d+) blocks\n.* (\d+) allocs (\d+) frees (\d+) bytes"
    return output, re.search(summary, log.read_text().replace(",", ""))


def test_sqlite_agrees_with_valgrind_and_llvm(product, sqlite_under_valgrind):
    expected, counts = sqlite_under_valgrind
    outcome = product.run(*sqlite_command())
    assert outcome.stdout == expected
    (heap,) = outcome.process["heaps"]
    assert pick(heap, "live_bytes", "live_blocks", "allocations", "frees") == tuple(
        map(int, counts.groups()[:4])
    )
    # sqlite sizes its requests by what the allocator really gave, and valgrind's gives less.
    assert heap["allocated_bytes"] == pytest.approx(int(counts[5]), rel=0.05)
    assert_frames_agree_with_llvm(outcome.process)


@pytest.fixture(scope="session")
def allocations_by_heaptrack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heaptrack")
    output_of(*PYTHON_SETTINGS, require("heaptrack"), "-o", folder / "peer", *PYTHON_COMMAND)
    (recording,) = folder.glob("peer.*")
    analysis = output_of("heaptrack_print", recording)
    return int(re.search(r"calls to allocation functions: (\d+)", analysis)[1])


def test_python_agrees_with_heaptrack_and_llvm(product, allocations_by_heaptrack):
    outcome = product.run(*PYTHON_SETTINGS, *PYTHON_COMMAND, flags=["--no-python"])
    assert outcome.stdout == "20000\n"
    process = outcome.processes[-1]
    assert process["complete"]
    assert not any(process["anomalies"].values())
    # The two runs differ in their environments, which Python copies.
    assert process["heaps"][0]["allocations"] == pytest.approx(allocations_by_heaptrack, rel=0.001)
    assert_frames_agree_with_llvm(process)


def test_a_package_in_a_folder_with_a_space_can_be_preloaded(product, mallocs, tmp_path):
    folder = tmp_path / "with space"
    shutil.copytree(Path(collector.__file__).parent, folder / "collector")
    variables = {"PYTHONPATH": str(folder)}
    printed = product("env", "--malloc", variables=variables).stdout
    assert Path(re.search("LD_PRELOAD=(.*)", printed)[1]).resolve().parent.parent == folder
    process = product.run(mallocs, "leak_once", variables=variables).process
    assert process["heaps"][0]["live_bytes"] == 777


def test_pyitts_counters_arrive(product):
    process = product.run(sys.executable, "-c", COUNTERS, flags=["--no-malloc"]).process
    assert one(process["counters"], domain="training", name="batches")["value"] == 11


def test_llvmlites_modules_arrive(product):
    process = product.run(sys.executable, "-c", ENGINES, flags=["--no-malloc"]).process
    generated = [module for module in process["modules"] if module["source"] == "itt"]
    assert [module["loaded"] for module in generated] == [True, True, False]

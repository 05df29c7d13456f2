"""Real programs do the same with the shim as without, in both modes."""

import importlib.util
import os
import re
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.builder import PROGRAMS
from support.outside import eventually, missing, output_of, require

QUICK_MODULES = "ctypes mmap thread"
ALL_MODULES = (
    f"{QUICK_MODULES} threading subprocess os signal posix fork1 wait4 faulthandler resource select"
)


@pytest.fixture
def compare(daemon, product, tmp_path):
    """`compare(work, seen)` calls `work(folder, environment)` without the shim, exact and sampled.

    All three must give the same result, which is returned. `seen` is a pattern for the names of
    the programs whose allocations the daemon must have counted.
    """

    def run(work, seen):
        results = []
        for flags in (None, ["--sample-bytes=0"], []):
            (folder := tmp_path / str(len(results))).mkdir()
            variables = {} if flags is None else product.variables("--malloc", *flags)
            results.append(work(folder, os.environ | variables))
            totals = [
                value
                for (name, labels), value in daemon.metrics().items()
                if name == "itt_heap_allocations_total" and re.match(seen, dict(labels)["program"])
            ]
            allocations.append(sum(totals))
        assert results[1:] == results[:1] * 2
        # The counts must rise, which shows that the shim really was loaded.
        assert 0 == allocations[0] < allocations[1] - 100 < allocations[2] - 200
        return results[0]

    allocations = []
    return run


def test_cpythons_own_tests(compare, scaled):
    if not importlib.util.find_spec("test.test_os"):
        missing("CPython's test suite")
    modules = [f"test_{name}" for name in scaled(QUICK_MODULES, ALL_MODULES).split()]

    def outcomes(folder, environment):
        command = (sys.executable, "-m", "test", "--junit-xml=results.xml", *modules)
        subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL
        )
        cases = ElementTree.parse(folder / "results.xml").iter("testcase")
        verdicts = {"skipped", "failure", "error"}
        return {
            case.get("name"): [part.tag for part in case if part.tag in verdicts] for case in cases
        }

    results = compare(outcomes, "test$")
    passed = sum(not verdict for verdict in results.values())
    print(
        f"{passed} of {len(results)} passed; failed everywhere:",
        [k for k, v in results.items() if set(v) - {"skipped"}],
    )
    assert passed > scaled(400, 1400)


def test_version_control(compare):
    def history(folder, environment):
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
        who = "-c user.name=test -c user.email=test@invalid -c commit.gpgSign=false"
        script = f"""
            alias git='{require("git")} {who}'
            git init -q -b main; cp -r '{PROGRAMS}' .; git add .; git commit -qm one
            git checkout -qb side; sed -i s/the/THE/ programs/*/*.c; git commit -qam two
            git checkout -q main; git mv programs moved; git commit -qm three
            git merge -q --no-edit side; git gc -q --aggressive; git fsck
            git clone -q . copy; git -C copy log --stat; git grep -c THE
        """
        return output_of("sh", "-ec", script, cwd=folder, env=environment | dates)

    assert compare(history, "git").count("\ncommit ") == 3


def test_a_compile(compare):
    def object_file(folder, environment):
        command = (
            require("g++"),
            "-O2",
            "-c",
            PROGRAMS / "heap/operators.cc",
            "-o",
            folder / "built.o",
        )
        output_of(*command, env=environment)
        return (folder / "built.o").read_bytes()

    assert compare(object_file, "cc1plus").startswith(b"\x7fELF")


def test_node(compare):
    def output(_, environment):
        return output_of(require("node"), PROGRAMS / "hazards/node_work.js", env=environment)

    assert compare(output, "node").split()[1:] == ["child", "42"]


def test_redis_under_its_benchmark(compare, spawn, scaled):
    requests = scaled(5000, 500_000)

    def contents(folder, environment):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        flags = (
            "--bind",
            "127.0.0.1",
            "--port",
            port,
            "--save",
            "",
            "--enable-debug-command",
            "yes",
        )
        server = spawn(
            require("redis-server"), *flags, cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )
        address = ("-h", "127.0.0.1", "-p", port)

        def ask(*words):
            return subprocess.run(
                [require("redis-cli"), *address, *words], capture_output=True, text=True
            ).stdout

        eventually(lambda: ask("ping") == "PONG\n")
        output_of(
            require("redis-benchmark"),
            *address,
            "-n",
            str(requests),
            "-t",
            "set,get,incr,lpush,sadd,hset,zadd,lrange_100",
        )
        ask("debug", "populate", "20000")
        ask("bgsave")
        eventually(lambda: "rdb_bgsave_in_progress:0" in ask("info", "persistence"))
        allocator = re.search(r"mem_allocator:([a-z]+)", ask("info", "memory"))[1]
        answers = allocator, ask("llen", "mylist"), ask("dbsize"), ask("debug", "digest")
        ask("shutdown", "nosave")
        return *answers, server.wait(), (folder / "dump.rdb").exists()

    allocator, length, _, digest, *ending = compare(contents, "redis")
    assert (allocator, length, len(digest), ending) == (
        "jemalloc",
        f"{2 * requests}\n",
        41,
        [0, True],
    )


@pytest.mark.parametrize("sample_bytes", ["0", "512K"])
def test_a_first_malloc_inside_setlocale_does_not_hang(product, sample_bytes):
    """bash allocates for the first time while setlocale holds the locale's lock."""
    variables = product.variables("--malloc", f"--sample-bytes={sample_bytes}") | {
        "LANG": "C.UTF-8"
    }
    command = [require("bash"), "-c", "echo done"]
    assert subprocess.check_output(command, env=variables, text=True, timeout=30) == "done\n"

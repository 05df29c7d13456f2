"""`check` and `scan` on Python programs."""

import json
import subprocess

import pytest

from support.checking import OVER_LIMIT, PASSED, run_check
from support.product import Target
from support.pythons import DEBIAN, SCRIPTS, VERSIONS, python, python_frames

pytestmark = pytest.mark.slow

ORDINARY = """
import collections, decimal, json, re, threading
cycle = []; cycle.append(cycle)
rows = [{"id": n, "text": "x" * (n * 7 % 2000)} for n in range(500)]
thread = threading.Thread(target=lambda: json.loads(json.dumps(rows)))
thread.start(); thread.join()
re.compile("(a|b)+c").match("abc"), decimal.Decimal(1) / 3, collections.OrderedDict(a=rows)
"""


def test_an_ordinary_program_passes(tmp_path, scaled):
    for version in scaled([DEBIAN], VERSIONS):
        for ending in scaled([""], ["", "import os; os._exit(0)"]):
            done = run_check(tmp_path, "--", *python(version), "-c", ORDINARY + ending)
            assert done.status == PASSED, done.log
            assert "--max-growth" in done.log


LEAKS = """
import ctypes, sys
def objects():
    for number in range(3000): ctypes.pythonapi.Py_IncRef(ctypes.py_object("x" * 300 + str(number)))
def accepted():
    ctypes.CDLL(sys.argv[1]).leak_natively(70_000)
def natively():
    for _ in range(11): ctypes.CDLL(sys.argv[1]).leak_natively(5000)
objects(); accepted(); natively()
"""


def test_only_blocks_of_malloc_are_lost_and_a_python_function_suppresses_them(tmp_path, native):
    (tmp_path / "rules").write_text("leak:^accepted$\n")
    limits = ("--max-leaked=0", "--max-unfreed=0", "--suppress=rules")
    done = run_check(tmp_path, *limits, "--", *python(), "-c", LEAKS, native)
    assert done.status == OVER_LIMIT, done.log
    leaked, unfreed = (limit["sites"] for limit in done.result["limits"])
    assert {(site["domain"], python_frames(site)[0]) for site in leaked} == {
        ("malloc", ("natively", 8))
    }
    assert sum(site["bytes"] for site in leaked) == 50_000
    assert (unfreed[0]["domain"], python_frames(unfreed[0])[0]) == ("python", ("objects", 4))


GROWING = """
import os, time
class Node: __slots__ = ("next", "text")
head = None
for _ in range(100):
    for number in range(200):
        node = Node(); node.next = head; head = node; node.text = "x" * 400 + str(number)
    time.sleep(0.02)
os._exit(0)
"""


def test_growth_in_small_objects_fails(tmp_path):
    done = run_check(tmp_path, "--warmup=0.4s", "--max-growth=1M", "--", *python(), "-c", GROWING)
    assert done.status == OVER_LIMIT, done.log
    # The node and its text are made by different parts of the interpreter, but on one line.
    stacks = [python_frames(site) for site in done.sites if site["domain"] == "python"]
    assert (stacks[0], stacks.count(stacks[0])) == ([("<module>", 7)], 1)


def test_memory_that_is_given_back_at_the_end_is_not_said_to_have_grown(tmp_path):
    script = "import os, time\nheld = [bytes(400) for _ in range(100_000)]\n"
    script += "time.sleep(2.5); del held; time.sleep(1.5); os._exit(0)"
    done = run_check(tmp_path, "--", *python(), "-c", script)
    assert done.status == PASSED, done.log
    assert "did not see mapped" not in done.log


def test_a_scan_finds_nothing_lost_in_a_busy_interpreter(product, spawn, daemon, scaled):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for version in scaled([DEBIAN], VERSIONS):
        for flags in scaled([[]], [[], ["--sample-bytes=0"]]):
            variables = product.variables("--malloc", *flags)
            command = (*python(version), SCRIPTS / "service.py")
            target = Target(spawn(*command, variables=variables, **pipes))
            assert target.reached() == "started"
            done = product("scan", str(target.process.pid), "--format=json")
            assert done.returncode == 0, done.stdout + done.stderr
            assert json.loads(done.stdout)["processes"][0]["scan"]["lost_blocks"] == 0

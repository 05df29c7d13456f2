"""The demo works, and the manual lists exactly the metrics, flags and ITT calls that exist."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from collector.metrics.catalogue import METRICS
from support import REPOSITORY, repository_files
from support.product import fetch

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")


@pytest.mark.slow
def test_the_demo_shows_its_leaks_and_stops_on_ctrl_c(
    leaky_service, spawn, namespace, scaled, request
):
    script = REPOSITORY / "examples/demo.py"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    demo = spawn(sys.executable, script, leaky_service, process_group=0, **pipes)
    # A killed demo would leave its services leaking, so even a failed test lets it stop them.
    request.addfinalizer(lambda: (demo.terminate(), demo.wait()))
    shown = ""
    leaks = ["queue_retry", "record_order", "print_label", *scaled([], ["of its blocks lost."])]
    leaks += ["renderThumbnail"] * bool(shutil.which("node"))
    while not all(leak in shown for leak in leaks):
        shown += (line := demo.stdout.readline())
        assert line, demo.stderr.read()
    assert re.search(r"shop\.py \(4 running.*\n=+\nGrew by", shown)
    assert "<title>itt-collector" in fetch(re.search(r"dashboard is at (\S+)", shown)[1])
    os.killpg(demo.pid, signal.SIGINT)
    rest, errors = demo.communicate(timeout=30)
    assert (demo.returncode, errors) == (0, "")
    assert rest.endswith("The demo has stopped.\n")
    assert not list(Path("/dev/shm").glob(f"{namespace}.*"))


def test_the_reference_lists_every_metric():
    metrics = (REPOSITORY / "docs/metrics.md").read_text()
    assert set(re.findall(r"^\| `(itt_\w+)`", metrics, re.MULTILINE)) == set(METRICS)


def sections_of_the_manual():
    """The text under each second-level heading. "## pause, resume" counts for both names."""
    sections = defaultdict(str)
    for page in repository_files("docs/*.md"):
        for section in page.read_text().split("\n## ")[1:]:
            heading, _, text = section.partition("\n")
            for name in heading.split(", "):
                sections[name] += text
    return sections


def test_the_reference_has_every_command_with_exactly_its_flags(product):
    commands = re.findall(r"^    ([a-z-]+)\s", product("--help").stdout, re.MULTILINE)
    assert {"run", "resume", "install-service"} <= set(commands)
    sections = sections_of_the_manual()
    assert [command for command in commands if command not in sections] == []
    undocumented, invented = [], []
    for command in commands:
        # In the help, each flag starts an indented line, perhaps after its short form.
        help_text = product(command, "--help").stdout
        declarations = re.findall(r"^  (-\S.*?)(?:  |$)", help_text, re.MULTILINE)
        flags = set(FLAG.findall(" ".join(declarations)))
        assert "--help" in flags
        mentioned = {"--help", *FLAG.findall(sections[command])}
        undocumented += [f"{command} {flag}" for flag in flags - mentioned]
        first_cells = re.findall(r"^\| (`-[^|]+)", sections[command], re.MULTILINE)
        invented += [f"{command} {flag}" for flag in {*FLAG.findall(" ".join(first_cells))} - flags]
    assert (undocumented, invented) == ([], [])


def test_every_served_call_is_in_the_manual_and_in_a_test_program():
    source = (REPOSITORY / "collector/agent.so.c").read_text()
    served = {
        a or b for a, b in re.findall(r'(?:SERVE\((\w+)\)|\{"__itt_(\w+)",)', source, re.MULTILINE)
    }
    served.remove("call")  # the macro's parameter
    first_cells = re.findall(
        r"^\| (`[^|]+)", (REPOSITORY / "docs/itt.md").read_text(), re.MULTILINE
    )
    assert set(re.findall(r"`(\w+)`", "".join(first_cells))) == served
    programs = "".join(path.read_text() for path in repository_files("tests/programs/**/*.*"))
    assert served - set(re.findall(r"__itt_(\w+)\(", programs)) == set()

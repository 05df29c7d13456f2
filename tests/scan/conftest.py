"""Fixtures for the tests of `scan`."""

import json
import subprocess

import pytest

from support.product import Target


@pytest.fixture
def heaps(build):
    """A program with a scenario for each shape of heap."""
    return build("scan/heaps.c")


@pytest.fixture
def start_bare(spawn):
    """Starts a program with no agent in it, and waits for its first checkpoint."""

    def start(*command, **options):
        target = Target(spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        target.reached()
        return target

    return start


@pytest.fixture
def scan(product):
    """Scans a process, checks the exit status, and returns the process from the JSON report."""

    def run(pid, *flags, status):
        # On a busy machine the pause can be long.
        done = product("scan", str(pid), "--format=json", "--max-pause=30s", *flags)
        assert done.returncode in (status if isinstance(status, tuple) else (status,)), (
            done.stdout[:3000] + done.stderr
        )
        (process,) = json.loads(done.stdout)["processes"]
        return process

    return run

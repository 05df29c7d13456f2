"""Finds and runs the outside programs that tests need, such as compilers and other profilers."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from support import TESTS
from support.cache import cached_folder


def missing(what):
    """Skips the test for lack of `what`. In CI, where nothing may be skipped, fails it."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI must run every test")
    pytest.skip(f"{what} is not installed")


def require(*names):
    """The path of the first of these programs that is installed. Without any, see `missing`."""
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def require_library(name):
    """The path of a library that gcc can find. Without it, see `missing`."""
    path = output_of("gcc", f"-print-file-name={name}").strip()
    return os.path.normpath(path) if os.path.isabs(path) else missing(name)


def require_namespaces(*kinds):
    """A command prefix that runs a program as root in new kernel namespaces, such as "--mount"."""
    command = (require("unshare"), "--user", "--map-root-user", *kinds)
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing("the right to make namespaces")
    return command


def conda_package(*packages):
    """The folder into which these packages from conda-forge are installed, without dependencies."""

    def install(folder):
        create = ("create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge")
        output_of(require("micromamba"), *create, f"--prefix={folder}/prefix", *packages)

    return cached_folder(("conda", packages), install) / "prefix"


def output_of(*command, **options):
    """Runs a command, which must succeed, and returns its standard output."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_tests_again(tests, folder, variables):
    """Runs some of the tests in a second pytest, with these variables in its environment."""
    pytest_command = (sys.executable, "-P", "-m", "pytest", "-x", "-p", "no:cacheprovider")
    output_of(
        *pytest_command, f"--basetemp={folder}/again", *tests, cwd=TESTS, env=os.environ | variables
    )


def eventually(probe, seconds=60):
    """Polls until the probe gives something true, and returns that.

    A long wait polls less often, because a probe of a browser or a daemon takes the processor from
    the tests that run beside it.
    """
    began = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never held"
        time.sleep(min(0.2, max(0.02, waited / 20)))
    return result

"""Fixtures that start targets as other users. A test file names this module in `pytest_plugins`.

PYTEST_DONT_REWRITE: pytest would otherwise warn that the test file has imported it already.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.outside import missing, require

FIRST, SECOND = 61001, 61002


def as_user(user):
    return require("setpriv"), f"--reuid={user}", f"--regid={user}", "--clear-groups"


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

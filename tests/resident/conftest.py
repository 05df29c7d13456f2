"""Fixtures for the tests of resident memory."""

import subprocess

import pytest

from support.outside import require_library
from support.product import Target

_LIBRARIES = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}


@pytest.fixture
def holding(build):
    return build("resident/holding.c")


@pytest.fixture
def start_under(start_target, spawn, product):
    """Starts a program on an allocator. Its mode is "exact", "sampled", or "bare" (no agent)."""

    def start(allocator, mode, *command, variables=None):
        preloads = [] if allocator == "glibc" else [str(require_library(_LIBRARIES[allocator]))]
        if mode != "bare":
            preloads.insert(0, product.variables("--malloc")["LD_PRELOAD"])
        variables = {"LD_PRELOAD": ":".join(preloads)} | (variables or {})
        if mode == "bare":
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return Target(spawn(*command, variables=variables, **pipes))
        interval = {"exact": 0, "sampled": 512 << 10}[mode]
        return start_target(*command, malloc=True, sample_bytes=interval, variables=variables)

    return start

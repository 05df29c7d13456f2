"""Compiles the programs in tests/programs."""

import functools
import hashlib
import sys
from pathlib import Path

from support import REPOSITORY, TESTS
from support.outside import conda_package, output_of, require

PROGRAMS = TESTS / "programs"
ITTAPI = REPOSITORY / "build" / "ittapi"
# Without builtins, the compiler may not remove or rewrite the allocations that the tests count.
FLAGS = (
    *("-O2", "-g", "-pthread", "-D_GNU_SOURCE", "-fno-builtin", "-Wl,--build-id"),
    *("-Wall", "-Wextra", "-Werror"),
)
STATIC_PART = ITTAPI / "src/ittnotify/ittnotify_static.c"
AGENT_SOURCES = (
    REPOSITORY / "collector/agent.so.c",
    *sorted(
        path
        for path in REPOSITORY.glob("collector/agent/**/*.c")
        if path.parent.name != "old_libdl"
    ),
)
# Without the files that need Python.
ENGINE_SOURCES = tuple(
    path
    for path in sorted(REPOSITORY.glob("collector/engine/*.c"))
    if '"native.h"' not in path.read_text()
)
AGENT_FLAGS = ("-fvisibility=hidden", "-fno-plt", '-DITT_COLLECTOR_VERSION="test"')
PLUGIN = ("-shared", "-fPIC")


class Builder:
    def __init__(self, folder):
        self._folder = folder

    @functools.cached_property
    def itt(self):
        """Flags that link Intel's real static part."""
        output_of(sys.executable, REPOSITORY / "tools" / "fetch_ittapi.py", ITTAPI)
        built = self._folder / "static_part.o"
        # Hidden, so that each plugin that links it has a static part of its own.
        flags = ("-O2", "-fPIC", "-fvisibility=hidden", f"-I{ITTAPI}/include")
        output_of("gcc", *flags, "-c", STATIC_PART, "-o", built)
        return (f"-isystem{ITTAPI}/include", str(built))

    @functools.cached_property
    def old_itt(self):
        """The same for build 20180723, which conda-forge has."""
        prefix = conda_package(self._folder / "old_ittapi", "ittapi=3.23.0")
        return (f"-isystem{prefix}/include", f"{prefix}/lib/libittnotify.a")

    def __call__(self, source, *flags, name=None, compiler=None):
        folder = (
            self._folder / hashlib.sha1(repr((source, flags, compiler)).encode()).hexdigest()[:8]
        )
        built = folder / (name or Path(source).stem)
        if not built.exists():
            folder.mkdir(exist_ok=True)
            compiler = require(compiler or ("g++" if source.endswith(".cc") else "gcc"))
            output_of(compiler, *FLAGS, PROGRAMS / source, *flags, "-ldl", "-o", built)
        return built

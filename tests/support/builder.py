"""Compiles the C and C++ programs that tests run, most of which are in tests/programs."""

import functools
import os
import shlex
import sys
from pathlib import Path

from support import REPOSITORY, TESTS, repository_files
from support.cache import cached_folder, contents_digest
from support.outside import conda_package, output_of, require

PROGRAMS = TESTS / "programs"
ITTAPI = REPOSITORY / "build" / "ittapi"
# Without builtins, the compiler may not remove or rewrite the allocations that the tests count.
FLAGS = (
    *("-O2", "-g", "-pthread", "-D_GNU_SOURCE", "-fno-builtin", "-Wl,--build-id"),
    *("-Wall", "-Wextra", "-Werror"),
)
# The file of Intel's that a program links in order to make ITT calls.
STATIC_PART = ITTAPI / "src/ittnotify/ittnotify_static.c"
AGENT_SOURCES = (
    REPOSITORY / "collector/agent.so.c",
    # old_libdl is a library against which the agent is only linked, and attach/ makes two others.
    *(
        path
        for path in repository_files("collector/agent/**/*.c")
        if path.parent.name not in ("old_libdl", "attach")
    ),
)
# The engine without its Python bindings, which are in a folder of their own.
ENGINE_SOURCES = tuple(repository_files("collector/engine/*.c"))
AGENT_FLAGS = ("-fvisibility=hidden", "-fno-plt", '-DITT_COLLECTOR_VERSION="test"')
PLUGIN = ("-shared", "-fPIC")


def _files_read_by(command):
    """The sources, headers, objects and archives that a compiler's command line reads."""
    # With -M, the compiler prints a make rule for each source: "x.o: x.c first.h second.h ...".
    rules = output_of(*command, "-M", "-w").replace("\\\n", " ")
    words = {*shlex.split(rules), *command}
    return sorted(word for word in words if os.path.isabs(word) and os.path.isfile(word))


@functools.cache
def _compile(name, *command):
    """Runs a compiler, unless the cache has the output of this command for the same input files.

    The compiler's own executable counts as one of the inputs.
    """
    key = (name, command, contents_digest(_files_read_by(command)))
    return cached_folder(key, lambda folder: output_of(*command, "-o", folder / name)) / name


class Builder:
    """The `build` fixture. A call returns the path of a program, which tests must not change."""

    @functools.cached_property
    def itt(self):
        """The flags that link Intel's real static part into a program."""
        output_of(sys.executable, REPOSITORY / "tools" / "fetch_ittapi.py", ITTAPI)
        # Its symbols are hidden, so that each plugin that links it has a static part of its own.
        flags = ("-O2", "-fPIC", "-fvisibility=hidden", f"-I{ITTAPI}/include")
        built = _compile("static_part.o", require("gcc"), *flags, "-c", str(STATIC_PART))
        return (f"-isystem{ITTAPI}/include", str(built))

    @functools.cached_property
    def old_itt(self):
        """The flags that link an old static part, build 20180723, which conda-forge has."""
        prefix = conda_package("ittapi=3.23.0")
        return (f"-isystem{prefix}/include", f"{prefix}/lib/libittnotify.a")

    def __call__(self, source, *flags, name=None, compiler=None):
        """`source` is absolute, or relative to tests/programs. `flags` may name more sources."""
        compiler = require(compiler or ("g++" if str(source).endswith(".cc") else "gcc"))
        arguments = map(str, (*FLAGS, PROGRAMS / source, *flags, "-ldl"))
        return _compile(name or Path(source).stem, compiler, *arguments)

"""Tells whose code a frame is in: the user's, a library's, or a language's own runtime's."""

import functools
import posixpath
import re
from collections.abc import Sequence
from enum import IntEnum


class Origin(IntEnum):
    """From the code that tells a reader least about a leak, to that which tells most."""

    INTERPRETER = 0  # the insides of CPython, node or the JVM
    STANDARD = 1  # a language's standard library
    COMMON = 2  # the distribution's libraries and programs, and packages that everyone uses
    PACKAGE = 3  # any other installed package, which may be the user's own
    OWN = 4


_STANDARD_MODULE = re.compile(
    r"(?:libc|libstdc\+\+|libc\+\+(?:abi)?|libgcc_s|libpthread|libdl)[.-](?:so|\d)"
    r"|ld-|libstd-[0-9a-f]{16}\.so"
)
_SCRIPT_ENGINE = re.compile(r"node(?:js)?$|lib(?:node|jvm)\.so")
_INTERPRETER_PATH = re.compile(
    r"/(?:(?:lib)?python(?:\d[\d.]*[dt]*)?(?:-dbg)?(?:\.so[.\d]*)?|platform-python[\d.]*"
    r"|node(?:js)?|lib(?:node|jvm|ffi)\.so[.\d]*|lib-dynload/[^/]+)$"
)
# The folders of the distribution's own files. An application's folder below /usr/lib is not one.
_SYSTEM_PATH = re.compile(
    r"(?:/usr)?/(?:s?bin|lib(?:64)?(?:/\w+-linux-\w+(?:/.+)?)?)/[^/]+$|/usr/lib/(?:llvm|postgresql)"
)
_PACKAGE_PATH = re.compile(
    r".*/(?:(?:site|dist)-packages|node_modules|\.cargo/registry/src/[^/]+|\.cargo/git/checkouts"
    r"|pkg/mod|\.conan2?|vcpkg_installed)/@?([A-Za-z_0-9]*)"
)
# A program that is installed as a package lies among the packages that it uses. These are the ones
# that are on the most stacks, and that are surely not that program.
_COMMON_PACKAGES = frozenset(
    """
    IPython PIL _cffi_backend _pytest aiohttp anyio asgiref asyncpg attr billiard boto3 botocore
    celery cffi click cryptography django eventlet fastapi flask gevent google granian greenlet grpc
    gunicorn h11 httpcore httptools httpx hypercorn ipykernel jax jaxlib jinja2 kombu lxml
    matplotlib msgpack numpy opentelemetry orjson pandas pluggy polars psycopg psycopg2 pyarrow
    pydantic pydantic_core pytest redis requests rest_framework scipy sentry_sdk sklearn sqlalchemy
    starlette tensorflow torch tornado transformers trio twisted typer urllib3 uvicorn uvloop
    waitress werkzeug yaml
    axios body express fastify hapi koa lodash nestjs next router
    actix axum bytes futures hyper rayon serde serde_json smallvec tokio tower
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
_PYTHON_LIBRARY = re.compile(r"<frozen |.*/lib(?:64)?/python3\.?\d+t?(?:\.zip)?/")
# For a program that has CPython linked in, and for what an extension inlines from its headers.
_PYTHON_FUNCTION = re.compile(
    r"_Py[A-Z_]|__Pyx_|Py(?:Bytes|Dict|Eval|Import|List|Long|Mem|Object|Run|Tuple|Type|Unicode"
    r"|Vectorcall)?_[A-Z]"
)
# What V8, the JVM and CPython call the code that they generate for themselves.
_ENGINE_CODE = re.compile(
    r"(?:Builtin|BytecodeHandler|Stub|Handler|RegExp|\w*IC|py:):|Interpreter$|StubRoutines"
    r"|call_stub|I2C/C2I|[iv]table (?:chunks|stub)|MethodHandles adapters|\w+Blob$|\w+ Runtime"
)
_JAVA_LIBRARY = re.compile(r"L?(?:javax?|jdk|sun|com[./]sun|kotlin|scala)[./]")
_JAVA_FRAMEWORK = re.compile(
    r"L?(?:jakarta|org[./](?:springframework|apache|eclipse|hibernate|junit)"
    r"|io[./](?:netty|grpc|vertx|quarkus)|com[./](?:google|fasterxml))[./]"
)

_CXX_LIBRARY = re.compile(r"(?:std|__gnu_cxx|__cxxabiv1)::")
# The ways into a program and its threads, for when the C library is linked in.
_START = re.compile(r"__r(?:ust|dl)_|(?:_start|start_thread|__clone3?|__libc_start_\w+)$")
_RUST_CRATES = {"std", "core", "alloc", "hashbrown", "test", "std_detect", "__rustc"}
_RUST_LIBRARY_FILE = re.compile(
    r"/rustc/[0-9a-f]+/|/rust/deps/|/usr/src/rustc-[\d.]+/|.*/lib/rustlib/src/"
)
# The first name of each path. In `<[u8] as app::Store>::put`, that is `app`.
_RUST_ROOT = re.compile(r"(?<![\w:#])([A-Za-z_]\w*)::")
# The standard library implements these for every type, so the type's crate did not write the code.
_RUST_BLANKET = re.compile(
    r" as (?:alloc::string::(?:Spec)?ToString|core::convert::(?:Try)?Into|core::ops::function::)"
)


def package_of(path: str) -> str | None:
    """The name of the installed package that holds this file."""
    return found[1] if (found := _PACKAGE_PATH.match(path)) else None


def _package_origin(path: str) -> Origin | None:
    if (package := package_of(path)) is None:
        return None
    return Origin.COMMON if package in _COMMON_PACKAGES else Origin.PACKAGE


def of_modules(paths: Sequence[str]) -> list[Origin]:
    """The origin of each of a process's modules."""
    # libjvm.so lies in lib/server, below the folder that holds the JDK's other code.
    jdks = tuple(path.rsplit("/", 3)[0] + "/" for path in paths if path.endswith("/libjvm.so"))
    # Conda keeps the libraries that its packages need beside Python's own.
    bundles = {
        path.rsplit("/", 2)[0] + "/lib"
        for path in paths
        if "/bin/python" in path and not path.startswith("/usr/")
    }

    def origin(path: str) -> Origin:
        if _STANDARD_MODULE.match(posixpath.basename(path)):
            return Origin.STANDARD
        if _INTERPRETER_PATH.search(path) or path.startswith(jdks):
            return Origin.INTERPRETER
        if package := _package_origin(path):
            return package
        is_bundled = posixpath.dirname(posixpath.normpath(path)) in bundles
        return Origin.COMMON if is_bundled or _SYSTEM_PATH.match(path) else Origin.OWN

    return list(map(origin, paths))


def of_nameless_generated_code(paths: Sequence[str]) -> Origin:
    """In node or a JVM there is much of it, and a frame without a name tells nothing."""
    has_engine = any(_SCRIPT_ENGINE.match(posixpath.basename(path)) for path in paths)
    return Origin.INTERPRETER if has_engine else Origin.OWN


def _is_rust_library(short: str, file: str) -> bool:
    roots = set(_RUST_ROOT.findall(short))
    if _RUST_LIBRARY_FILE.match(file):
        # The user's function gets a line of the library where it uses a macro such as vec!.
        return "macros" not in file or roots <= _RUST_CRATES
    if short.startswith("<"):
        if file.endswith(".rs") and "hashbrown" not in file and not file.startswith("library/"):
            return False
        return roots <= _RUST_CRATES or bool(_RUST_BLANKET.search(short))
    return "::" in short and short.partition("::")[0] in _RUST_CRATES


def is_standard(function: str, short: str, file: str, module: str) -> bool:
    """Whether a native frame is in the standard library of C, C++ or Rust.

    `short` is the function's name without its parameters and template arguments.
    """
    if _STANDARD_MODULE.match(module) or "/include/c++/" in file:
        return True
    if _CXX_LIBRARY.match(short) or _START.match(short):
        return True
    # A C++ program may well have a namespace named `core`. Only its names have parameters.
    is_cxx = function.endswith((")", " const", " volatile", "&"))
    return not is_cxx and _is_rust_library(short, file)


def of_native(function: str, short: str, file: str) -> Origin:
    """What a frame's function and file tell. Its module may tell of a lower origin."""
    if is_standard(function, short, file, ""):
        return Origin.STANDARD
    if _PYTHON_FUNCTION.match(function) or "/include/python3" in file:
        return Origin.INTERPRETER
    if file.startswith("/usr/include/"):
        return Origin.COMMON
    return _package_origin(file) or Origin.OWN


@functools.lru_cache(maxsize=4096)
def _of_python_file(file: str) -> Origin:
    if package := _package_origin(file):
        return package
    if _PYTHON_LIBRARY.match(file):
        return Origin.STANDARD
    # Such as <string>, which is as often made by dataclasses as it is typed after `python -c`.
    return Origin.COMMON if file.startswith("<") and file != "<stdin>" else Origin.OWN


def of_python(function: str, file: str) -> Origin:
    # The few lines that pip writes to start a package's command, such as bin/gunicorn.
    if function == "<module>" and re.search(r"/bin/[^/.]+$", file):
        return Origin.COMMON
    return _of_python_file(file)


def of_generated(short: str, file: str) -> Origin:
    """For named code of a just-in-time compiler."""
    if file:
        return Origin.STANDARD if file.startswith("node:") else _package_origin(file) or Origin.OWN
    if _ENGINE_CODE.match(short):
        return Origin.INTERPRETER
    if _JAVA_LIBRARY.match(short):
        return Origin.STANDARD
    return Origin.COMMON if _JAVA_FRAMEWORK.match(short) else Origin.OWN

"""Turns a linker's symbol into the function's name as it is written in the source."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable

import pycxxfilt

# Compilers add these suffixes to specialised copies and split-off parts of a function. They are
# removed, because they change from build to build.
_CLONE_SUFFIXES = re.compile(
    r"(?:\.(?:cold|warm|isra|constprop|part|lto_priv|llvm|localalias|__uniq)(?:\.\w*\d\w*)*)+$"
)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(\w+?)\$")
_RUST_PUNCTUATION = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}


def _rust_character(escape: re.Match[str]) -> str:
    if re.fullmatch(r"u[0-9a-f]{2,4}", escape[1]) and not escape[1].startswith("ud"):
        return chr(int(escape[1][1:], 16))
    return _RUST_PUNCTUATION.get(escape[1], escape[0])


@functools.cache
def _gnu_demangler() -> Callable[[bytes], str | None]:
    runtime, libc = ctypes.CDLL("libstdc++.so.6"), ctypes.CDLL(None)
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p

    def demangle(symbol: bytes) -> str | None:
        if not (text := function(symbol, None, None, None)):
            return None
        name = ctypes.string_at(text).decode(errors="replace")
        libc.free(ctypes.c_void_p(text))
        return name

    return demangle


def _demangled(symbol: str) -> str:
    with contextlib.suppress(ValueError):
        return pycxxfilt.demangle(symbol) or symbol
    # LLVM's demangler rejects a few names that GCC writes, std::make_shared's among them.
    with contextlib.suppress(OSError):
        return _gnu_demangler()(symbol.encode()) or symbol
    return symbol


# A large function holds many of the addresses that are looked up, and those come in order.
@functools.lru_cache(maxsize=4096)
def source_name(symbol: str) -> str:
    name = _CLONE_SUFFIXES.sub("", symbol.partition("@")[0]) or symbol
    name = name.removeprefix("__GI_")  # glibc's alias for calls within itself
    # Only mangled names go to the demangler, which would read a function named `f` as `float`.
    if name.startswith(("_Z", "_R")):
        name = _demangled(name)
    # Rust's older scheme looks like C++, with a hash at the end and its own escapes.
    if _RUST_HASH.search(name):
        name = _RUST_ESCAPE.sub(_rust_character, _RUST_HASH.sub("", name)).replace("..", "::")
    return name

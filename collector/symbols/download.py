"""Downloads one debug file to stdout, in a process without privilege, and checks it.

The arguments are the build id, the most bytes, the most seconds, and the longest silence in
seconds. The server is in DEBUGINFOD_URLS. A failure's cause goes to stderr.
"""

import base64
import contextlib
import http.client
import os
import signal
import sys
import urllib.error
import urllib.parse
import urllib.request
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.base.text import size
from collector.symbols.confinement import confine, die_with, lower_priority
from collector.symbols.request import NOT_ON_SERVER

_CHUNK_BYTES = 1 << 16
_ELF_MAGIC = b"\x7fELF"
# A download never takes the last of a disk, which the watched programs may need.
_LEAST_FREE_BYTES = 256 << 20


def _request(server: str, build_id: str) -> urllib.request.Request:
    parts = urllib.parse.urlsplit(f"{server}/buildid/{build_id}/debuginfo")
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    request.add_header("User-Agent", "itt-collector")
    # Credentials are "unredirected", so that they do not follow to another host.
    if login:
        secret = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    if path := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
        for line in Path(path).read_text("utf-8-sig").splitlines():
            name, colon, value = line.partition(":")
            if colon:
                request.add_unredirected_header(name.strip(), value.strip())
    return request


def _copy(reply: http.client.HTTPResponse, file: BinaryIO, most_bytes: int) -> None:
    disk = os.fstatvfs(file.fileno())
    room = disk.f_bavail * disk.f_frsize - min(
        _LEAST_FREE_BYTES, disk.f_blocks * disk.f_frsize // 4
    )

    def check(length: int) -> None:
        if length > most_bytes:
            raise ValueError(f"it is larger than {size(most_bytes)}; see DEBUGINFOD_MAXSIZE")
        if length > room:
            raise ValueError("the cache's disk is nearly full")

    check(promised := int(reply.headers.get("Content-Length", 0)))
    if (chunk := reply.read(len(_ELF_MAGIC))) != _ELF_MAGIC:
        raise ValueError("the server sent something that is not an ELF file")
    while chunk:
        check(file.tell() + len(chunk))
        file.write(chunk)
        chunk = reply.read(_CHUNK_BYTES)
    file.flush()
    if file.tell() < promised:
        raise ValueError("the server sent only a part of it")


def _check(file: BinaryIO, build_id: str) -> None:
    """It must be worth keeping, since a file in the cache is not asked for again."""
    with contextlib.suppress(ELFError):
        elf = Elf(file)
        if elf.build_id() != build_id:
            raise ValueError("the server sent a file with another build id")
        stored = [section for section in elf.iter_sections() if section["sh_type"] != "SHT_NOBITS"]
        if not any(section.name.startswith((".debug_", ".zdebug_")) for section in stored):
            raise ValueError("the server sent a file without debug information")
        if all(section["sh_offset"] + section["sh_size"] <= elf.stream_len for section in stored):
            return
    raise ValueError("the server sent a damaged file")


def _download(build_id: str, most_bytes: int, silent_seconds: int) -> None:
    request = _request(os.environ["DEBUGINFOD_URLS"], build_id)
    "".encode("idna"), b"".decode("ascii")  # codecs that could not be loaded after `confine`
    confine(may_write=True)
    with (
        open(1, "r+b", closefd=False) as file,
        urllib.request.urlopen(request, timeout=silent_seconds) as reply,
    ):
        _copy(reply, file, most_bytes)
        _check(file, build_id)


def main() -> None:
    build_id, (most_bytes, most_seconds, silent_seconds) = sys.argv[1], map(int, sys.argv[2:])
    die_with(lifeline=0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(min(most_seconds, 2**31 - 1))
    lower_priority()
    try:
        _download(build_id, most_bytes, min(silent_seconds, most_seconds, 2**31 - 1))
    except urllib.error.HTTPError as error:
        sys.exit(NOT_ON_SERVER if error.code == HTTPStatus.NOT_FOUND else f"status {error.code}")
    except urllib.error.URLError as error:
        is_absent = isinstance(error.reason, FileNotFoundError)  # from a file:// server
        sys.exit(NOT_ON_SERVER if is_absent else str(error.reason))
    except Exception as error:  # a server can make the parsers raise nearly anything
        sys.exit(str(error)[:200] or type(error).__name__)


if __name__ == "__main__":
    main()

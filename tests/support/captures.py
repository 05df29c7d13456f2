"""Takes captures apart and seals them again, so that any contents can have a good checksum."""

import zlib

import msgpack
import zstandard

from collector.storage import capture

_HEADING_BYTES = len(msgpack.packb([capture.FORMAT, 1]))


def contents_of_version_1(data):
    return zlib.decompress(msgpack.unpackb(data[_HEADING_BYTES:]))


def sealed_as_version_1(contents, level=1):
    return msgpack.packb([capture.FORMAT, 1]) + msgpack.packb(zlib.compress(contents, level))


def contents_of_version_2(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(data[_HEADING_BYTES:])


def sealed_as_version_2(contents):
    trailer = b"\x50\x2a\x4d\x18\x0e\0\0\0end of capture"
    return msgpack.packb([capture.FORMAT, 2]) + zstandard.compress(bytes(contents)) + trailer

"""Migrates what release 0.1.0 stored: captures of version 1, and the processes in its saved state.

A process was an array of the same fields as now, except that its sites were an array of `Site`
records, and that a location did not say its language.
"""

import zlib

import msgspec
from msgspec import msgpack

from collector.model import Process, Report
from collector.sites import Site, Sites
from collector.storage.unpacking import Tally

_SITES = Process._fields.index("sites")
_PROCESSES = Report._fields.index("processes")
_INFLATED_AT_ONCE = 1 << 20

_read_fields = msgpack.Decoder(list[msgspec.Raw]).decode
_read_site = msgpack.Decoder(Site).decode


def migrated_process(packed: msgspec.Raw) -> Process:
    fields = _read_fields(packed)
    if len(fields) <= _SITES:
        raise ValueError("a process is incomplete")
    sites = Sites.of(map(_read_site, _read_fields(fields[_SITES])))
    fields[_SITES] = msgspec.Raw(msgpack.encode(Sites()))
    process = msgpack.decode(msgpack.encode(fields), type=Process)
    locations = tuple(
        location._replace(language="generated") if location.module is None else location
        for location in process.locations
    )
    return process._replace(sites=sites, locations=locations)


def _inflated(compressed: bytes, tally: Tally) -> bytearray:
    inflater, body = zlib.decompressobj(), bytearray()
    for start in range(0, len(compressed), _INFLATED_AT_ONCE):
        rest = compressed[start : start + _INFLATED_AT_ONCE]
        while piece := inflater.decompress(rest, _INFLATED_AT_ONCE):
            tally.add_bytes(len(piece))
            tally.add_records_in(piece)
            body += piece
            rest = inflater.unconsumed_tail
    if not inflater.eof:
        raise EOFError
    return body


def migrated_report(contents: memoryview, tally: Tally) -> Report:
    """`contents` follow the capture's heading: a binary string of the report, packed with zlib."""
    try:
        compressed = msgpack.decode(contents, type=bytes)
    except msgspec.DecodeError as error:
        raise EOFError from error
    fields = _read_fields(_inflated(compressed, tally))
    if len(fields) <= _PROCESSES:
        raise ValueError("its report is incomplete")
    processes = tuple(map(migrated_process, _read_fields(fields[_PROCESSES])))
    fields[_PROCESSES] = msgspec.Raw(msgpack.encode(()))
    return msgpack.decode(msgpack.encode(fields), type=Report)._replace(processes=processes)

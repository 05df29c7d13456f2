"""Mirrors agent/attach/request.h: what the commands share with their code in the target."""

import ctypes
import enum
from ctypes import c_char, c_int64, c_uint64

TEXT_BYTES, PATH_BYTES = 512, 4096
SERVE_SYMBOL, STATUS_SYMBOL = "itt_collector_serve_request", "itt_collector_attachment"


class Action(enum.IntEnum):
    LOAD = 1
    START = 2
    STOP = 3
    RELEASE = 4


class Result(enum.IntEnum):
    DONE = 1
    LOADER_BUSY = 2
    NOT_LOADED = 3
    ALREADY_STARTED = 4
    OWN_MALLOC = 5
    CANNOT_PATCH = 6
    NO_SEGMENT = 7


class Request(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("progress", "action", "result", "errno_location")),
        *((name, c_uint64) for name in ("dlopen", "dlerror", "try_lock", "unlock")),
        *((name, c_uint64) for name in ("load_lock", "list_lock")),
        ("dlerror_offset", c_int64),
        *((name, c_uint64) for name in ("image", "image_bytes", "serve")),
        ("variables", ctypes.c_ubyte * TEXT_BYTES),
        ("message", c_char * TEXT_BYTES),
        ("path", c_char * PATH_BYTES),
    )


class Status(ctypes.Structure):
    _fields_ = (
        ("request_bytes", c_uint64),
        ("is_started", c_uint64),
        ("is_recording", c_uint64),
        ("fast_state_offset", c_int64),
        ("open_calls_offset", c_int64),
        ("variables", ctypes.c_ubyte * TEXT_BYTES),
    )

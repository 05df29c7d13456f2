"""Checks unpacked msgpack against the annotations of the named tuples that it should be."""

import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import msgpack

Value = TypeVar("Value")
_Decoder = Callable[[Any], Any]

MALFORMED = (ValueError, TypeError, msgpack.UnpackException)


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"found {type(value).__name__} in place of {kinds[0].__name__}")
    return value


def _count(value: Any) -> Any:
    """A number that may be negative is annotated `int | float`."""
    if _expect(value, int) < 0:
        raise ValueError("a count is negative")
    return value


@functools.cache
def _decoder(hint: Any) -> _Decoder:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType and len(parts) == 2 and parts[1] is types.NoneType:
        present = _decoder(parts[0])
        return lambda value: None if value is None else present(value)
    if origin is types.UnionType:
        return lambda value: _expect(value, *parts)
    if origin is tuple:
        item = _decoder(parts[0])
        return lambda value: tuple(map(item, _expect(value, tuple)))
    if origin is dict:
        key, entry = map(_decoder, parts)
        return lambda value: {key(k): entry(v) for k, v in _expect(value, dict).items()}
    if issubclass(hint, tuple):
        fields = [_decoder(field) for field in typing.get_type_hints(hint).values()]
        # Fields that a newer release has added are left out, and missing ones take their default.
        return lambda value: hint(
            *[field(part) for field, part in zip(fields, _expect(value, tuple), strict=False)]
        )
    return _count if hint is int else lambda value: _expect(value, hint)


def unpack_as(kind: type[Value], data: bytes) -> Value:
    """Raises one of MALFORMED."""
    hint: Any = kind
    value: Value = _decoder(hint)(msgpack.unpackb(data, use_list=False))
    return value

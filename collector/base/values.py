"""Parsers for the values of flags and settings.

Each takes the text as it was typed, and raises ArgumentTypeError with a message for the user.
"""

import argparse
import math
import re
from pathlib import Path

from collector.base.sockets import Address
from collector.base.times import Since, parse_duration
from collector.layout import MAX_SAMPLE_BYTES

LEAST_MEMORY = 128 << 20  # the smallest --max-memory within which a daemon can work
_LARGEST_SIZE = 1 << 50


def address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,13}(?:\.[0-9]+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4096, 512K or 1.5G")
    return min(math.ceil(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")), _LARGEST_SIZE)


def size_as_typed(number: int) -> str:
    """The shortest text that `size` reads as this number, such as 512K. It is for messages."""
    power = max(power for power in range(5) if number % 1024**power == 0) if number else 0
    return f"{number // 1024**power}{' KMGT'[power]}".strip()


def sample_bytes(text: str) -> int:
    if (number := size(text)) > MAX_SAMPLE_BYTES:
        largest = size_as_typed(MAX_SAMPLE_BYTES)
        raise argparse.ArgumentTypeError(f"{text!r} is above the largest interval, {largest}")
    return number


def memory(text: str) -> int:
    if (number := size(text)) < LEAST_MEMORY:
        raise argparse.ArgumentTypeError(
            f"{text!r} is below the least, {size_as_typed(LEAST_MEMORY)}"
        )
    return number


def duration(text: str) -> float:
    if (time := parse_duration(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, such as 90s, 15m, 12h or 30d")
    return time


def since(text: str) -> Since:
    try:
        return Since.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+|inf", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def pid(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,9}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a PID; `pgrep NAME` finds a program's")
    return int(text)


def process(text: str) -> str:
    """A PID, or a process's id in reports, which is its PID and a random part."""
    if not (found := re.fullmatch(r"0*([0-9]{1,10}(-[0-9a-f]{1,32})?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a PID nor an id such as 41-9f3a02c7")
    return found[1]


def file_name(text: str) -> str:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file name")
    return text


def folder(text: str) -> str:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a directory")
    return str(Path(text).absolute())

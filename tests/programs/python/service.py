"""Runs one line of Python for each line of its input, and answers with the line's value."""

import ctypes
import sys

kept = [str(number) * 20 for number in range(20_000)]


def keep(count):
    kept.extend("x" * 300 + str(number) for number in range(count))  # line: keep


def churn(count):
    for number in range(count):
        "y" * 300 + str(number)  # line: churn


def hooks():
    """The functions in the interpreter that the agent may replace."""
    words = [(ctypes.c_size_t * 5)() for _ in range(3)]
    ctypes.pythonapi.PyMem_GetAllocator(1, words[0])
    ctypes.pythonapi.PyMem_GetAllocator(2, words[1])
    ctypes.pythonapi.PyObject_GetArenaAllocator(words[2])
    types = (type(hooks.__code__), tuple, list, dict, float, int)
    destructors = [ctypes.c_size_t.from_address(id(each) + 48).value for each in types]
    return [*map(list, words), destructors]


print("started", flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)

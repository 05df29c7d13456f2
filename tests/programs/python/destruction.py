"""Fails or crashes if the destructors of tuples, lists and dicts do not work as usual."""

import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


class Counted:
    living = 0

    def __init__(self):
        Counted.living += 1

    def __del__(self):
        Counted.living -= 1


def entries_are_released():
    for number in range(3000):
        assert {f"key {key}": Counted() for key in range(number % 7)} != {number: Counted()}
    assert Counted.living == 0


def on_a_small_stack(work, size):
    # 3.13 lets itself recurse 10,000 deep, and 3.14 insists on more room than the others.
    threading.stack_size(2 << 20 if sys.version_info[:2] >= (3, 13) else size)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


def drop_chain(wrap, length):
    chain = None
    for _ in range(length):
        chain = wrap(chain)


def deep_chains_do_not_overflow_a_small_stack():
    wrappers = [lambda inner: [inner], lambda inner: (inner,), lambda inner: {"inner": inner}]
    if "xxsubtype" in sys.builtin_module_names:  # has a subtype in C that inherits the destructor
        wrappers.append(lambda inner: __import__("xxsubtype").spamlist([inner]))
    on_a_small_stack(lambda: [drop_chain(wrap, 30_000) for wrap in wrappers], 256 << 10)
    # A chain that is made again and again comes to consist of the addresses that may be reused.
    on_a_small_stack(lambda: [drop_chain(lambda x: (0, x), 1500) for _ in range(200)], 32 << 10)


def watchers_see_dying_dicts():
    revived, address = [], ctypes.c_void_p

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, address, address, address)
    def watcher(_event, dying, _key, _value):
        revived.append(ctypes.cast(dying, ctypes.py_object).value)
        return 0

    def watched(content):
        ctypes.pythonapi.PyDict_Watch(number, address(id(content)))
        return content

    number = ctypes.pythonapi.PyDict_AddWatcher(watcher)
    for each in range(100):
        watched({"number": each})
    ctypes.pythonapi.PyDict_ClearWatcher(number)
    assert [(type(each), each["number"]) for each in revived] == [(dict, n) for n in range(100)]
    number = ctypes.pythonapi.PyDict_AddWatcher(ctypes.pythonapi.PyErr_Occurred)  # does nothing
    on_a_small_stack(lambda: drop_chain(lambda x: watched({"inner": x}), 30_000), 256 << 10)


entries_are_released()
deep_chains_do_not_overflow_a_small_stack()
if sys.version_info[:2] >= (3, 12):
    watchers_see_dying_dicts()
os._exit(0)

"""Fails or crashes if the destructors of tuples, lists and dicts do not work as usual."""

import _thread
import ctypes
import os
import sys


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


def deep_chains_do_not_overflow_a_small_stack():
    wrappers = [lambda inner: [inner], lambda inner: (inner,), lambda inner: {"inner": inner}]
    if "xxsubtype" in sys.builtin_module_names:  # has a subtype in C that inherits the destructor
        wrappers.append(lambda inner: __import__("xxsubtype").spamlist([inner]))

    def drop_chains():
        for wrap in wrappers:
            chain = None
            for _ in range(30_000):
                chain = wrap(chain)
        done.release()

    done = _thread.allocate_lock()
    done.acquire()
    # 3.13 lets itself recurse 10,000 deep.
    _thread.stack_size(2 << 20 if sys.version_info[:2] == (3, 13) else 256 << 10)
    _thread.start_new_thread(drop_chains, ())
    done.acquire()


def a_watcher_can_keep_a_dict_alive():
    revived, address = [], ctypes.c_void_p

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, address, address, address)
    def watcher(_event, dying, _key, _value):
        revived.append(ctypes.cast(dying, ctypes.py_object).value)
        return 0

    number = ctypes.pythonapi.PyDict_AddWatcher(watcher)
    for each in range(100):
        watched = {"number": each}
        ctypes.pythonapi.PyDict_Watch(number, address(id(watched)))
        del watched
    ctypes.pythonapi.PyDict_ClearWatcher(number)
    assert [(type(each), each["number"]) for each in revived] == [(dict, n) for n in range(100)]


entries_are_released()
deep_chains_do_not_overflow_a_small_stack()
if sys.version_info[:2] >= (3, 12):
    a_watcher_can_keep_a_dict_alive()
os._exit(0)

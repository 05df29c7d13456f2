"""Allocates from every kind of Python frame: frames.py NATIVE_LIBRARY.

Each block has a size of its own, by which a test finds its site. A comment that starts with "line"
gives a line a name. The program ends without freeing anything.
"""

import _thread
import ctypes
import os
import sys

sys.dont_write_bytecode = True
native = ctypes.CDLL(sys.argv[1])
kept = []


def leak(size):
    return native.leak_natively(size)  # line: leak


class Order:
    def __init__(self):
        leak(100_001)  # line: method


def by_key(item):
    leak(100_002)  # line: key
    return item


def numbers():
    yield 1
    yield sorted([1], key=by_key)  # line: generator


def called_back():
    return leak(100_003)  # line: callback


def in_thread(done):
    leak(100_004)  # line: thread
    done.release()


class Pause:
    def __await__(self):
        yield


async def inner():
    await Pause()
    leak(100_005)  # line: coroutine


async def outer():
    await inner()  # line: await


def recurse(depth, size):
    return recurse(depth - 1, size) if depth else leak(size)  # line: recurse


def recurse_natively(depth, size):
    return next(map(recurse_natively, [depth - 1], [size])) if depth else leak(size)


def größe_測定_𠀀():
    leak(100_006)


def generated(number):
    """Each code object is likely to get the address of the one before, and so are its names."""
    source = "\n" * number + f"def made_{number}(): leak({200_000 + number})\nmade_{number}()"
    names = {"leak": leak}
    exec(compile(source, f"<made {number}>", "exec"), names)
    names.clear()


class Path(str):
    pass


def main():
    Order()  # line: main
    list(numbers())  # line: list
    native.call_back(ctypes.CFUNCTYPE(ctypes.c_int)(called_back))  # line: call_back
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(in_thread, (done,))
    done.acquire()
    native.leak_in_native_thread(100_007)
    task = outer()
    for _ in task.__await__():  # line: resume
        pass
    größe_測定_𠀀()
    code = compile("leak(100_008)", "", "exec")
    exec(code.replace(co_filename=Path(os.fsdecode(b"/caf\xc3\xa9/\xff.py"))))
    recurse(100, 100_009)
    recurse(900, 100_010)
    recurse_natively(60, 100_011)
    sys.setprofile(lambda *_: None)
    leak(100_012)  # line: profiled
    sys.setprofile(None)
    sys.path.insert(0, os.path.dirname(__file__))
    import imported  # noqa: F401 # line: import

    for number in range(50):
        generated(number)


main()  # line: module
os._exit(0)

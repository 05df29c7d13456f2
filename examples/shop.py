"""A Python service with three workers and two leaks. `make demo` runs it beside the daemon.

Each worker has a cache that fills up and levels off, as a healthy one does. One worker also keeps
every order in a list, and forgets to free a buffer that it got from C.
"""

import ctypes
import functools
import json
import os
import random
import signal
import time

WORKERS, LEAKING_WORKER = 3, 1
LABEL_LETTERS = 2000
PR_SET_PTRACER = 0x59616D61

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
audit_trail: list[str] = []


@functools.lru_cache(maxsize=1000)
def load_product(number: int) -> dict[str, object]:
    return {"number": number, "description": "lorem ipsum " * random.randrange(200, 600)}


def record_order(order: dict[str, object]) -> None:
    audit_trail.append(json.dumps(order))  # a leak: nothing ever empties the list


def print_label(order: dict[str, object]) -> None:
    label = json.dumps(order)[:LABEL_LETTERS]
    libc.strdup(label.encode())  # a leak: nothing frees the copy, or points to it


def handle_order(*, is_audited: bool) -> None:
    order = load_product(random.randrange(2000))
    if is_audited:
        record_order(order)
        print_label(order)


def work(number: int, demo_pid: int) -> None:
    # Where Linux's Yama module is on, this lets the demo scan us without root.
    libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(demo_pid))
    for product in range(1000):
        load_product(product)
    while True:
        handle_order(is_audited=number == LEAKING_WORKER)
        time.sleep(0.01)


def main() -> None:
    demo_pid = os.getppid()
    for number in range(WORKERS):
        if os.fork() == 0:
            work(number, demo_pid)
    # The demo signals the whole group. This process ends last, so that the demo can wait for it.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in range(WORKERS):
        os.wait()


main()

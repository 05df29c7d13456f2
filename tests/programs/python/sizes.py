"""Keeps objects of many kinds and sizes. With an argument, it prints what tracemalloc has for each
of its lines."""

import os
import sys

if sys.argv[1:]:
    import tracemalloc

    tracemalloc.start()


class Order:
    def __init__(self, number):
        self.number = number


def counter(start):
    def count():
        return start

    return count


def numbers():
    yield 1


def grown(size):
    block = bytearray(10)
    block.extend(bytes(size))
    return block


def shrunk(size):
    block = bytearray(size)
    del block[20:]
    return block


def fill(count):
    strings = ["x" * 200 + str(number) for number in range(count)]
    at_the_limit = [bytes(470 + number % 20) for number in range(count)]
    large = [bytes(5000) for _ in range(count)]
    orders = [Order(number * 1000) for number in range(count)]
    tables = [{"id": str(number), "rows": [number] * 9} for number in range(count)]
    closures = [counter(None) for _ in range(count)]
    generators = [numbers() for _ in range(count)]
    moved = [grown(number % 2 * 600 + 100) for number in range(count)]
    stayed = [shrunk(number % 2 * 600 + 400) for number in range(count)]
    return strings, at_the_limit, large, orders, tables, closures, generators, moved, stayed


kept = fill(4000)
if sys.argv[1:]:
    for each in tracemalloc.take_snapshot().statistics("lineno"):
        if each.traceback[0].filename == __file__:
            print(each.traceback[0].lineno, each.size, flush=True)
os._exit(0)

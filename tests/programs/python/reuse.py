"""Keeps objects of the types that have a free list, each just after dropping one of its kind."""

import os

kept = [None] * 100_000


def serve(number):
    dropped = {"id": None}
    dropped = None
    kept[number] = {"id": None}  # line: dicts
    dropped = (number, None, None)
    dropped = None
    kept[number + 20_000] = (None, None, dropped)  # line: tuples
    dropped = []
    dropped = None
    kept[number + 40_000] = []  # line: lists
    dropped = float(number)
    dropped = None
    kept[number + 60_000] = float(number)  # line: floats
    dropped = hash(kept[number + 60_000] + 1000)
    dropped = None
    kept[number + 80_000] = hash(100_000.0)  # line: ints


for each in range(20_000):
    serve(each)
os._exit(0)

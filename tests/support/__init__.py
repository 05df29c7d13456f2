"""Helpers that the tests share. This file says where the repository's files are."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
REPOSITORY = TESTS.parent


def repository_files(pattern):
    """The repository's files that match a glob, sorted.

    Fails if there are none, so that a test does not pass on nothing after its files have moved.
    """
    paths = sorted(REPOSITORY.glob(pattern))
    assert paths, f"no file in {REPOSITORY} matches {pattern}"
    return paths

import pytest

from support.builder import PLUGIN


@pytest.fixture(scope="session")
def native(build):
    """A library with functions that allocate, for ctypes."""
    return build("python/native.c", *PLUGIN, name="libnative.so")

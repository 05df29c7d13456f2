"""A file that a command writes over keeps its permissions."""

import os
import struct

import pytest

from collector.base.output import write_file
from support import TESTS
from support.outside import missing

ACCESS_LIST = "system.posix_acl_access"
STRANGER = 61001


def permissions(path):
    status = path.stat()
    return status.st_mode & 0o7777, status.st_uid, status.st_gid


@pytest.fixture
def strangers_file(tmp_path):
    if os.geteuid():
        missing("root's right to give files away")
    (path := tmp_path / "out").touch()
    os.chown(path, STRANGER, STRANGER)
    return path


def test_every_command_keeps_the_mode(product, mallocs, tmp_path):
    modes = {"report": 0o600, "run": 0o600, "trace": 0o600, "check": 0o640, "json": 0o664}
    modes |= {"xml": 0o604}
    for name, mode in modes.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    capture = TESTS / "fixtures/version-1.capture"
    product("report", capture, "-o", "report", umask=0o022)
    product("report", capture, "-o", "new", umask=0o027)
    product("run", "-o", "run", "--trace=trace", mallocs, "leak_once", umask=0o022)
    product("check", "-o", "check", "--json=json", "--junit=xml", mallocs, "leak_once", umask=0o022)
    for name, mode in (modes | {"new": 0o640}).items():
        assert (tmp_path / name).stat().st_size, name
        assert permissions(tmp_path / name)[0] == mode, name


def test_the_owner_and_the_access_list_stay(strangers_file):
    # The kernel's format: a version, then (tag, rights, id) for the owner, one more user, the
    # group, the mask and everyone else.
    entries = ((1, 6, -1), (2, 4, STRANGER + 1), (4, 0, -1), (16, 4, -1), (32, 0, -1))
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(strangers_file, ACCESS_LIST, listed)
    except OSError:
        pytest.skip("this file system has no access lists")
    write_file(str(strangers_file), [b"new"])
    assert permissions(strangers_file) == (0o640, STRANGER, STRANGER)
    assert os.getxattr(strangers_file, ACCESS_LIST) == listed


def test_a_file_that_a_stranger_put_in_a_shared_folder_does_not_stay_theirs(strangers_file):
    strangers_file.parent.chmod(0o1777)
    strangers_file.chmod(0o600)
    write_file(str(strangers_file), [b"new"])
    assert permissions(strangers_file) == (0o600, 0, 0)

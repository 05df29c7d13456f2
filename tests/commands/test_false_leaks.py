"""What the scan at exit must not call a leak, although no ordinary pointer leads to it."""

import pytest

from support.checking import PASSED, run_check
from support.outside import require_library


@pytest.mark.parametrize(
    "allocator", [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
)
def test_a_pointer_in_a_blocks_spare_bytes_counts(build, tmp_path, allocator):
    variables = {"LD_PRELOAD": require_library(allocator)} if allocator else {}
    done = run_check(tmp_path, build("commands/still_in_use.c"), "spare_bytes", variables=variables)
    assert done.by_function == {"lose": 5000}, done.log


def test_a_thread_that_a_running_one_may_yet_join_is_no_leak(build, tmp_path):
    done = run_check(tmp_path, build("commands/still_in_use.c"), "about_to_join")
    assert done.status == PASSED, done.log

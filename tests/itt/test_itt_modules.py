"""Code that a program maps itself and reports through ITT, and the A and W forms of calls."""

import shutil
from datetime import datetime

import pytest

from support.builder import PLUGIN
from support.product import one, pick

BARE = (*PLUGIN, "-nostdlib", "-Wl,--entry=calls_back")


@pytest.fixture
def host(build):
    return build("itt/itt_modules.c", *build.itt)


def outermost_frames(process):
    assert len(process["sites"]) == 2  # one for each place that the library was put
    return {pick(site["frames"][-1], "module", "function", "line") for site in process["sites"]}


@pytest.mark.parametrize(
    "layout", ["-Wl,-z,separate-code", "-Wl,-z,noseparate-code,--build-id=none"]
)
@pytest.mark.parametrize("how", ["image", "room", "segments", "pages"])
def test_a_frame_in_a_reported_range_resolves_against_its_file(build, host, product, how, layout):
    shutil.copy(build("stacks/bare_library.c", *BARE, layout), product.folder / "bare.so")
    process = product.run(host, "./bare.so", how, flags=["--no-malloc"]).process
    assert outermost_frames(process) == {("bare.so", "calls_back", 7)}
    assert "./bare.so" in {module["path"] for module in process["modules"]}


@pytest.mark.parametrize(("how", "name"), [("fragment", "bare_library"), ("jit", "jit-1234")])
def test_other_code_shows_its_modules_name(build, host, product, how, name):
    outcome = product.run(host, build("stacks/bare_library.c", *BARE), how, flags=["--no-malloc"])
    assert outermost_frames(outcome.process) == {(name, None, None)}
    assert f"{name}+0x" in outcome.stderr


def test_a_file_that_changed_since_gives_no_name(build, host, start_target, start_daemon, tmp_path):
    shutil.copy(build("stacks/bare_library.c", *BARE), library := tmp_path / "bare.so")
    start_target(host, library, "image").finish()
    shutil.copy(build("stacks/bare_library.c", *BARE, "-O0"), library)
    daemon = start_daemon()
    assert outermost_frames(one(daemon.processes())) == {("bare.so", None, None)}
    daemon.stop()


def test_loads_and_unloads_have_their_times(build, host, product):
    outcome = product.run(
        host, build("stacks/bare_library.c", *BARE), "image", flags=["--no-malloc"]
    )
    reported = [module for module in outcome.process["modules"] if module["source"] == "itt"]
    times = [
        datetime.fromisoformat(m[key]).timestamp()
        for m in reported
        for key in ("loaded_at", "unloaded_at")
    ]
    assert times == sorted(times)
    assert times[1] - times[0] >= 0.029
    assert one(outcome.process["modules"], path=str(host))["unloaded_at"] is None
    assert "Unloaded at" in outcome.stderr


def test_the_a_and_w_spellings_equal_the_plain_ones(build, product):
    process = product.run(
        build("itt/itt_spellings.c", *build.itt, "-DINTEL_ITTNOTIFY_API_PRIVATE"),
        flags=["--no-malloc"],
    ).process
    assert pick(one(process["heaps"]), "domain", "live_bytes") == ("pool 🙂", 3)
    assert pick(one(process["counters"]), "name", "value") == ("é", 4)
    assert [m["path"] for m in process["modules"] if m["source"] == "itt"] == [
        "narrow",
        "wide \ufffd",
    ]
    assert one(process["threads"])["name"] == "wide"
    assert [path.read_text() for path in product.folder.glob("*.csv")] == ["1\n2\n"] * 2

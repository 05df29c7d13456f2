"""`serve`, with targets that come, go and misbehave."""

import fcntl
import json
import os
import random
import signal
import socket
import subprocess
import urllib.parse
from pathlib import Path

import pytest

from support.builder import PLUGIN
from support.outside import eventually, output_of, require
from support.product import fetch, functions, leaked_under, one, pick, segments, totals_of

SHM = Path("/dev/shm")


def assert_promtool_is_content(daemon):
    lint = [require("promtool"), "check", "metrics"]
    done = subprocess.run(lint, input=daemon.get("/metrics"), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.fixture
def query(daemon, spawn, tmp_path):
    """Evaluates PromQL in a real Prometheus that scrapes the daemon."""
    job = {"job_name": "itt", "static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
    configuration = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
    listen = f"--web.listen-address={address}"
    spawn(require("prometheus"), *flags, listen, cwd=tmp_path, stderr=subprocess.DEVNULL)

    def evaluate(expression):
        try:
            reply = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
        except OSError as not_up_yet:
            getattr(not_up_yet, "close", tuple)()
            return []
        return [float(series["value"][1]) for series in json.loads(reply)["data"]["result"]]

    return evaluate


def test_prometheus_answers_with_the_programs_figures(build, daemon, start_target, request):
    plugin = build("stacks/plugin.c", *PLUGIN, name="plugin.so")
    # Use the default settings, apart from the namespace that keeps the tests apart.
    defaults = {"ITT_COLLECTOR_MAX_WAIT_MS": None}
    target = start_target(build("itt/known_figures.c", *build.itt), plugin, variables=defaults)
    target.reached()
    query = request.getfixturevalue("query")
    eventually(lambda: query("itt_heap_frees_total") == [200_001], seconds=60)
    expected = {
        'itt_heap_live_bytes{program="known_figures",domain="pool"}': 99_000,
        "itt_heap_allocations_total - itt_heap_frees_total == itt_heap_live_blocks": 99,
        "itt_heap_allocated_bytes_total == itt_heap_allocation_size_bytes_sum": 9_700_000,
        "itt_heap_peak_bytes": 100_000,
        "itt_heap_unverified_bytes": 0,
        "histogram_quantile(0.5, itt_heap_allocation_size_bytes_bucket) > bool 16": 1,
        'itt_heap_allocation_size_bytes_bucket{le="64.0"}': 200_000,
        "itt_heap_lifetime_seconds_count": 200_001,
        'itt_heap_site_live_bytes{site="allocated < keep < work"}': 99_000,
        "sum(itt_heap_anomalies_total)": 0,
        "itt_heap_complete + itt_processes": 2,
        "itt_heap_sample_interval_bytes + itt_events_lost_total": 0,
        "itt_resident_bytes > bool 100000": 1,
        'itt_value{domain="http",name="requests"}': 200_000,
        'itt_value_min{name="load"} + itt_value_max': 1.5,
        'itt_increments_total{name="depth"} / itt_decrements_total': 1.5,
        'itt_modules_loaded{source="itt"}': 1,
        'itt_module_loads_total{source="itt"}': 2,
        'itt_module_loads_total{source="loader"} - itt_modules_loaded': 1,
    }
    assert {text: query(text) for text in expected} == {k: [v] for k, v in expected.items()}
    assert_promtool_is_content(daemon)
    assert daemon.get("/healthz") == "ok\n"


def test_short_and_killed_programs_are_reported_whole(mallocs, daemon, start_target):
    start_target(mallocs, "leak_once", malloc=True).finish()
    # The daemon is stopped, so that it reads this target's allocation only after its death.
    daemon.process.send_signal(signal.SIGSTOP)
    assert start_target(mallocs, "leak_and_die", malloc=True).process.wait() == -signal.SIGKILL
    daemon.process.send_signal(signal.SIGCONT)
    for process, size in zip(daemon.processes(), (777, 888), strict=True):
        assert pick(process, "running", "complete") == (False, True)
        site = one(process["sites"], live_bytes=size)
        assert functions(site)[0] == "leak"
        assert site["frames"][0]["line"]
    assert not segments()


def test_no_total_falls_when_a_worker_exits(mallocs, daemon, start_target):
    target = start_target(mallocs, "workers", malloc=True)
    heap = {"program": "mallocs", "domain": "malloc"}
    scrapes = []
    for running in (4, 3, 0):
        target.reached() if running else target.finish()
        scrapes.append(daemon.metrics())
        assert daemon.metric("itt_processes", program="mallocs") == running
        assert daemon.metric("itt_heap_live_bytes", **heap) == running * 1000
        assert daemon.metric("itt_heap_allocations_total", **heap) == 404
        if running:
            target.proceed()
    totals = totals_of(scrapes[0])
    assert len(totals) > 40
    assert [
        key for key in totals if not scrapes[0][key] <= scrapes[1][key] <= scrapes[2][key]
    ] == []


HOSTILE_NAMES = [
    b"bad\xff\xfebytes",
    b"bad\\xff\\xfebytes",  # what the one above becomes
    b'quo"te\\',
    b"two\nlines",
    b"\x1b[31mred\x1b]0;title\x07",
    b"\\x1b[31mred\\x1b]0;title\\x07",
    b"<script>alert(1)</script>",
    "\u202eright-to-left\x9b".encode(),
    "宽".encode() * 200,
    b"x" * 65536 + b"1",
    b"x" * 65536 + b"2",
    b"",
]


def test_hostile_names_stay_text_in_every_view(scenarios, daemon, start_target, product):
    program = {"ITT_COLLECTOR_PROGRAM": os.fsdecode(b"evil\x1b[2J\xff\n")}
    start_target(scenarios, "names", *HOSTILE_NAMES, variables=program).reached()
    metrics = daemon.metrics()
    live = [value for (name, _), value in metrics.items() if name == "itt_heap_live_bytes"]
    assert sorted(filter(None, live)) == [10] * (len(HOSTILE_NAMES) - 4) + [20, 20]
    assert_promtool_is_content(daemon)

    domains = [heap["domain"] for heap in daemon.processes()[0]["heaps"]]
    assert {'quo"te\\', "two\nlines", "<script>alert(1)</script>", ""} <= set(domains)
    assert max(len(domain.encode()) for domain in domains) == 256

    text = product("report").stdout
    assert "\\x1b[31mred" in text
    assert max(len(line) + line.count("宽") for line in text.splitlines()) <= 80
    for view in (text, *map(daemon.get, ("/", "/metrics", "/api/v1/report"))):
        assert view.replace("\n", "").isprintable()


def test_names_past_the_limits_are_counted_under_other(scenarios, daemon, start_target):
    start_target(scenarios, "many_names").reached()
    (process,) = daemon.processes()
    assert set(process["overflows"]) == {"counters", "heaps"}
    assert sum(counter["value"] for counter in process["counters"]) == 100_000
    metrics = daemon.metrics()
    for metric, most_series, total in (
        ("itt_value", 512, 100_000),
        ("itt_heap_live_bytes", 32, 300),
    ):
        values = [value for (name, _), value in metrics.items() if name == metric]
        assert (len(values), sum(values)) == (most_series, total)
    overflows = {
        dict(labels)["limit"]: n for (m, labels), n in metrics.items() if m == "itt_overflows_total"
    }
    assert overflows == process["overflows"] | {
        "domain_series": 254 - 31,
        "counter_series": 4095 - 511,
    }


def test_a_stopped_daemon_costs_events_but_gives_no_false_leak(scenarios, daemon, start_target):
    target = start_target(scenarios, "burst", variables={"ITT_COLLECTOR_MAX_WAIT_MS": None})
    target.reached()
    assert daemon.processes()[0]["heaps"][0]["live_bytes"] == 1000
    daemon.process.send_signal(signal.SIGSTOP)
    target.proceed()
    assert target.reached() == "during"
    daemon.process.send_signal(signal.SIGCONT)
    assert not daemon.processes()[0]["complete"]
    target.proceed()
    target.reached()

    (process,) = daemon.processes()
    (heap,) = process["heaps"]
    assert process["incomplete_reasons"] == ["events_lost"]
    assert pick(heap, "live_blocks", "live_bytes") == (1, 7)
    assert heap["unverified_bytes"] in (1000, 1001)
    assert pick(heap, "allocations", "allocated_bytes", "frees") == (100_011, 101_007, 100_010)
    assert process["counters"][0]["value"] == 100_000
    assert daemon.metric("itt_heap_complete", program="itt_heap") == 0
    assert daemon.metric("itt_events_lost_total", program="itt_heap") == process["lost_events"] > 0
    assert "INCOMPLETE" in daemon.get("/")


def test_with_no_daemon_a_target_never_waits(scenarios, start_target, start_daemon):
    start_target(scenarios, "burst", variables={"ITT_COLLECTOR_MAX_WAIT_MS": "999999"}).finish()
    daemon = start_daemon()
    (heap,) = daemon.processes()[0]["heaps"]
    assert pick(heap, "allocations", "live_bytes", "peak_bytes") == (100_011, 0, 1001)
    daemon.stop()


def test_with_no_daemon_few_ended_segments_are_kept(mallocs, product):
    variables = os.environ | product.variables("--malloc")
    for _ in range(50):
        output_of(mallocs, "leak_once", env=variables)
    assert 33 <= len(segments()) <= 41


def test_an_unlinked_segment_is_still_drained(scenarios, daemon, start_target):
    target = start_target(scenarios, "burst")
    target.reached()
    daemon.processes()
    segments()[0].unlink()
    target.finish()
    assert pick(daemon.processes()[0]["heaps"][0], "allocations", "live_bytes") == (100_011, 7)


def test_bad_segments_are_set_aside_and_counted(mallocs, daemon, start_target, namespace):
    start_target(mallocs, "leak_and_wait", malloc=True).reached()
    with segments()[0].open("rb") as good:
        header = good.read(4096)
    noise = random.Random(1).randbytes(8192)
    contents = [
        b"",
        header[:100],
        header,
        header[:8] + b"\x63" + header[9:],
        noise,
        header[:16] + noise,
    ]
    opened = []
    for number, data in enumerate(contents):
        (draft := SHM / f"{namespace}.draft").write_bytes(data)
        opened.append(draft.open("rb"))
        draft.rename(SHM / f"{namespace}.{number}-0.seg")
    os.mkfifo(SHM / f"{namespace}.98-0.seg")
    (SHM / f"{namespace}.99-0.seg").symlink_to(mallocs)
    assert daemon.metric("itt_collector_rejected_segments_total") == len(contents) + 2
    assert leaked_under(one(daemon.processes()), "leak") == 777
    for file, data in zip(opened, contents, strict=True):
        with file:
            assert len(file.read()) == len(data)  # the daemon resizes nothing
    assert "it has version 99" in daemon.stop()


def test_a_segment_truncated_while_it_is_read(mallocs, daemon, start_target):
    target = start_target(mallocs, "leak_and_wait", malloc=True)
    target.reached()
    daemon.processes()
    with segments()[0].open("rb+") as segment:
        segment.truncate(0)
        (process,) = eventually(lambda: [p for p in daemon.processes() if not p["complete"]])
        with pytest.raises(BlockingIOError):  # the target is still there
            fcntl.flock(segment, fcntl.LOCK_SH | fcntl.LOCK_NB)
    assert process["incomplete_reasons"] == ["segment_damaged"]
    assert pick(process["heaps"][0], "domain", "live_bytes", "unverified_bytes") == (
        "malloc",
        0,
        777,
    )
    assert daemon.metric("itt_collector_rejected_segments_total") == 1


def test_a_daemon_sees_only_its_namespace(mallocs, daemon, start_target, namespace):
    elsewhere = {"ITT_COLLECTOR_NAMESPACE": f"{namespace}.1"}
    start_target(mallocs, "leak_and_wait", malloc=True, variables=elsewhere).reached()
    assert len(segments()) == 1
    assert daemon.processes() == []


def test_a_second_daemon_names_the_first(daemon, product):
    second = product("serve", "--listen", "127.0.0.1:0")
    assert second.returncode == 1
    assert f"pid {daemon.process.pid}, {daemon.url}" in second.stderr


def test_a_daemon_with_the_variables_exported_does_not_collect_itself(
    start_daemon, product, namespace
):
    daemon = start_daemon(variables=product.variables("--malloc"))
    assert daemon.processes() == []
    daemon.stop()
    assert not list(SHM.glob(f"{namespace}.*"))


def test_report_reads_a_daemon_however_it_is_named(mallocs, daemon, start_target, product):
    start_target(mallocs, "leak_once", malloc=True).finish()
    expected = daemon.processes()
    for source in ([], [daemon.url], [f"{daemon.url}/api/v1/report"], [daemon.url[7:]]):
        assert (
            json.loads(product("report", *source, "--format", "json").stdout)["processes"]
            == expected
        )


def test_a_malformed_request_and_a_stalled_client_do_not_disturb_a_stop(daemon):
    address = ("127.0.0.1", int(daemon.url.rpartition(":")[2]))
    with socket.create_connection(address) as rude, socket.create_connection(address) as stalled:
        rude.sendall(b"\x00\xff nonsense\r\n\r\n")
        assert b" 400 " in rude.recv(100)
        stalled.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n")
        assert daemon.stop() == ""

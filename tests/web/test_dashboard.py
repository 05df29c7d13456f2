"""The dashboard and the HTML report, in Chromium."""

import gzip
import re
import signal
import subprocess
import sys
import time
import urllib.request
from datetime import datetime

import pytest
from selenium.webdriver.common.keys import Keys

from collector.storage import capture
from support import TESTS
from support.browser import chromium
from support.outside import eventually
from support.product import COMMAND, fetch, one, sites_in
from support.relay import Relay

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b\u202e"
SPELT_OUT = r"</script><img src=x onerror=alert(1)>\x1b\u202e"
TABS = (
    "Flame graph",
    "Sites",
    "Memory by task",
    "Spans",
    "Counters",
    "Modules",
    "Records",
    "Anomalies",
)


@pytest.fixture(scope="module")
def shared_browser():
    with chromium() as started:
        yield started


@pytest.fixture
def browser(shared_browser):
    shared_browser.open("about:blank")
    shared_browser.errors(), shared_browser.requests()
    yield shared_browser
    shared_browser.open("about:blank")


@pytest.fixture
def service(build):
    return build("commands/service.cc", *build.itt)


def assert_quiet(browser, origin):
    assert browser.errors() == []
    assert {
        url for url in browser.requests() if not url.startswith((origin, "data:", "about:"))
    } == set()


def visit_every_tab(browser):
    texts = {}
    for tab in TABS:
        browser.click(".tabs a", tab)
        browser.shows(".tabs a[aria-current]", tab)
        texts[tab] = browser.shows("#panel")
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search("NaN|undefined|Infinity|null", browser.shows("body") + str(texts))
    return texts


def test_it_leads_from_an_empty_page_to_the_demos_leak(
    browser, daemon, start_target, leaky_service, tmp_path
):
    browser.open(daemon.url)
    browser.shows("main", "itt-collector doctor")
    start_target(leaky_service)
    first = browser.shows("#figures", "KiB")
    eventually(lambda: browser.shows("#figures") != first)
    assert "Files and code" in browser.shows("#memory .parts", "Resident")

    browser.click(".box", "queue_retry")
    assert browser.texts(".box")[-2:] == ["queue_retry", "buffer_get"]
    assert not any("cache_response" in text for text in browser.texts(".box"))
    assert re.search(r"leaky_service\.c:\d+", browser.shows(".caption", "queue_retry"))
    browser.open(browser.driver.current_url, width=390, scheme="dark")
    browser.shows(".box[tabindex='0']", "queue_retry")
    browser.press(Keys.ESCAPE)
    browser.shows(".box[tabindex='0']", "handle_request")
    browser.find(".box[tabindex='0']").send_keys(Keys.ARROW_DOWN)
    browser.press(Keys.ENTER)
    browser.shows(".box[tabindex='0']", "queue_retry")
    browser.click("button", "Reset zoom")
    browser.press("/", "QUEUE_")
    assert browser.shows(".box.match") == "queue_retry"
    browser.press(*[Keys.BACKSPACE] * 6)

    suspects = browser.shows("#suspects", "queue_retry")
    assert "cache_response" not in suspects
    browser.click("#suspects .site")
    assert "queue_retry" in browser.shows("dialog[open]", "AllocCount")
    browser.press(Keys.ESCAPE)
    texts = visit_every_tab(browser)
    assert (
        "retry" in texts["Memory by task"],
        "request" in texts["Spans"],
        "in_flight" in texts["Counters"],
    ) == (True,) * 3
    browser.click(".tabs a", "Sites")
    browser.click("th button", "Allocations")
    assert browser.texts(".sites code")[0] == "buffer_get \u2039 handle_request \u2039 serve"

    ground = "getComputedStyle(document.body).backgroundColor"
    dark = browser.evaluate(ground)
    browser.click("header button", "Light")
    assert browser.evaluate(ground) != dark
    links = browser.evaluate("[...document.querySelectorAll('.menu a')].map(a => a.href)")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    files = []
    for link in links:
        with opener.open(link) as reply:
            files.append(reply.read())
    assert capture.decode(files[0], "download").processes[0].history
    assert [b"queue_retry" in file for file in files[1:]] == [True, True, False, True]
    assert_quiet(browser, daemon.url)
    daemon.stop()
    assert "last figures" in browser.shows("[role=alert]", "does not answer")


def test_hostile_names_stay_text_live_and_in_a_file(
    browser, daemon, start_target, scenarios, product
):
    variables = {"ITT_COLLECTOR_PROGRAM": HOSTILE}
    start_target(scenarios, "names", HOSTILE, "__proto__", variables=variables).reached()
    assert product("report", daemon.url, "--format", "html", "-o", "page.html").returncode == 0
    for url in (daemon.url, (product.folder / "page.html").as_uri()):
        browser.open(url)
        assert browser.shows("h1") == SPELT_OUT
        assert {SPELT_OUT, "__proto__"} <= set(
            browser.evaluate(
                "[...document.querySelectorAll('main option')].map(o => o.textContent)"
            )
        )
        assert SPELT_OUT in visit_every_tab(browser)["Counters"]
        assert browser.evaluate("document.images.length") == 0
        assert_quiet(browser, url)


def test_a_file_shows_a_whole_run_with_its_estimates_marked(browser, product, spans):
    sampled = "ITT_COLLECTOR_PROGRAM=sampled ITT_COLLECTOR_SAMPLE_BYTES=4096"
    script = f"{spans} statistics; {sampled} {spans} memory"
    outcome = product.run("sh", "-c", script, input="")
    product("report", outcome.capture, "--format", "html", "-o", "page.html")
    url = (product.folder / "page.html").as_uri()
    browser.open(f"{url}#program=sampled")
    assert "~62.5 MiB" in browser.shows("#figures")
    texts = visit_every_tab(browser)
    assert re.search(r"parse\s+~25\.0 MiB", texts["Memory by task"])
    assert "hold" in texts["Records"]
    browser.click(".tabs a", "Sites")
    browser.click(".sites a")
    assert "Sizes (estimated)" in browser.shows("dialog[open]", "≤ 64 KiB")
    browser.open(f"{url}#program=itt_spans&tab=counters")
    assert "units: W" in browser.shows("#panel", "Histogram app/sizes")
    assert_quiet(browser, url)


def test_a_capture_from_the_first_release_opens(browser, product):
    product("report", TESTS / "fixtures/version-1.capture", "--format", "html", "-o", "page.html")
    browser.open(url := (product.folder / "page.html").as_uri())
    assert "96.7 KiB" in browser.shows("#figures")
    assert "known_figures.c" in visit_every_tab(browser)["Sites"]
    assert_quiet(browser, url)


def test_run_serves_it_too_and_marks_a_gap(browser, spawn):
    run = spawn(
        COMMAND,
        "run",
        "--listen",
        "0",
        "--paused",
        "--",
        "cat",
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    url = re.search(r"http://\S+", run.stderr.readline())[0]
    browser.open(url)
    assert "paused" in browser.shows(".caveat", "INCOMPLETE")
    assert "cat (pid" in fetch(urllib.request.Request(url, headers={"Accept": "text/plain"}))
    assert_quiet(browser, url)
    run.communicate("")


def test_it_shows_what_a_scan_has_found(browser, daemon, start_target, build, product):
    target = start_target(build("scan/classes.cc"), malloc=True)
    target.reached()
    browser.open(daemon.url)
    browser.shows("#suspects")
    assert browser.texts("#lost") == []
    assert product("scan", str(target.process.pid), "--max-pause=30s").returncode == 1
    card = browser.shows("#lost", "lose_objects")
    assert "392 B in 5 blocks" in card
    assert "shop::Box<int>" in card
    assert_quiet(browser, daemon.url)


def test_it_starts_with_what_grew_and_adds_up_only_memory_that_is_in_use(
    browser, daemon, start_target, build
):
    start_target(build("resident/growing.c"), "masked", "100", malloc=True).reached()
    browser.open(f"{daemon.url}#since=1h")
    browser.shows("#answer", "in mappings made by load_table")
    assert re.search(r"Own mappings\s+39\.1 MiB", browser.shows("#memory .parts"))
    assert browser.find("#memory path.mappings")
    figures = browser.shows("#figures", "Live in malloc + mmap")
    assert re.search(r"mmap\s+39\.1 MiB\s+and (1\.0 GiB|1024\.0 MiB) untouched", figures)
    assert re.search(rb";load_table\S* 40960000\n", saved_file(browser, "folded"))
    browser.click("button", "At peak")
    assert b"load_table" not in saved_file(browser, "folded")

    named = {"ITT_COLLECTOR_PROGRAM": "unjoined"}
    start_target(
        build("resident/growing.c"), "unjoined", "100", malloc=True, variables=named
    ).reached()
    browser.open(f"{daemon.url}#program=unjoined&tab=sites&sort=mapped")
    assert re.search(r"KiB\s+\d+\.\d [MG]iB", browser.shows(".sites tr", "forget_worker"))
    browser.click(".sites a", "forget_worker")
    browser.shows("dialog[open]", "Ended, not joined")
    assert_quiet(browser, daemon.url)


def test_it_names_the_site_that_pins_free_heap(browser, daemon, start_target, build):
    start_target(build("resident/holding.c"), "fragments", "1000", "3", malloc=True).reached()
    browser.open(daemon.url)
    assert "MiB pinned" in browser.shows("#fragmentation", "keep_session")


def test_it_shows_scripts_without_their_interpreter(browser, product, tmp_path):
    (tmp_path / "app.py").write_text(
        "import json, os\n"
        "def remember(): return json.dumps('x' * 9_000_000)\n"
        "kept = remember()\n"
        "os._exit(0)\n"
    )
    outcome = product.run(sys.executable, "-S", tmp_path / "app.py")
    product("report", outcome.capture, "--format", "html", "-o", "page.html")
    browser.open(url := (product.folder / "page.html").as_uri())
    browser.shows(".box", "remember")
    boxes = browser.texts(".box")
    assert boxes.index("app.py") < boxes.index("remember") < boxes.index("dumps")
    assert not any("Py" in box for box in boxes)
    assert "Python" in browser.shows(".flame-footer")
    browser.click(".tabs a", "Sites")
    assert browser.texts(".sites code")[0] == "remember \u2039 app.py"
    browser.click(".sites a")
    assert re.search(r"remember\s*Python\s+app\.py:2", browser.shows(".stack"))
    shown = len(browser.texts(".stack li"))
    browser.click("dialog a", "Show the interpreter")
    eventually(lambda: len(browser.texts(".stack li")) > shown)
    assert_quiet(browser, url)


def test_growth_and_suspects_come_back_after_a_daemon_was_killed(
    browser, start_daemon, start_target, leaky_service
):
    daemon = start_daemon()
    start_target(leaky_service)
    eventually(lambda: [p for p in daemon.processes() if p["heaps"] and p["heaps"][0]["frees"]])
    daemon.kill()
    daemon = start_daemon()
    browser.open(daemon.url)
    assert re.search(r"unverified\s+Growth\s+\+", browser.shows("#figures", "+"))
    browser.shows("#suspects", "queue_retry")
    daemon.stop()


def saved_file(browser, extension):
    link = browser.find(f".menu a[download$='.{extension}']").get_attribute("href")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as reply:
        return reply.read()


def test_it_opens_on_a_programs_total_and_marks_the_odd_worker(
    browser, daemon, start_target, service, product
):
    target = start_target(service, "workers", malloc=True)
    assert [target.reached() for _ in range(4)] == ["ready"] * 4
    (odd,) = [p for p in daemon.processes() if sites_in(p, "forget_session()")]
    product("report", daemon.url, "--format", "html", "-o", "page.html")
    for url in (daemon.url, (product.folder / "page.html").as_uri()):
        browser.open(f"{url}#tab=sites")
        browser.shows(".title", "processes added up")
        assert re.search(r"3\.9 MiB.*\s400\s", browser.shows(".sites tr", "fill_cache"), re.S)
        assert browser.texts("nav .chip") == ["holds more"]
        browser.click(".sites a", "fill_cache")
        assert browser.shows("dialog[open] table", "pid").count("1000.0 KiB") == 4
        browser.press(Keys.ESCAPE)
        browser.click("#workers a")
        browser.shows(".title", f"pid {odd['pid']} ")
        assert "1000.0 KiB" in browser.shows(".sites tr", "fill_cache")
        assert_quiet(browser, url)


def test_a_frozen_view_is_what_opens_and_what_is_saved(
    browser, daemon, start_target, service, tmp_path
):
    target = start_target(service, "crowded", malloc=True)
    target.reached()
    browser.open(f"{daemon.url}#tab=sites&search=Cache::fill&since=nonsense")
    browser.shows("[role=alert]", "is not a time")
    browser.shows(".sites", "Cache<int>::fill")
    assert [text.split()[0] for text in browser.texts(".sites code")] == [
        "Cache<int>::fill",
        "Cache<char>::fill",
    ]
    browser.click("header button", "Freeze")
    figures = browser.shows("#figures")
    target.proceed()
    target.reached()
    browser.click(".sites a")
    browser.shows("dialog[open]", "AllocCount")
    browser.press(Keys.ESCAPE)
    assert browser.shows("#figures") == figures
    assert "forget_session" not in repr(capture.decode(saved_file(browser, "capture"), ""))
    assert re.fullmatch(rb"[^\n]*Cache::fill 5000\n", saved_file(browser, "folded"))

    browser.open(f"{daemon.url}#tab=tasks&measure=peak")
    browser.click("#panel a[href$='task=parse']")
    browser.shows("#panel .toolbar", "1 site")
    assert re.fullmatch(rb"[^\n]*Cache::fill 1000\n", saved_file(browser, "folded"))
    assert b"peak_space" in gzip.decompress(saved_file(browser, "pb.gz"))
    (page := tmp_path / "saved.html").write_bytes(saved_file(browser, "html"))
    browser.open(page.as_uri())
    assert "Only task parse" in browser.shows("#panel .toolbar", "1 site")

    target.finish()
    browser.open(f"{daemon.url}#tab=records")
    browser.click(".more", "20 of 42")
    eventually(lambda: len(browser.texts("#panel h3")) == 42)
    browser.click("#panel .site", "Cache<int>")
    browser.shows("dialog[open] .stack", "crowded")
    browser.press(Keys.ESCAPE)
    browser.click(".tabs a", "Counters")
    browser.click(".more", "20 of 25")
    assert "1e-7" in browser.shows("#panel", "latency24")
    browser.click(".tabs a", "Anomalies")
    browser.shows("#panel", "forgotten")


def test_it_takes_a_token_in_the_url_and_says_when_the_daemon_stalls_or_wants_another(
    browser, start_daemon, start_target, service, tmp_path
):
    (tmp_path / "token").write_text(token := "0123456789abcdef0123456789abcdef")
    (tmp_path / "token").chmod(0o600)
    daemon = start_daemon(guarded := f"--token-file={tmp_path / 'token'}")
    start_target(service, "small", malloc=True).reached()
    # The relay keeps the page's address the same when the daemon comes back at another port.
    with Relay(daemon.url) as relay:
        browser.open(relay.url.replace("://", f"://any:{token}@"))
        browser.shows("#figures")
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            browser.shows(".status", "Stale")
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        browser.shows(".status", "Live")
        daemon.stop()
        (tmp_path / "token").write_text(token[::-1])
        relay.lead_to((daemon := start_daemon(guarded)).url)
        browser.shows("[role=alert]", "enter the token as the password")
    daemon.stop()


def test_a_connection_that_stalls_is_given_up(browser, daemon, start_target, service):
    start_target(service, "small", malloc=True).reached()
    with Relay(daemon.url) as relay:
        browser.open(relay.url)
        browser.shows("#figures")
        relay.stall_open_connections()
        browser.shows(".status", "Stale")
        browser.shows(".status", "Live")


def test_post_mortems_open_and_a_process_that_has_gone_is_not_replaced(
    browser, start_daemon, start_target, service, product, tmp_path
):
    daemon = start_daemon(state := f"--state-dir={tmp_path / 'state'}")
    start_target(service, "crowded", malloc=True).finish()
    killed = start_target(service, "small", malloc=True)
    killed.reached()
    saved = one(daemon.processes(), running=False)
    daemon.kill()
    killed.process.kill()
    killed_at = time.time()
    time.sleep(3)  # a shorter absence of the daemon does not count as one
    daemon = start_daemon(state)
    unseen = one(daemon.processes(), pid=killed.process.pid)
    assert datetime.fromisoformat(unseen["last_seen_at"]).timestamp() <= killed_at
    assert "last seen" in product("status").stdout
    browser.open(f"{daemon.url}#process=1-0&program={saved['program']}")
    browser.shows("main", "has gone")
    browser.click("nav a", "saved")
    browser.shows(".box", "forget_session")
    browser.click("nav a", "ended")
    browser.shows(".title", "last seen")
    assert "forget_session" in product("report", f"--process={saved['id']}").stdout
    daemon.stop()


def test_estimates_never_exceed_what_was_allocated(daemon, start_target, service):
    for _ in range(24):
        start_target(service, "small", malloc=True, sample_bytes="4K").finish()
    sampled = [process for process in daemon.processes() if process["sites"]]
    assert sampled
    for process in sampled:
        (heap,) = process["heaps"]
        assert heap["live_bytes"] == sum(site["live_bytes"] for site in process["sites"])
        assert 0 < heap["live_bytes"] <= heap["peak_bytes"] <= heap["allocated_bytes"]
        assert heap["live_blocks"] <= heap["allocations"]

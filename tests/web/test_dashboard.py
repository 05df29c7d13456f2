"""The dashboard and the HTML report, in Chromium."""

import re
import subprocess
import urllib.request

import pytest
from selenium.webdriver.common.keys import Keys

from collector.storage import capture
from support import TESTS
from support.browser import chromium
from support.outside import eventually
from support.product import COMMAND, fetch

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
    assert "Untracked" in browser.shows("#memory .legend", "Resident")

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

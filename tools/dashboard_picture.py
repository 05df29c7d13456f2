"""Makes docs/dashboard.png, the README's picture, from a run of the demo.

A process has Python's frames or node's, so the picture joins two pages: the Python service's
leaking worker, and below it the heading and the flame graph of the node service.
"""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

DEMO = Path(__file__).resolve().parents[1] / "examples/demo.py"
WINDOW = {"width": 1280, "height": 1800, "deviceScaleFactor": 1, "mobile": False}
PATIENCE_SECONDS = 120
# The chart then has some history, and the lost blocks are as recent as the other figures.
SCANS_TO_WAIT_FOR = 2
MARGIN_PIXELS = 8
DIVIDER_PIXELS, DIVIDER_COLOUR = 4, "#5b6678"


def start_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in ("--headless", "--no-sandbox", "--no-proxy-server", "--hide-scrollbars"):
        options.add_argument(flag)
    browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", WINDOW)
    return browser


def wait_for(browser: webdriver.Chrome, selector: str) -> WebElement:
    patient = WebDriverWait(browser, PATIENCE_SECONDS)
    return patient.until(lambda _: browser.find_element(By.CSS_SELECTOR, selector))


def wait_for_next_scan(browser: webdriver.Chrome) -> None:
    earlier, patient = wait_for(browser, "#lost p").text, WebDriverWait(browser, PATIENCE_SECONDS)
    patient.until(lambda _: wait_for(browser, "#lost p").text != earlier)


def strip(browser: webdriver.Chrome, first: str, last: str) -> Image.Image:
    """The page's whole width, from one element down to another."""
    top, bottom = wait_for(browser, first).rect, wait_for(browser, last).rect
    page = Image.open(io.BytesIO(browser.get_screenshot_as_png()))
    start, end = top["y"] - MARGIN_PIXELS, bottom["y"] + bottom["height"] + MARGIN_PIXELS
    return page.crop((0, max(0, start), page.width, end))


def stacked(strips: list[Image.Image]) -> Image.Image:
    picture = Image.new("RGB", (strips[0].width, sum(each.height for each in strips)))
    top = 0
    for each in strips:
        picture.paste(each, (0, top))
        top += each.height
    return picture


def picture_of(url: str) -> Image.Image:
    with start_browser() as browser:
        browser.get(f"{url}#program=shop.py")
        for _ in range(SCANS_TO_WAIT_FOR):
            wait_for_next_scan(browser)
        wait_for(browser, "#suspects .explanation a").click()
        wait_for(browser, "main:not(:has(#workers)) .box.python")
        python = strip(browser, "header", "#panel")
        browser.get(f"{url}#program=thumbnails.js&measure=growth")
        wait_for(browser, ".box.generated")
        browser.execute_script("document.querySelector('nav').style.visibility = 'hidden'")
        node = [strip(browser, ".title", "#answer"), strip(browser, "#panel", "#panel")]
    divider = Image.new("RGB", (python.width, DIVIDER_PIXELS), DIVIDER_COLOUR)
    return stacked([python, divider, *node])


def main(annotated_service: str, output: str) -> None:
    if not shutil.which("node"):
        sys.exit("the picture needs node, for its generated code")
    command = [sys.executable, str(DEMO), annotated_service]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            footers = (re.search(r"dashboard is at (\S+)", line) for line in demo.stdout or ())
            picture_of(next(filter(None, footers))[1]).save(output, optimize=True)
        finally:
            demo.terminate()
            demo.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:])

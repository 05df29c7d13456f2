"""Drives a real Chromium through Selenium, for the tests of the dashboard."""

import contextlib
import json

from selenium import webdriver
from selenium.webdriver.common.by import By

from support.outside import eventually, require


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=1366, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        colours = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", colours)
        self.driver.get("about:blank")
        self.driver.get(url)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def texts(self, selector):
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector
        )

    def shows(self, selector, text=""):
        """Waits for an element with this text in it, and returns its whole text."""
        return eventually(lambda: [found for found in self.texts(selector) if text in found])[0]

    def click(self, selector, text=""):
        every = "[...document.querySelectorAll(arguments[0])]"
        finder = f"{every}.find(e => e.innerText.includes(arguments[1]))"
        element = eventually(lambda: self.evaluate(finder, selector, text))
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def errors(self):
        """The messages on the browser's console since the previous call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The URLs that the browser has requested since the previous call."""
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        return {event["params"]["request"]["url"] for event in sent}


@contextlib.contextmanager
def chromium():
    """Yields a headless Browser that can reach only 127.0.0.1."""
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium", "chromium-browser")
    for flag in (
        "headless",
        "no-sandbox",
        "no-proxy-server",
        "disable-dev-shm-usage",
        "disable-background-networking",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as driver:
        yield Browser(driver)

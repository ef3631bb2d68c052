"""Pages in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

HOSTILE = "</td></title><img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;\u202e" + "W" * 200
SHOWN_HOSTILE = HOSTILE.replace("\u202e", "\\u202e")
_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


@contextmanager
def browser_at(page):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in _QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get(page if isinstance(page, str) else page.as_uri())
        yield opened


def select(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def assert_self_contained(browser):
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not select(browser, "script, img, link, iframe, [src], [href]")
    assert browser.get_log("browser") == []


def assert_nothing_spills(browser, width):
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    spilled = browser.execute_script(
        """return [...document.querySelectorAll('svg *')].filter(shape => {
            const a = shape.getBoundingClientRect(), b = shape.ownerSVGElement.getBoundingClientRect();
            return a.width && (a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1);
        }).map(shape => shape.outerHTML)"""
    )
    assert spilled == []

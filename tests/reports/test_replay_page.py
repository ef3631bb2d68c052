"""The HTML report, in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from jobfit.formats.sinfo import parse_node_groups
from jobfit.replay.sample import sample_history
from jobfit.reports.replay.findings import BUDGETS, Options, find
from jobfit.reports.replay.page import html_page
from jobfit.settings import Settings

HOSTILE = "</td></title><img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;\u202e" + "W" * 200
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


@pytest.fixture(scope="module")
def findings():
    runs = [replace(run, user=run.user + HOSTILE, name=run.name + HOSTILE) for run in sample_history(700)]
    options = Options(cluster=parse_node_groups("2x64:256G"), processors=128, in_full=True)
    return find(runs, Settings(), options)


@pytest.fixture(scope="module")
def browser(findings, tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    page = tmp_path_factory.mktemp("page") / "report.html"
    page.write_text(html_page(findings, HOSTILE), encoding="utf-8")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get(page.as_uri())
        yield opened


def select(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def test_every_section_is_there(browser):
    keys = " ".join(section.get_attribute("id") for section in select(browser, "section"))
    assert keys == "waste saving capacity risk budgets peers users exempt runtime gaps assumptions"


def test_it_loads_nothing_and_logs_nothing(browser):
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not select(browser, "script, img, link, iframe, [src], [href]")
    assert browser.get_log("browser") == []


def test_hostile_names_are_shown_as_text(browser):
    shown = HOSTILE.replace("\u202e", "\\u202e")
    assert browser.title.endswith(shown)
    assert select(browser, "#users td")[0].text.endswith(shown)


def test_figures_and_charts_show_the_findings(browser, findings):
    gain = findings.memory.gain
    enforced = gain.enforced_gib_hours / gain.fitted.wasted_gib_hours
    assert select(browser, ".figures b")[1].text == f"{enforced:.0%}"
    (bar,), (piece,) = select(browser, "#saving .stack"), select(browser, "#saving .stack .enforced")
    assert piece.rect["width"] / bar.rect["width"] == pytest.approx(enforced, abs=0.01)
    assert len(select(browser, "#budgets circle.enforced")) == len(BUDGETS)
    assert len(select(browser, "#budgets circle.peer")) == len(findings.memory.peers)
    assert len(select(browser, "#risk rect")) == len(findings.memory.periods)


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_spills_over_the_page_or_a_chart(browser, width):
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

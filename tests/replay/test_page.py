"""The HTML report, in a real browser."""

from dataclasses import replace

import pytest

from jobfit.formats.nodes import parse_node_groups
from jobfit.replay.report.findings import BUDGETS, Options, find
from jobfit.replay.report.page import html_page
from jobfit.replay.sample import sample_history
from jobfit.settings import Settings
from tests.support.browsers import (
    HOSTILE,
    SHOWN_HOSTILE,
    assert_nothing_spills,
    assert_self_contained,
    browser_at,
    select,
)


@pytest.fixture(scope="module")
def findings():
    runs = [replace(run, user=run.user + HOSTILE, name=run.name + HOSTILE) for run in sample_history(700)]
    options = Options(nodes={frozenset(): parse_node_groups("2x64:256G")}, processors=128, in_full=True)
    return find(runs, Settings(), options)


@pytest.fixture(scope="module")
def browser(findings, tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "report.html"
    page.write_text(html_page(findings, HOSTILE), encoding="utf-8")
    with browser_at(page) as opened:
        yield opened


def test_every_section_is_there(browser):
    keys = " ".join(section.get_attribute("id") for section in select(browser, "section"))
    assert keys == (
        "saving waste partitions capacity risk budgets peers users losers exempt "
        "runtime gaps assumptions recommendation"
    )


def test_it_loads_nothing_and_logs_nothing(browser):
    assert_self_contained(browser)


def test_hostile_names_are_shown_as_text(browser):
    assert browser.title.endswith(SHOWN_HOSTILE)
    assert select(browser, "#users td")[0].text.endswith(SHOWN_HOSTILE)


def test_figures_and_charts_show_the_findings(browser, findings):
    gain = findings.memory.gain
    enforced = gain.enforced_gib_hours / gain.fitted.wasted_gib_hours
    assert select(browser, ".figures b")[0].text == f"{enforced:.0%}"
    (bar,), piece = select(browser, "#saving .stack"), select(browser, "#saving .stack span")[0]
    assert piece.rect["width"] / bar.rect["width"] == pytest.approx(enforced, abs=0.01)
    assert len(select(browser, "#budgets #ours use")) == len(BUDGETS)
    assert len(select(browser, "#budgets [id^=peer-] use")) == len(findings.memory.peers)
    assert len(select(browser, "#risk [id^=period-]")) == len(findings.memory.periods)


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_spills_over_the_page_or_a_chart(browser, width):
    assert_nothing_spills(browser, width)

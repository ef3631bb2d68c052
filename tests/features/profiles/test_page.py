"""The page of profiles, in a real browser."""

from dataclasses import replace

import pytest

from jobfit.features.modules.tables import LoadBatch, LoadWriter, Module, ModuleLoad
from jobfit.features.profiles.command import app
from jobfit.store.database import Store
from tests.support.browsers import (
    HOSTILE,
    SHOWN_HOSTILE,
    assert_nothing_spills,
    assert_self_contained,
    browser_at,
    select,
)
from tests.support.made_up_jobs import made_up_runs, printed_json, store_of

RUNS = [replace(run, user=run.user + HOSTILE, partition=HOSTILE) for run in made_up_runs(300)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="module")
def found(folder):
    loads = LoadBatch()
    for run in RUNS:
        module = Module(run.name + HOSTILE, "1", "", True)
        loads.add(ModuleLoad(run.user, "node", run.start_time, (module,), run.job_id))
    with Store.open(str(store_of(folder / "db", RUNS)), create=False) as store:
        LoadWriter(store, "").write(loads)
    return printed_json(app, "discover", "--store", folder / "db", "--html", folder / "page.html")


@pytest.fixture(scope="module")
def browser(found, folder):
    with browser_at(folder / "page.html") as opened:
        yield opened


def test_it_loads_nothing_and_logs_nothing(browser):
    assert_self_contained(browser)


def test_the_bar_shows_each_profiles_share_in_a_colour_of_its_own(browser, found):
    (bar,), pieces = select(browser, "#shares .stack"), select(browser, "#shares .stack span")
    shares = [piece.rect["width"] / bar.rect["width"] for piece in pieces]
    assert shares == pytest.approx([one["share"] for one in found["profiles"]], abs=0.01)
    assert len({piece.value_of_css_property("background-color") for piece in pieces}) == len(pieces)


def test_each_profile_shows_its_users_and_modules_as_text(browser):
    cards = [[line.text for line in select(card, "dd")] for card in select(browser, "#members article")]
    kinds = [users.partition("-user")[0] for users, _, _ in cards]
    assert sorted(kinds) == ["assembly", "blast", "mpi", "test"]
    assert [modules for _, modules, _ in cards] == [f"{kind}{SHOWN_HOSTILE}/1 (100%)" for kind in kinds]


def test_projections_have_every_job_and_boxes_stand_in_the_order_of_the_runtimes(browser, found):
    projections = select(browser, "#projections svg")
    dots = [len(select(one, "[id^=dots] use")) for one in projections]
    assert dots == [len(RUNS)] * 4
    lefts = [box.rect["x"] for box in select(select(browser, "#boxes svg")[0], "[id^=box-]")]
    kinds = [next(iter(one["users"])).partition("-")[0] for one in found["profiles"]]
    assert [kind for _, kind in sorted(zip(lefts, kinds, strict=True))] == [
        "test",
        "blast",
        "mpi",
        "assembly",
    ]


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_spills_over_the_page_or_a_chart(browser, width):
    assert_nothing_spills(browser, width)

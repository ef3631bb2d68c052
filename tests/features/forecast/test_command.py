import json
import sys
import time
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from jobfit.errors import JobfitError
from tests.support.history_files import jobfit
from tests.support.made_up_site import OSLO, at, site_runs, write_history

ZONE = ("--time-zone", "Europe/Oslo")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    runs = [replace(run, partition="<b>$x$\x1b") if run.user == "annika" else run for run in site_runs(30)]
    return write_history(tmp_path_factory.mktemp("forecast") / "history.txt", runs)


def hours(*arguments):
    return json.loads(jobfit("forecast", *arguments, "--json"))


def test_a_week_of_hours_follows_the_file(history):
    found = hours(history, *ZONE)
    assert len(found) == 168
    assert 0 <= at(30) - found[0]["start_time"] <= 4 * 3600
    assert datetime.fromisoformat(found[0]["local_time"]).timestamp() == found[0]["start_time"]
    for measure in ("submissions", "core_hours"):
        assert all(0 <= hour[f"{measure}_low"] <= hour[measure] <= hour[f"{measure}_high"] for hour in found)
    assert sum(hour["submissions_mean"] for hour in found) == pytest.approx(520, rel=0.15)
    assert sum(hour["is_quietest_window"] for hour in found) == 4


def test_the_text_names_the_window(history):
    text = jobfit("forecast", history, *ZONE, "-E", "2025-03-16T23:59:59", "--window-hours", 3)
    assert "Forecast from Mon 2025-03-17 00:00 CET" in text
    assert "Quietest 3 hours for maintenance: Sun 2025-03-23 0" in text


def test_partitions_are_forecast_and_drawn_under_their_own_names(history, tmp_path):
    found = hours(history, "--by-partition", "--hours", 24)
    assert [hour["partition"] for hour in found] == ["main"] * 24 + ["<b>$x$\x1b"] * 24
    totals = [sum(hour["submissions_mean"] for hour in part) for part in (found[:24], found[24:])]
    assert totals[0] > 4 * totals[1] > 0
    text = jobfit("forecast", history, "--by-partition", "--plot", tmp_path / "plot.html")
    page = (tmp_path / "plot.html").read_text()
    assert r"Partition <b>$x$\x1b" in text
    assert r"Partition &lt;b&gt;$x$\x1b: core-hours an hour" in page


def test_the_store_is_forecast_from_now(tmp_path):
    runs = site_runs(20, start=datetime.now(OSLO) - timedelta(days=21))
    jobfit("import", write_history(tmp_path / "history.txt", runs), "--store", tmp_path / "store.db")
    before = time.time()
    (hour,) = hours("--store", tmp_path / "store.db", "--hours", 1)
    assert before - 3600 < hour["start_time"] <= time.time()


def test_an_swf_log_goes_by_its_own_zone_and_unknown_work_is_null(tmp_path):
    lines = (f"{run.job_id} {run.submit_time - at(0)} " + "-1 " * 16 for run in site_runs(15))
    path = tmp_path / "log.swf"
    path.write_text(f"; UnixStartTime: {at(0)}\n; TimeZoneString: Asia/Tokyo\n" + "\n".join(lines))
    (hour,) = hours(path, "--hours", 1)
    assert hour["local_time"].endswith("+09:00")
    assert hour["core_hours"] is None
    assert hours(path, *ZONE)[0]["local_time"].endswith("+01:00")


def test_the_backtest_scores_every_model(history):
    scores = hours(history, *ZONE, "--backtest")
    assert {score["model"] for score in scores} == {"habits", "last-week", "week-mean", "lightgbm"}
    assert all(score["gain_over_last_week"] > 0.1 for score in scores if score["model"] == "habits")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-S", "2025-03-10"], r"needs 14 days of history.* has 8\.\d|has 9$"),
        (["-S", "2025-03-01", "--backtest"], "a backtest needs 28 days of history, and this has 1[78]"),
        (["-u", "nobody"], "no job passes the filters"),
        (["--hours", 3, "--window-hours", 4], "a window of 4 hours does not fit in a forecast of 3"),
        (["--plot", "plot.pdf"], r"ends in \.png"),
        (["--model", "lstm"], r"needs torch.*pip install .*\[deep\]"),
    ],
)
def test_what_cannot_be_done_is_named(history, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(JobfitError, match=message):
        jobfit("forecast", history, *ZONE, *arguments)


@pytest.mark.slow
def test_a_real_log_is_forecast_better_than_by_any_baseline(shared):
    scores = hours(shared("data/history/kth-sp2.swf.gz"), "--backtest")
    day_ahead = [
        score for score in scores if score["measure"] == "submissions" and score["hours_ahead"] == 24
    ]
    best = max(day_ahead, key=lambda score: score["gain_over_last_week"])
    assert best["model"] == "habits"
    assert 0.75 <= best["coverage"] <= 0.85

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from jobfit.core.records.run import State
from jobfit.features.forecast.backtest import backtest
from jobfit.features.forecast.demand import Arrivals, Measure, arrival_columns, hour_start
from jobfit.features.forecast.forecast import ShortHistoryError, make_forecast, timeline_of
from jobfit.features.forecast.models import DEFAULT_MODEL, MODELS, Model
from jobfit.lab.lstm.model import learn_lstm
from jobfit.units import HOUR
from tests.support.history_files import a_run
from tests.support.made_up_site import MONDAY, OSLO, at, bursts_an_hour, frame_of, site_runs

DEFAULT = MODELS[DEFAULT_MODEL]


@pytest.fixture(scope="module")
def runs():
    return site_runs(56)


def arrivals(runs):
    return Arrivals.of(arrival_columns(frame_of(runs)))


def forecast(runs, end_time, model=DEFAULT, zone=OSLO, hours=168):
    jobs = arrivals(runs)
    return make_forecast(timeline_of(jobs, end_time, zone), jobs, hours, model)


def busy_hours(found, zone=OSLO):
    local_times = (datetime.fromtimestamp(time, zone) for time in found.times.tolist())
    values = found.bands[Measure.SUBMISSIONS].value
    return {
        (local.weekday(), local.hour) for local, value in zip(local_times, values, strict=True) if value >= 4
    }


OFFICE_HOURS = {(day, hour) for day in range(5) for hour in range(9, 17)}


def test_it_beats_last_week_with_honest_intervals(runs):
    scores = backtest(arrivals(runs), OSLO, range(at(35), at(55), 23 * HOUR), MODELS, [Measure.SUBMISSIONS])
    day_ahead = {score.model: score for score in scores if score.hours_ahead == 24}
    ours = day_ahead[DEFAULT_MODEL]
    assert day_ahead["last-week"].gain_over_last_week == 0
    assert day_ahead["lightgbm"].gain_over_last_week > 0.1
    assert ours.gain_over_last_week > day_ahead["week-mean"].gain_over_last_week > 0.1
    assert 0.75 <= ours.coverage <= 0.85
    assert ours.mean_over_actual == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_nothing_after_the_origin_is_seen(runs, name):
    origin = at(30, 13)

    def as_known(run):
        if run.end_time <= origin:
            return run
        return replace(run, state=State.RUNNING, end_time=None, elapsed_seconds=None)

    known = [as_known(run) for run in runs if run.submit_time < origin]
    assert any(run.state is State.RUNNING for run in known)
    with_hindsight, without = (forecast(each, origin, MODELS[name]) for each in (runs, known))
    for measure in Measure:
        np.testing.assert_allclose(with_hindsight.bands[measure], without.bands[measure])


@pytest.mark.parametrize("start", [MONDAY, datetime(2025, 9, 15, tzinfo=OSLO)], ids=["spring", "autumn"])
@pytest.mark.parametrize("days", [40, 43], ids=["ahead", "behind"])
def test_a_change_of_the_clocks_moves_no_habit(start, days):
    found = forecast(site_runs(days, start), at(days, start=start))
    assert set(np.diff(found.times)) == {HOUR}
    assert busy_hours(found) == OFFICE_HOURS


def test_hours_are_the_local_clocks_in_a_zone_off_by_half():
    start = MONDAY.replace(tzinfo=ZoneInfo("Asia/Kolkata"))
    end_time = hour_start(at(28, 0.7, start), start.tzinfo)
    assert end_time == at(28, 0, start)
    assert (
        busy_hours(forecast(site_runs(28, start), end_time, zone=start.tzinfo), start.tzinfo) == OFFICE_HOURS
    )


@pytest.mark.parametrize(
    ("first_day", "last_day"), [(43, 47), (21, 42), (52, 56)], ids=["past", "long", "ongoing"]
)
def test_an_outage_does_not_bend_it(runs, first_day, last_day):
    kept = [run for run in runs if not at(first_day) <= run.submit_time < at(last_day)]
    timeline = timeline_of(arrivals(kept), at(56), OSLO)
    assert timeline.is_outage.sum() == pytest.approx((last_day - first_day) * 24, abs=6)
    whole, broken = (forecast(each, at(56)) for each in (runs, kept))
    assert busy_hours(broken) == OFFICE_HOURS
    totals = [found.bands[Measure.SUBMISSIONS].mean.sum() for found in (whole, broken)]
    assert totals[1] == pytest.approx(totals[0], rel=0.1)


def test_the_flood_after_an_outage_is_not_expected_again(runs):
    held = [
        replace(run, submit_time=at(53, 10)) if at(50) <= run.submit_time < at(53, 10) else run
        for run in runs
    ]
    assert forecast(held, at(56)).bands[Measure.SUBMISSIONS].value.max() < 12


def test_the_stragglers_before_a_dumps_window_are_no_quiet_weeks(runs):
    stragglers = [replace(run, elapsed_seconds=at(30) - run.start_time) for run in runs[:1500:40]]
    timeline = timeline_of(
        arrivals([*stragglers, *(run for run in runs if run.submit_time > at(29))]), at(56), OSLO
    )
    assert at(29) <= timeline.times[0] < at(30)


def test_idle_weekends_are_no_outage():
    runs = site_runs(28, rate=lambda local: 4 * (bursts_an_hour(local) == 4))
    assert not timeline_of(arrivals(runs), at(28), OSLO).is_outage.any()


def test_it_follows_a_site_that_has_grown():
    runs = site_runs(49, rate=lambda local: bursts_an_hour(local) * (3 if local.timestamp() > at(35) else 1))
    tuesday_noon = forecast(runs, at(49)).bands[Measure.SUBMISSIONS].value[34:38]
    assert tuesday_noon.mean() == pytest.approx(24, rel=0.3)


def test_the_quietest_window_is_when_nobody_works(runs):
    found = forecast(runs, at(56))
    assert found.times[found.quietest(4)].tolist() == [at(62, hour) for hour in (2, 3, 4, 5)]


def test_a_partition_with_one_job_is_forecast_as_idle(runs):
    found = make_forecast(timeline_of(arrivals(runs), at(56), OSLO), arrivals(runs[2000:2001]), 168, DEFAULT)
    assert not found.bands[Measure.SUBMISSIONS].high.any()
    assert np.isfinite(found.bands[Measure.CORE_HOURS]).all()


def test_outages_do_not_count_as_history(runs):
    kept = [run for run in runs if not at(7) <= run.submit_time < at(51)]
    with pytest.raises(ShortHistoryError, match=r"needs 14 days of history.* has 1[12][.\d]*, outages aside"):
        forecast(kept, at(56))


def test_core_hours_of_unfinished_jobs_are_estimated():
    def job(start, end, state=State.COMPLETED):
        elapsed = 0 if start is None else end and (end - start) * HOUR
        times = {"start_time": start and start * HOUR, "end_time": end and end * HOUR}
        return a_run(
            submit_time=0, **times, elapsed_seconds=elapsed, state=state, cpus=2, time_limit_seconds=8 * HOUR
        )

    over, cancelled = job(1, 5), job(None, 2, State.CANCELLED)
    long_running, ends_later, waiting = (
        job(4, None, State.RUNNING),
        job(9, 17),
        job(None, None, State.PENDING),
    )
    jobs = arrivals([over, cancelled, long_running, ends_later, waiting])
    assert jobs.core_hours(10 * HOUR).tolist() == [8, 0, 12, 4, 4]


@pytest.mark.slow
def test_the_lstm_learns_the_daily_rhythm(runs):
    pytest.importorskip("torch")
    steps = []
    model = Model(lambda series: learn_lstm(series, [series], advance=steps.append, steps=250))
    unknown_work = [replace(run, cpus=None) for run in runs]
    values = forecast(unknown_work, at(51), model, hours=48).bands[Measure.SUBMISSIONS].value
    assert sum(steps) == 250
    assert min(values[10:16].mean(), values[34:40].mean()) > 2 * values[:6].mean()

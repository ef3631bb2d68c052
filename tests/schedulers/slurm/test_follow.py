"""Following accounting through what a test cannot make a real cluster do: months, and clock jumps."""

import pytest

from jobfit.core.records.run import State
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm import follow
from jobfit.schedulers.slurm.follow import catch_up, import_span
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import ended_since
from jobfit.units import DAY, HOUR
from tests.support.history_files import TEN_O_CLOCK as NOW
from tests.support.history_files import a_run


class Accounting:
    def __init__(self, store):
        self.store = store
        self.runs = {}
        self.windows = []
        self.most_runs = 1000

    def record(self, job_id, end_time, **fields):
        self.runs[job_id] = a_run(str(job_id), submit_time=end_time - 5, end_time=end_time, **fields)

    def ended_runs(self, start_time, end_time):
        assert start_time <= end_time
        self.windows.append((start_time, end_time))
        runs = [run for run in self.runs.values() if start_time <= run.end_time <= end_time]
        if len(runs) > self.most_runs:
            raise SchedulerError("sacct did not answer")
        return iter(runs)

    def follow(self, now):
        while catch_up(self.store, self, "alpha", now, Settings()) < now:
            pass
        return [int(run.job_id) for run in ended_since(self.store, None, 0, 1000)[0]]


@pytest.fixture
def accounting():
    with Store.scratch() as store:
        yield Accounting(store)


def test_the_first_read_goes_back_a_month_a_window_at_a_time(accounting):
    for job_id, days_ago in enumerate((31, 29, 28, 0)):
        accounting.record(job_id, NOW - days_ago * DAY)
    assert catch_up(accounting.store, accounting, "alpha", NOW, Settings()) < NOW - 28 * DAY
    assert accounting.follow(NOW) == [1, 2, 3]


def test_once_caught_up_a_call_is_one_short_query(accounting):
    accounting.record(1, NOW)
    accounting.follow(NOW)
    accounting.windows.clear()
    accounting.follow(NOW + 10)
    assert accounting.windows == [(NOW - 60, NOW + 10)]


def test_records_that_arrive_days_late_are_read(accounting):
    accounting.record(1, NOW)
    accounting.follow(NOW)
    assert accounting.follow(NOW + 3 * DAY) == [1]
    for job_id in (2, 3):
        accounting.record(job_id, NOW + job_id * HOUR)
        assert accounting.follow(NOW + 3 * DAY + job_id)[-1] == job_id


def test_a_run_waits_for_its_steps_while_later_ones_go_on(accounting):
    accounting.record(1, NOW - 300, state=State.RUNNING)
    accounting.record(2, NOW)
    assert accounting.follow(NOW) == accounting.follow(NOW + 10) == [2]
    accounting.record(1, NOW - 300)
    assert accounting.follow(NOW + 20) == [2, 1]


def test_a_clock_that_jumps_ahead_and_back(accounting):
    accounting.follow(NOW)
    accounting.record(1, NOW + 40 * DAY)
    assert accounting.follow(NOW + 40 * DAY) == [1]
    accounting.record(2, NOW + 100)
    assert accounting.follow(NOW + 110) == [1, 2]


def test_a_controller_whose_clock_fell_behind_ours(accounting):
    accounting.record(1, NOW)
    accounting.follow(NOW)
    accounting.record(2, NOW - 1800)
    assert accounting.follow(NOW + HOUR) == [1, 2]


def test_a_window_that_is_too_much_for_slurm_shrinks(accounting):
    for job_id in range(12):
        accounting.record(job_id, NOW - 12 * 900 + job_id * 900)
    accounting.most_runs = 3
    failures = 0
    for _ in range(99):
        try:
            assert accounting.follow(NOW) == list(range(12))
            break
        except SchedulerError:
            failures += 1
    assert 0 < failures < 99


def test_an_import_resumes_where_it_stopped(accounting, monkeypatch):
    monkeypatch.setattr(follow, "_PAUSES_BEFORE_RETRIES_SECONDS", (0,))
    for job_id in range(10):
        accounting.record(job_id, NOW - (10 - job_id) * DAY)

    def fails_midway(start_time, end_time):
        if end_time >= NOW - 5 * DAY:
            raise SchedulerError("sacct failed")
        return accounting.ended_runs(start_time, end_time)

    def run(ended_runs, days=11, **options):
        return import_span(
            accounting.store, ended_runs, "alpha", (NOW - days * DAY, NOW), Settings().history, **options
        )

    with pytest.raises(SchedulerError, match="goes on from there"):
        run(fails_midway)
    accounting.windows.clear()
    assert run(accounting.ended_runs).new == 5
    assert min(accounting.windows)[0] > NOW - 7 * DAY
    accounting.record(10, NOW - 9 * DAY)
    assert [run(accounting.ended_runs).new, run(accounting.ended_runs, again=True).new] == [0, 1]
    accounting.record(11, NOW - 15 * DAY)
    assert run(accounting.ended_runs, days=20).new == 1

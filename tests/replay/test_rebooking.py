from dataclasses import replace

import pytest

from benchmarks.rebooking import as_jobs, read_series
from jobfit.replay.rebooking import SampledJob, replay_rebooking, score_rebooking
from jobfit.settings import Settings
from jobfit.units import DAY, GIB, HOUR


def job(number, start_time, final_gib=4):
    return SampledJob(
        user=f"user{number}",
        name="job",
        start_time=start_time,
        request_bytes=64 * GIB,
        ages_seconds=(0, 9 * HOUR, 10 * HOUR),
        used_bytes=(4 * GIB, final_gib * GIB, GIB),
    )


def test_a_booking_owes_nothing_to_what_comes_after_it():
    earlier = [job(number, DAY) for number in range(30)]
    calm = replay_rebooking([*earlier, job(30, 2 * DAY), job(31, 2 * DAY + HOUR)], Settings())
    growing = replay_rebooking([*earlier, job(30, 2 * DAY, 40), job(31, 2 * DAY + HOUR, 40)], Settings())
    assert growing == calm
    assert [len(bookings) for bookings in calm] == [1] * 30 + [2] * 2


def test_a_peak_is_taken_to_last_the_whole_run():
    over = replace(job(1, DAY, 8), request_bytes=16 * GIB)
    score = score_rebooking([over], [[(0, 16 * GIB), (5 * HOUR, 6 * GIB)]])
    assert (score.won_back_share, score.over_booking_share) == (0.5, 1)
    assert score.overdraft_share == pytest.approx(2 * 5 / (16 * 5 + 6 * 5))


def test_half_of_the_waste_of_real_jobs_is_won_back(shared):
    shared("data/usage/genomics.csv.gz")
    jobs = as_jobs(read_series("genomics"), half=1, request_factor=4)
    score = score_rebooking(jobs, replay_rebooking(jobs, Settings()))
    assert score.won_back_share > 0.5
    assert score.overdraft_share < 0.05

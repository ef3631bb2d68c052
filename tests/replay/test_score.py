from functools import partial

import pytest

from jobfit.core.engine.endings import request_of
from jobfit.core.records.run import Run, State
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.score import enforced_bookings, peak_plus, rule_bookings, score_memory
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR


def job(grant_gib, peak_gib, hours=1, user="ada", state=State.COMPLETED, start=0, enforceable=True):
    run = Run(
        raw_job_id="1",
        job_id="1",
        user=user,
        state=state,
        submit_time=start,
        start_time=start,
        elapsed_seconds=hours * HOUR,
        requested_memory_bytes=10 * GIB,
    )
    peak = peak_gib and peak_gib * GIB
    return ReplayedJob(
        run=run,
        request=request_of(run, None),
        profile=None,
        estimate_seconds=None,
        memory_bytes=grant_gib * GIB,
        enforceable=enforceable,
        peak_bytes=peak,
        need_bytes=peak,
    )


def test_scores_worked_by_hand():
    jobs = [
        job(3, 2, hours=4, state=State.FAILED),
        job(4, 5, user="bo", enforceable=False),
        job(10, 1),
        job(1, None, hours=100),
    ]
    score = score_memory(jobs)
    assert (score.requested_gib_hours, score.used_gib_hours, score.held_gib_hours) == (60, 14, 12 + 5 + 10)
    assert score.won_back_share == pytest.approx(33 / 46)
    assert score.overdraft_share == pytest.approx(1 / (12 + 4 + 10))
    assert (score.over_booking_share, score.over_booking_share_of_cuts) == (1 / 3, 1 / 2)
    assert score.over_booking_share_of_run_hours == 1 / 6
    assert (score.worst_user, score.worst_user_share) == ("bo", 1)
    assert score_memory(jobs, enforced_bookings(jobs)).won_gib_hours == 28


def test_a_share_of_nothing_is_unknown():
    score = score_memory([])
    assert (
        score.won_back_share is score.over_booking_share is score.overdraft_share is score.worst_user is None
    )


def test_a_peer_sees_only_what_has_ended():
    starts_and_peaks = [(0, 1), (0, 2), (0, 1), (0.5, 1), (2, 4), (3.5, 1), (4.5, 1)]
    jobs = [job(10, peak, start=int(hour * HOUR)) for hour, peak in starts_and_peaks]
    grants = rule_bookings(partial(peak_plus, margin=0.5), jobs, Settings())
    assert [grant / GIB for grant in grants] == [10, 10, 10, 10, 3, 6, 6]

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.formats.reading import Reading
from jobfit.formats.swf import read_swf
from jobfit.replay.estimates import Order, PoolJob, bounded_slowdown, pool_job, simulate_easy


def job(submit, run, processors, estimate=None, limit=None):
    return PoolJob(submit, run, estimate or run, limit or estimate or run, processors)


def test_a_job_backfills_only_if_it_delays_nothing():
    running, head = job(0, 100, 3), job(1, 10, 4)
    assert simulate_easy([running, head, job(2, 98, 1)], 4) == [0, 99, 0]
    assert simulate_easy([running, head, job(2, 99, 1)], 4) == [0, 99, 108]


def test_a_long_job_may_take_what_the_reservation_spares():
    jobs = [job(0, 100, 2), job(1, 10, 3), job(2, 500, 1), job(2, 500, 1)]
    assert simulate_easy(jobs, 4) == [0, 99, 0, 108]


def test_a_job_that_outlives_its_estimate_is_planned_at_its_limit():
    jobs = [job(0, 100, 3, estimate=10, limit=1000), job(1, 10, 4), job(5, 500, 1), job(20, 1, 4)]
    assert simulate_easy(jobs, 4)[2] == 15


def test_the_order_decides_who_gets_a_gap():
    jobs = [job(0, 100, 3), job(1, 10, 4), job(1, 60, 1), job(1, 50, 1)]
    assert simulate_easy(jobs, 4, Order.PRIORITY)[2] == 0
    assert simulate_easy(jobs, 4, Order.SHORTEST_FIRST)[3] == 0


def test_slowdown_is_bounded():
    assert bounded_slowdown([job(0, 1, 1), job(0, 1, 1), job(0, 100, 1)], [0, 49, 200]) == (1 + 5 + 3) / 3


def plain_easy(jobs, processors, order):
    """The same policy, with nothing done for speed."""
    starts = {}
    for now in range(10_000):
        if len(starts) == len(jobs):
            break
        if not any(now in (j.submit_time, starts.get(i, -99) + j.run_seconds) for i, j in enumerate(jobs)):
            continue
        queue = [i for i, j in enumerate(jobs) if j.submit_time <= now and i not in starts]

        def running(now=now):
            return [(jobs[i], start) for i, start in starts.items() if start + jobs[i].run_seconds > now]

        def free_at(time, now=now):
            return processors - sum(j.processors for j, start in running() if planned_end(j, start) > time)

        def planned_end(j, start, now=now):
            return start + (j.estimate_seconds if start + j.estimate_seconds > now else j.limit_seconds)

        while queue and jobs[queue[0]].processors <= free_at(now):
            starts[queue.pop(0)] = now
        if not queue:
            continue
        width = jobs[queue.pop(0)].processors
        reserved = min(end for j, start in running() if free_at(end := planned_end(j, start)) >= width)
        if order is Order.SHORTEST_FIRST:
            queue.sort(key=lambda i: jobs[i].estimate_seconds)
        for i in queue:
            if jobs[i].processors <= free_at(now):
                starts[i] = now
                if free_at(reserved) < width:
                    del starts[i]
    return [starts[i] - j.submit_time for i, j in enumerate(jobs)]


SECONDS = st.integers(1, 12)
JOBS = st.builds(PoolJob, st.integers(0, 15), SECONDS, SECONDS, st.integers(12, 20), st.integers(1, 6))


@given(st.lists(JOBS, min_size=8, max_size=20).map(sorted), st.sampled_from(Order))
def test_it_agrees_with_a_plain_implementation(jobs, order):
    assert simulate_easy(jobs, 6, order) == plain_easy(jobs, 6, order)


@pytest.mark.parametrize(("log", "processors", "published"), [("kth-sp2", 100, 92.6), ("ctc-sp2", 338, 49.6)])
def test_it_reproduces_gaussier_et_al(shared, log, processors, published):
    with gzip.open(shared(f"data/history/{log}.swf.gz"), "rt") as lines:
        runs = read_swf(lines, Reading(source="log", on_problem=pytest.fail))
        jobs = [job for run in runs if (job := pool_job(run, processors))]
    assert bounded_slowdown(jobs, simulate_easy(jobs, processors)) == pytest.approx(published, rel=0.03)

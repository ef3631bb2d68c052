from hypothesis import given
from hypothesis import strategies as st

from jobfit.formats.nodes import NodeGroup
from jobfit.replay.estimates import PoolJob, simulate_easy
from jobfit.replay.nodes import BACKFILL_SECONDS, JobResult, NodeJob, fits_cluster, simulate_nodes

NODE = [NodeGroup(1, 4, 100)]
LARGE_NODE = [NodeGroup(1, 8, 1000)]
MAX_WAIT = 500


def job(submit, run, cpus, memory, nodes=1):
    return NodeJob(submit, run, run, run, nodes, cpus, memory, memory, memory)


def borrower(submit, run, booked, peak, nodes=1):
    return NodeJob(submit, run, run, run, nodes, 1, booked, 1000, peak)


def starts_of(jobs, cluster):
    return [result.start_time for result in simulate_nodes(jobs, cluster, MAX_WAIT).results]


def test_memory_keeps_a_job_waiting_beside_idle_cores():
    assert starts_of([job(0, 600, 1, 60), job(0, 600, 1, 60)], NODE) == [0, 600]
    assert starts_of([job(0, 600, 1, 50), job(0, 600, 1, 50)], NODE) == [0, 0]


def test_memory_on_two_nodes_does_not_add_up():
    jobs = [job(0, 600, 1, 60), job(0, 900, 1, 60), job(0, 60, 1, 60)]
    assert starts_of(jobs, [NodeGroup(2, 4, 100)]) == [0, 0, 600]


def test_backfilling_keeps_the_memory_that_the_first_job_waits_for():
    running, head = job(0, 600, 1, 50), job(0, 60, 1, 90)
    assert starts_of([running, head, job(0, 900, 1, 20)], NODE) == [0, 600, 660]
    assert starts_of([running, head, job(0, 900, 1, 10)], NODE) == [0, 600, 0]
    assert starts_of([running, head, job(1, 300, 1, 20)], NODE) == [0, 600, BACKFILL_SECONDS]


def test_an_overdraft_comes_out_of_what_others_leave_unused():
    jobs = [borrower(0, 600, 500, 100), borrower(0, 600, 100, 500)]
    assert simulate_nodes(jobs, LARGE_NODE, MAX_WAIT) == ([JobResult(0), JobResult(0)], 0)


def test_a_node_takes_no_job_while_it_is_nearly_short_and_then_opens_again():
    jobs = [borrower(0, 600, 100, 950), job(10, 60, 1, 100)]
    assert simulate_nodes(jobs, LARGE_NODE, MAX_WAIT) == ([JobResult(0), JobResult(600)], 600)


def test_a_wait_for_memory_is_added_to_the_run():
    jobs = [job(0, 400, 1, 600), borrower(100, 600, 100, 700), job(200, 60, 8, 10)]
    assert simulate_nodes(jobs, LARGE_NODE, MAX_WAIT).results == [
        JobResult(0),
        JobResult(100, 300),
        JobResult(1000),
    ]


def test_a_job_that_has_waited_too_long_is_evicted_and_runs_again_in_full_from_its_place():
    jobs = [job(0, 2000, 1, 600), borrower(100, 600, 100, 700), job(200, 5000, 1, 10)]
    results = simulate_nodes(jobs, LARGE_NODE, MAX_WAIT).results
    assert results == [JobResult(0), JobResult(2000, lost_seconds=MAX_WAIT), JobResult(2600)]


def test_a_job_of_several_nodes_does_not_wait():
    jobs = [job(0, 400, 1, 600), borrower(100, 600, 100, 700, nodes=2)]
    results = simulate_nodes(jobs, [NodeGroup(2, 8, 1000)], MAX_WAIT).results
    assert results == [JobResult(0), JobResult(400, lost_seconds=0)]


def test_a_job_must_fit_enough_nodes():
    cluster = [*NODE, NodeGroup(1, 8, 200)]
    assert fits_cluster(job(0, 1, 4, 100, nodes=2), cluster)
    assert not fits_cluster(job(0, 1, 5, 100, nodes=2), cluster)
    assert not fits_cluster(job(0, 1, 1, 100)._replace(request_bytes=201), cluster)


PERIODS = st.integers(1, 9).map(lambda count: count * BACKFILL_SECONDS)


@given(st.lists(st.tuples(PERIODS, PERIODS, st.integers(1, 4)), min_size=6, max_size=25).map(sorted))
def test_one_node_with_ample_memory_is_a_pool(shapes):
    waits = simulate_easy([PoolJob(submit, run, run, run, cpus) for submit, run, cpus in shapes], 4)
    starts = starts_of([job(submit, run, cpus, 1) for submit, run, cpus in shapes], NODE)
    assert starts == [shape[0] + wait for shape, wait in zip(shapes, waits, strict=True)]


SECONDS = st.integers(1, 300)
JOBS = st.tuples(SECONDS, SECONDS, SECONDS, st.integers(1, 2), st.integers(1, 4), st.integers(1, 100)).map(
    lambda values: NodeJob(*values[:3], 300, *values[3:], values[-1], values[-1])
)


@given(st.lists(JOBS, min_size=6, max_size=25).map(sorted))
def test_the_cluster_is_never_overfull(jobs):
    starts = starts_of(jobs, [NodeGroup(2, 4, 100)])
    assert all(start >= j.submit_time for j, start in zip(jobs, starts, strict=True))
    for now in starts:
        running = [j for j, start in zip(jobs, starts, strict=True) if start <= now < start + j.run_seconds]
        assert sum(j.nodes * j.node_cpus for j in running) <= 8
        assert sum(j.nodes * j.node_bytes for j in running) <= 200


SIZES = st.integers(1, 1000)
BORROWERS = st.builds(borrower, SECONDS, st.integers(1, 2000), SIZES, SIZES, st.integers(1, 2))


@given(st.lists(BORROWERS, min_size=6, max_size=25).map(sorted), st.sampled_from([0, MAX_WAIT]))
def test_every_job_ends_and_only_one_over_its_booking_is_ever_touched(jobs, max_wait):
    results = simulate_nodes(jobs, [NodeGroup(2, 4, 1000)], max_wait).results
    for j, result in zip(jobs, results, strict=True):
        assert result.start_time >= j.submit_time and result.memory_wait_seconds <= max_wait
        assert j.peak_bytes > j.node_bytes or result == JobResult(result.start_time)
    never_waited = [
        (j, f.start_time) for j, f in zip(jobs, results, strict=True) if not f.memory_wait_seconds
    ]
    for _, now in never_waited:
        running = [j for j, start in never_waited if start <= now < start + j.run_seconds]
        assert sum(j.nodes * j.peak_bytes for j in running) <= 2000

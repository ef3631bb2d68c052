from hypothesis import given
from hypothesis import strategies as st

from jobfit.formats.slurm.sinfo import NodeGroup
from jobfit.replay.easy import PoolJob, simulate_easy
from jobfit.replay.nodes import BACKFILL_SECONDS, NodeJob, fits_cluster, simulate_nodes

NODE = [NodeGroup(1, 4, 100)]


def job(submit, run, cpus, memory, nodes=1, rerun=None):
    return NodeJob(submit, run, run, run, nodes, cpus, memory, rerun)


def test_memory_keeps_a_job_waiting_beside_idle_cores():
    assert simulate_nodes([job(0, 600, 1, 60), job(0, 600, 1, 60)], NODE) == [0, 600]
    assert simulate_nodes([job(0, 600, 1, 50), job(0, 600, 1, 50)], NODE) == [0, 0]


def test_memory_on_two_nodes_does_not_add_up():
    jobs = [job(0, 600, 1, 60), job(0, 900, 1, 60), job(0, 60, 1, 60)]
    assert simulate_nodes(jobs, [NodeGroup(2, 4, 100)]) == [0, 0, 600]


def test_backfilling_keeps_the_memory_that_the_first_job_waits_for():
    running, head = job(0, 600, 1, 50), job(0, 60, 1, 90)
    assert simulate_nodes([running, head, job(0, 900, 1, 20)], NODE) == [0, 600, 660]
    assert simulate_nodes([running, head, job(0, 900, 1, 10)], NODE) == [0, 600, 0]
    assert simulate_nodes([running, head, job(1, 300, 1, 20)], NODE) == [0, 600, BACKFILL_SECONDS]


def test_a_rerun_keeps_its_place_and_takes_its_first_request():
    assert simulate_nodes([job(0, 600, 1, 50, rerun=100), job(1, 60, 1, 60)], NODE) == [600, 1200]


def test_a_job_must_fit_enough_nodes():
    cluster = [*NODE, NodeGroup(1, 8, 200)]
    assert fits_cluster(job(0, 1, 4, 100, nodes=2), cluster)
    assert not fits_cluster(job(0, 1, 5, 100, nodes=2), cluster)
    assert not fits_cluster(job(0, 1, 1, 100, rerun=201), cluster)


PERIODS = st.integers(1, 9).map(lambda count: count * BACKFILL_SECONDS)


@given(st.lists(st.tuples(PERIODS, PERIODS, st.integers(1, 4)), min_size=6, max_size=25).map(sorted))
def test_one_node_with_ample_memory_is_a_pool(shapes):
    waits = simulate_easy([PoolJob(submit, run, run, run, cpus) for submit, run, cpus in shapes], 4)
    starts = simulate_nodes([job(submit, run, cpus, 1) for submit, run, cpus in shapes], NODE)
    assert starts == [shape[0] + wait for shape, wait in zip(shapes, waits, strict=True)]


SECONDS = st.integers(1, 300)
JOBS = st.tuples(SECONDS, SECONDS, SECONDS, st.integers(1, 2), st.integers(1, 4), st.integers(1, 100)).map(
    lambda values: NodeJob(*values[:3], 300, *values[3:])
)


@given(st.lists(JOBS, min_size=6, max_size=25).map(sorted))
def test_the_cluster_is_never_overfull(jobs):
    starts = simulate_nodes(jobs, [NodeGroup(2, 4, 100)])
    assert all(start >= j.submit_time for j, start in zip(jobs, starts, strict=True))
    for now in starts:
        running = [j for j, start in zip(jobs, starts, strict=True) if start <= now < start + j.run_seconds]
        assert sum(j.nodes * j.node_cpus for j in running) <= 8
        assert sum(j.nodes * j.node_bytes for j in running) <= 200

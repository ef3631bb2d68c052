import pytest

from jobfit.core.engine.endings import request_of
from jobfit.core.records.run import Run, State
from jobfit.formats.nodes import NodeGroup
from jobfit.replay.capacity import Scenario, simulate_capacity
from jobfit.replay.driver import ReplayedJob
from jobfit.units import GIB, HOUR

CLUSTER = [NodeGroup(2, 4, 64 * GIB)]
MAX_WAIT = 1800


def job(asked_gib=64, grant_gib=16, need_gib=8, enforceable=True, **fields):
    usual = {"nodes": 1, "cpus": 1, "state": State.COMPLETED, "submit_time": 0, "elapsed_seconds": HOUR}
    run = Run(job_id="1", raw_job_id="1", requested_memory_bytes=asked_gib * GIB, **usual | fields)
    return ReplayedJob(
        run=run,
        request=request_of(run, None),
        profile=None,
        estimate_seconds=None,
        memory_bytes=grant_gib * GIB,
        enforceable=enforceable,
        need_bytes=need_gib and need_gib * GIB,
    )


def node_hours(*jobs):
    return {
        scenario: o.node_hours for scenario, o in simulate_capacity(jobs, CLUSTER, MAX_WAIT).outcomes.items()
    }


def test_four_jobs_to_a_node_in_place_of_one():
    capacity = simulate_capacity([job()] * 80, CLUSTER, MAX_WAIT)
    before, after = capacity.outcomes[Scenario.REQUESTED], capacity.outcomes[Scenario.ENFORCED]
    assert (before.full_queue_jobs_per_day, after.full_queue_jobs_per_day) == pytest.approx((48, 192))
    assert (before.mean_wait_seconds, after.mean_wait_seconds) == (19.5 * HOUR, 4.5 * HOUR)
    assert (before.node_hours, after.node_hours) == (80, 20)
    assert capacity.memory_lengthens_waits


def test_where_cores_are_short_a_cut_frees_nothing():
    capacity = simulate_capacity([job(cpus=4)] * 40, CLUSTER, MAX_WAIT)
    assert capacity.outcomes[Scenario.ENFORCED] == capacity.outcomes[Scenario.REQUESTED]
    assert not capacity.memory_lengthens_waits and not capacity.memory_limits_throughput


def test_a_job_holds_its_peak_if_that_is_more_and_a_failure_is_not_rerun():
    assert node_hours(job(need_gib=32))[Scenario.ENFORCED] == 0.5
    assert node_hours(job(state=State.FAILED))[Scenario.ENFORCED] == 0.25
    assert node_hours(job(grant_gib=48, need_gib=32))[Scenario.TRUE_PEAKS] == 0.5


def test_an_evicted_run_is_charged_and_is_no_part_of_the_wait():
    jobs = [job(grant_gib=16, need_gib=24), job(grant_gib=48, need_gib=48, submit_time=HOUR // 2)]
    outcome = simulate_capacity(jobs, CLUSTER, MAX_WAIT).outcomes[Scenario.ENFORCED]
    assert (outcome.reruns, outcome.evicted_share, outcome.mean_lost_seconds) == (1, 1 / 3, HOUR / 4)
    assert (outcome.node_hours, outcome.mean_wait_seconds) == (24 / 64 / 2 + 1 + 48 / 64, 0)


def test_no_gain_is_counted_that_is_exempt_or_unproven():
    exempt = node_hours(job(enforceable=False))
    assert (exempt[Scenario.ENFORCED], exempt[Scenario.ALL_FITTED]) == (1, 0.25)
    assert node_hours(job(need_gib=None))[Scenario.ALL_FITTED] == 1


def test_a_job_that_is_too_large_is_left_out_unless_it_may_spread():
    capacity = simulate_capacity([job(cpus=8), job(cpus=8, nodes=None), job(asked_gib=65)], CLUSTER, MAX_WAIT)
    assert (capacity.jobs, capacity.too_large_jobs) == (1, 2)
    assert capacity.outcomes[Scenario.REQUESTED].full_queue_jobs_per_day is None
    assert simulate_capacity([job(cpus=9, nodes=None)], CLUSTER, MAX_WAIT) is None


def test_a_booking_keeps_a_job_off_nodes_that_are_too_small_for_its_request():
    cluster = [NodeGroup(1, 4, 32 * GIB), NodeGroup(1, 4, 64 * GIB)]
    outcome = simulate_capacity([job(need_gib=40)] * 2, cluster, MAX_WAIT).outcomes[Scenario.ENFORCED]
    assert (outcome.reruns, outcome.mean_wait_seconds) == (0, HOUR / 2)

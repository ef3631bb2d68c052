"""The replay's answer: which nodes, what each partition gains, who loses, and what to do."""

from dataclasses import replace

import pytest

from jobfit.formats.nodes import NodeGroup, read_sinfo
from jobfit.replay.capacity import BRIEF_SCENARIOS, simulate_pools
from jobfit.replay.pools import Source, find_pools, ran_on
from jobfit.replay.report.gains import find_gains
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from tests.replay.test_capacity import MAX_WAIT, job

NODE = NodeGroup(1, 4, 64 * GIB)
TWO_PARTITIONS = {frozenset({"a"}): [NODE], frozenset({"b"}): [NODE]}


def gains(jobs, nodes=TWO_PARTITIONS, **prices):
    pools = find_pools(jobs, nodes, Source.GIVEN)
    capacity = simulate_pools(jobs, pools, MAX_WAIT, BRIEF_SCENARIOS)
    return find_gains(jobs, pools, capacity, Settings(prices=prices))


def test_inferred_nodes_are_as_large_as_the_largest_job_and_hold_the_busiest_time():
    jobs = [job(asked_gib=32, start_time=HOUR)] * 6 + [
        job(cpus=8, nodes=2, asked_gib=128, start_time=2 * HOUR)
    ]
    (pool,) = find_pools(jobs, {}, Source.GIVEN)
    assert (pool.nodes, pool.source) == ((NodeGroup(3, 4, 64 * GIB),), Source.INFERRED)


@pytest.mark.parametrize(("start_hour", "gpus", "pools"), [(2, 0, 1), (1, 0, 2), (2, 1, 2)])
def test_partitions_are_taken_to_share_nodes_only_if_they_could_have(start_hour, gpus, pools):
    jobs = [job(partition="a", start_time=HOUR)] * 2 + [
        job(partition="b", start_time=start_hour * HOUR, gpus=gpus)
    ]
    assert len(find_pools(jobs, {}, Source.GIVEN)) == pools


def test_sinfo_says_which_partitions_share_nodes_and_the_rest_are_inferred():
    nodes = read_sinfo(
        ["n1 4 65536 a", "n1 4 65536 all", "n2 4 65536 all", "n3 8 65536 b", "n4 4 65536 unused"], ""
    )
    pools = find_pools([job(partition=name) for name in ("a", "all", "b", "gone")], nodes, Source.GIVEN)
    assert [(list(pool.partitions), pool.nodes[0].nodes, pool.source) for pool in pools] == [
        (["a", "all"], 2, "given"),
        (["b"], 1, "given"),
        (["gone"], 1, "inferred"),
    ]
    assert pools[0].partitions["a"] == (NODE,)


def test_another_clusters_history_is_not_put_on_these_nodes():
    run = job(partition="a").run
    assert ran_on([run], "here", TWO_PARTITIONS)
    for change in (
        {"cluster": "there"},
        {"partition": "c"},
        {"cpus": 5},
        {"requested_memory_bytes": 65 * GIB},
    ):
        assert not ran_on([replace(run, **change)], "here", TWO_PARTITIONS)


def test_each_partition_has_its_gain_its_price_and_its_advice():
    jobs = [job(partition="a")] * 100 + [job(partition="b", cpus=4, asked_gib=32)] * 100
    a, b = gains(jobs, node_hour=2, partition_node_hour={"a": 3}).partitions
    assert (a.node_hours, a.freed_node_hours, a.money, a.bottleneck, a.mode) == (
        100,
        75,
        225,
        "memory",
        "enforce",
    )
    assert (b.freed_node_hours, b.money, b.bottleneck, b.mode) == (0, 0, "cores", "advise")
    (few,) = gains(jobs[:99]).partitions
    assert (few.money, few.mode) == (None, "observe")


def test_memory_that_is_freed_beside_a_nodes_last_gpu_frees_no_node():
    (gpu,) = gains([job(partition="a", gpus=4)] * 100).partitions
    assert (gpu.freed_node_hours, gpu.bottleneck, gpu.mode) == (0, "gpus", "advise")


def test_an_evicted_user_loses_and_too_many_evictions_rule_out_enforcing():
    jobs = []
    for time in range(0, 50 * 4 * HOUR, 4 * HOUR):
        jobs.append(job(partition="a", user="grows", grant_gib=16, need_gib=24, submit_time=time))
        jobs.append(job(partition="a", user="steady", grant_gib=48, need_gib=48, submit_time=time + 60))
    found = gains(jobs)
    assert list(found.losers) == ["grows"] and found.losers["grows"].evicted_runs == 50
    assert found.users["steady"].starts_sooner
    assert (found.partitions[0].mode, found.partitions[0].why) == ("advise", "too_many_evictions")

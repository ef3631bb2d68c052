from dataclasses import replace

import pytest

from jobfit.policy.rules import exemptions
from jobfit.records.request import Memory, MemoryKind, Request, Trait
from jobfit.records.site import Partition, Site
from jobfit.settings.policy import PolicySettings
from jobfit.units import GIB, HOUR, MIB

JOB = Request(
    user="alice",
    account="science",
    qos="normal",
    cpus=4,
    memory=Memory(MemoryKind.PER_NODE, 16 * GIB),
    time_limit_seconds=HOUR,
)


def site_with(**partition):
    return Site(partitions={"main": Partition(**partition)}, default_partition="main")


def rules(site=None, estimate_seconds=None, **changes):
    found = exemptions(replace(JOB, **changes), site or site_with(), PolicySettings(), estimate_seconds)
    return [reason.rule for reason in found]


def test_a_plain_batch_job_is_not_exempt():
    assert rules() == []
    assert rules(Site()) == []


HARMLESS = {
    Trait.ASKS_REQUEUE,
    Trait.OWN_TIME_MIN,
    Trait.OPTED_IN_TO_RETRY,
    Trait.OWN_PARTITION,
    Trait.OWN_PLACEMENT,
}


@pytest.mark.parametrize("trait", list(Trait))
def test_each_trait_exempts_under_its_own_name(trait):
    assert rules(traits=frozenset({trait})) == ([] if trait in HARMLESS else [trait.value])


def test_a_cluster_that_does_not_requeue_exempts_all_but_jobs_that_ask_to():
    site = Site(requeues_by_default=False)
    assert rules(site) == ["no_requeue"]
    assert rules(site, traits=frozenset({Trait.ASKS_REQUEUE})) == []


def test_opting_in_makes_the_engines_retry_the_rescue_but_never_cuts_a_retry():
    task = frozenset({Trait.WORKFLOW, Trait.NO_REQUEUE})
    assert rules(traits=task) == ["workflow", "no_requeue"]
    assert rules(traits=task | {Trait.OPTED_IN_TO_RETRY}) == []
    assert rules(traits=task | {Trait.OPTED_IN_TO_RETRY, Trait.WORKFLOW_RETRY}) == ["workflow_retry"]
    assert rules(traits=frozenset({Trait.NO_REQUEUE, Trait.OPTED_IN_TO_RETRY})) == ["no_requeue"]


def test_several_tasks_are_cut_only_where_a_kill_takes_the_whole_step():
    assert rules(tasks=4) == rules(nodes=2) == ["several_tasks"]
    assert rules(Site(kills_whole_step=True), tasks=4) == []


def test_the_stake_goes_by_the_limit_or_else_the_estimate():
    assert rules(cpus=50, time_limit_seconds=100 * HOUR) == []
    assert rules(cpus=51, time_limit_seconds=100 * HOUR) == ["core_hours"]
    assert rules(cpus=51, time_limit_seconds=None, estimate_seconds=100 * HOUR) == ["core_hours"]


@pytest.mark.parametrize(
    ("site", "rule"),
    [
        (site_with(max_memory=Memory(MemoryKind.PER_CPU, 2000 * MIB)), "max_memory_per_cpu"),
        (site_with(max_memory=Memory(MemoryKind.PER_CPU, 4 * GIB)), None),
        (site_with(max_memory=Memory(MemoryKind.PER_NODE, 8 * GIB)), "invalid_request"),
        (site_with(largest_node_bytes=15 * GIB), "invalid_request"),
        (site_with(largest_node_bytes=16 * GIB), None),
        (site_with(exclusive=True), "whole_node"),
        (site_with(largest_node_cpus=4), "whole_node"),
        (site_with(largest_node_cpus=5), None),
        (Site(schedules_memory=False), "whole_node"),
        (Site(federated=True), "federated"),
        (Site(memory_limited_qos=frozenset({"normal"})), "memory_limit"),
        (Site(memory_limited_qos=frozenset({"other"})), None),
        (replace(site_with(qos="cap"), memory_limited_qos=frozenset({"cap"})), "memory_limit"),
        (Site(memory_limited_accounts=frozenset({"science"})), "memory_limit"),
        (Site(memory_limited_users=frozenset({"alice"})), "memory_limit"),
    ],
)
def test_the_sites_configuration(site, rule):
    assert rules(site) == ([rule] if rule else [])


def test_every_named_partition_counts():
    site = Site(partitions={"a": Partition(), "b": Partition(exclusive=True)})
    assert rules(site, partition="a") == []
    assert rules(site, partition="a,b") == ["whole_node"]
    assert rules(site, partition="a,c") == ["invalid_request"]


def test_all_of_a_nodes_memory_leaves_nothing_to_gain():
    assert rules(memory=None) == ["whole_node"]

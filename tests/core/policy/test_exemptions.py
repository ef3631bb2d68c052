from dataclasses import replace

import pytest

from jobfit.core.policy.exemptions import exemptions
from jobfit.core.records.request import Memory, MemoryKind, Request, Trait
from jobfit.core.records.site import Destination, NodeKind, Partition, Site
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


def rules(site=None, **changes):
    found = exemptions(replace(JOB, **changes), site or site_with(), PolicySettings())
    return [reason.rule for reason in found]


def test_a_plain_batch_job_is_not_exempt():
    assert rules() == []
    assert rules(Site()) == []


EXEMPT = {
    *("opted_out", "interactive", "notebook", "scrontab", "federated", "heterogeneous", "old_plugin"),
    *("memory_per_gpu", "exclusive", "unwatched", "reads_limit"),
}


@pytest.mark.parametrize("trait", list(Trait))
def test_few_traits_exempt_a_job(trait):
    assert rules(traits=frozenset({trait})) == ([trait] if trait in EXEMPT else [])


def test_a_site_may_opt_notebooks_in():
    notebook, settings = replace(JOB, traits=frozenset({Trait.NOTEBOOK})), PolicySettings(book_notebooks=True)
    assert exemptions(notebook, Site(), settings) == ()


def test_a_long_job_is_booked():
    assert rules(cpus=51, time_limit_seconds=100 * HOUR) == []


def test_an_mpi_job_is_booked_unless_the_partition_could_not_hold_its_request():
    site = replace(
        site_with(largest_node_cpus=32, largest_node_bytes=128 * GIB),
        destinations={"main": Destination(nodes=(NodeKind(32, 128 * GIB, frozenset(), usable=0, count=4),))},
    )
    ranks = {"tasks": 100, "cpus": 100, "max_nodes": 100}
    assert rules(site, **ranks, memory=Memory(MemoryKind.PER_CPU, 4 * GIB)) == []
    assert rules(site, **ranks, memory=Memory(MemoryKind.PER_CPU, 6 * GIB)) == ["invalid_request"]
    assert rules(site, nodes=4, tasks=8, cpus=8) == []
    assert rules(site, nodes=5, tasks=8, cpus=8) == ["invalid_request"]
    assert rules(site, nodes=2, tasks=64, cpus=64) == ["whole_node"]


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

import pytest

from jobfit.core.policy.holds import cluster_holds, node_holds, stopping_hold
from jobfit.core.records.request import Request
from jobfit.core.records.site import Partition, Site
from jobfit.settings import Settings
from jobfit.units import HOUR

ALL_WELL = {"site": Site(), "paused": False, "accounting_behind_seconds": 10, "peaks_since_change": None}


def holds(**changes):
    return cluster_holds(settings=Settings(), **ALL_WELL | changes)


def test_nothing_is_booked_where_the_promise_may_not_hold():
    assert [hold.rule for hold in holds(site=None)] == ["site_unknown"]
    assert [hold.text for hold in holds(site=Site(promise_faults=("no TaskProlog",)))] == ["no TaskProlog"]
    assert holds() == ()


@pytest.mark.parametrize(
    "changes, stops_all",
    [
        ({"site": None}, True),
        ({"paused": True}, True),
        ({"accounting_behind_seconds": HOUR}, True),
        ({"site": Site(promise_faults=("no TaskProlog",))}, False),
        ({"peaks_since_change": 0}, False),
    ],
)
def test_only_some_holds_stop_more_than_cuts(changes, stops_all):
    (hold,) = holds(**changes)
    assert stopping_hold([hold]) == (hold if stops_all else None)


def test_every_partition_that_a_job_could_get_needs_its_agents():
    site = Site(partitions={"a": Partition(), "b": Partition(agent_fault="n7")}, default_partition="b")
    found = [node_holds(Request(user="alice", partition=name), site) for name in ("a", "a,b", None)]
    assert [[hold.rule for hold in holds] for holds in found] == [[], ["no_agent"], ["no_agent"]]

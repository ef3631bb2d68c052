import pytest

from jobfit.core.policy.admission import PolicyState, full_pause, node_pauses
from jobfit.core.records.request import Request
from jobfit.core.records.site import STOCK_SITE, Partition, Site
from jobfit.settings import Settings
from jobfit.units import HOUR


def pauses(site=STOCK_SITE, paused=False, accounting_behind_seconds=10, peaks_since_change=None):
    state = PolicyState(paused=paused, accounting_time=0)
    return state.pauses(site, peaks_since_change, Settings(), now=accounting_behind_seconds)


def test_nothing_is_booked_where_the_promise_may_not_hold():
    assert [pause.rule for pause in pauses(site=None)] == ["site_unknown"]
    assert [pause.text for pause in pauses(site=Site(promise_faults=("no TaskProlog",)))] == ["no TaskProlog"]
    assert pauses() == ()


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
def test_only_some_pauses_stop_more_than_booking(changes, stops_all):
    (pause,) = pauses(**changes)
    assert full_pause([pause]) == (pause if stops_all else None)


def test_every_partition_that_a_job_could_get_needs_its_agents():
    site = Site(partitions={"a": Partition(), "b": Partition(agent_fault="n7")}, default_partition="b")
    found = [node_pauses(Request(user="alice", partition=name), site) for name in ("a", "a,b", None)]
    assert [[pause.rule for pause in pauses] for pauses in found] == [[], ["no_agent"], ["no_agent"]]

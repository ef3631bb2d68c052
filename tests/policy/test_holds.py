import pytest

from jobfit.policy.holds import cluster_holds, stopping_hold
from jobfit.records.site import Site
from jobfit.settings import Settings
from jobfit.units import HOUR

ALL_WELL = {"site": Site(), "paused": False, "accounting_behind_seconds": 10, "peaks_since_change": None}


def holds(**changes):
    return cluster_holds(settings=Settings(), **ALL_WELL | changes)


def test_nothing_is_cut_where_rescue_is_not_known_to_work():
    assert [hold.rule for hold in holds(site=None)] == ["site_unknown"]
    assert [hold.text for hold in holds(site=Site(rescue_faults=("no epilog",)))] == ["no epilog"]
    assert holds() == ()


@pytest.mark.parametrize(
    "changes, stops_all",
    [
        ({"site": None}, True),
        ({"paused": True}, True),
        ({"accounting_behind_seconds": HOUR}, True),
        ({"site": Site(rescue_faults=("no epilog",))}, False),
        ({"peaks_since_change": 0}, False),
    ],
)
def test_only_some_holds_stop_more_than_cuts(changes, stops_all):
    (hold,) = holds(**changes)
    assert stopping_hold([hold]) == (hold if stops_all else None)

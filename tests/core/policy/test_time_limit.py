from dataclasses import replace

import pytest

from jobfit.core.policy.exemptions import soft_limit_seconds
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.site import Partition, Reservation, Site
from jobfit.units import HOUR

NOW = 1_000_000
JOB = Request(user="alice", partition="main", time_limit_seconds=2 * HOUR)
SITE = Site(time_min_is_soft=True, partitions={"main": Partition(max_time_seconds=2 * HOUR)})


def test_the_estimate_is_rounded_up_to_minutes():
    assert soft_limit_seconds(JOB, 601, SITE, NOW) == 660


def test_reservations_outside_the_limit_do_not_matter():
    reservations = (Reservation(NOW - HOUR, NOW), Reservation(NOW + 2 * HOUR, NOW + 3 * HOUR))
    assert soft_limit_seconds(JOB, 600, replace(SITE, reservations=reservations), NOW) == 600


@pytest.mark.parametrize(
    ("job", "estimate_seconds", "site"),
    [
        (JOB, 600, replace(SITE, time_min_is_soft=False)),
        (JOB, None, SITE),
        (JOB, 2 * HOUR, SITE),
        (replace(JOB, time_limit_seconds=None), 600, SITE),
        (replace(JOB, time_limit_seconds=3 * HOUR), 600, SITE),
        (replace(JOB, partition="main,unknown"), 600, SITE),
        (replace(JOB, traits=frozenset({Trait.OWN_TIME_MIN})), 600, SITE),
        (replace(JOB, traits=frozenset({Trait.DEADLINE})), 600, SITE),
        (JOB, 600, replace(SITE, shortest_wall_limit_seconds=HOUR)),
        (JOB, 600, replace(SITE, reservations=(Reservation(NOW + HOUR, NOW + 9 * HOUR),))),
    ],
)
def test_no_soft_limit_where_it_could_do_harm(job, estimate_seconds, site):
    assert soft_limit_seconds(job, estimate_seconds, site, NOW) is None

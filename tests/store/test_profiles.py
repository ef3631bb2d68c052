from dataclasses import replace

import pytest

from jobfit.core.records.profile import Origin, Profile, ProfileSet, Rule
from jobfit.errors import JobfitError
from jobfit.store.profiles import (
    adopt_profiles,
    adopted_profiles,
    adoption_time,
    drop_adopted_profiles,
)

SET = ProfileSet(origin=Origin.DEFINED, profiles=(Profile("all", "it's 100% ?"),), rules=(Rule(profile=0),))


def test_each_cluster_has_the_set_that_it_adopted_last(store):
    later = replace(SET, profiles=(Profile("every", ""),))
    for cluster, profiles, time in (("a", SET, 1.5), ("b", SET, 2.5), ("a", later, 3.5)):
        adopt_profiles(store, cluster, profiles, time)
    assert [adopted_profiles(store, cluster) for cluster in ("a", "b", "")] == [later, SET, None]
    assert adoption_time(store, "a") == 3.5
    assert drop_adopted_profiles(store, "a") and not drop_adopted_profiles(store, "a")
    assert [adoption_time(store, cluster) for cluster in "ab"] == [None, 2.5]
    with pytest.raises(JobfitError, match="33 profiles are too many"):
        adopt_profiles(store, "a", replace(SET, profiles=tuple(Profile(f"p{n}", "") for n in range(33))), 4)

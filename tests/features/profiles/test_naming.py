import numpy as np

from jobfit.core.profile.match import NO_PROFILE
from jobfit.features.profiles.discover import inherited_names, name_groups
from jobfit.features.profiles.traits import TRAITS

ELAPSED_AND_CPUS = TRAITS[:2]


def test_groups_that_share_their_words_are_numbered_and_an_old_name_is_not_reused():
    columns = {"elapsed": np.array([10.0, 20, 30, 40, 9000]), "cpus": np.array([1.0, 1, 1, 1, 100])}
    profiles = name_groups(ELAPSED_AND_CPUS, columns, np.arange(5), {2: "mine"}, ["mine", "brief_serial_2"])
    names = [profile.name for profile in profiles]
    assert names == ["brief_serial", "brief_serial_3", "mine", "brief_serial_4", "long_wide"]


def test_the_many_small_groups_that_dbscan_may_find_are_named_and_named_again():
    # With each group set against every other, this takes many minutes.
    labels, random = np.arange(20_000), np.random.default_rng(0)
    columns = {"elapsed": random.lognormal(7, 2, len(labels)), "cpus": random.uniform(1, 99, len(labels))}
    names = [profile.name for profile in name_groups(ELAPSED_AND_CPUS, columns, labels, {}, [])]
    assert len(set(names)) == len(labels)
    assert list(inherited_names(labels[::-1], labels, names).values()) == names[::-1]


def test_a_name_goes_to_the_one_group_that_is_most_like_its_profile():
    previous = np.repeat([0, 1, NO_PROFILE], [20, 10, 30])
    labels = np.repeat([0, 1, 2], [9, 11, 40])
    assert inherited_names(labels, previous, ["split", "swallowed"]) == {1: "split"}

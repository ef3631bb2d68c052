import numpy as np

from jobfit.features.profiles.jobs import BUILT_IN_PROFILES, Jobs, take_census
from tests.support.made_up_jobs import made_up_runs


def test_cpu_hours_do_not_depend_on_the_order_of_the_sums():
    jobs = Jobs.of_runs(made_up_runs())
    labels = np.arange(len(jobs)) % len(BUILT_IN_PROFILES)
    backwards = take_census(Jobs(jobs.frame.reverse()), labels[::-1], BUILT_IN_PROFILES, None)
    assert take_census(jobs, labels, BUILT_IN_PROFILES, None) == backwards

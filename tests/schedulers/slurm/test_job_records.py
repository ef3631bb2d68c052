import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.run import State
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.job_records import array_address, state_of
from jobfit.schedulers.spans import task_ids_in


@given(st.sets(st.integers(0, 60), min_size=1))
def test_an_address_names_exactly_its_tasks(task_ids):
    array, _, tasks = array_address("12", task_ids).partition("_")
    assert (array, task_ids_in(tasks)) == ("12", sorted(task_ids))


def test_a_job_is_not_over_while_it_is_completing():
    assert state_of("COMPLETING") is state_of("SOMETHING_NEW") is State.RUNNING
    assert state_of("REQUEUE_HOLD") is State.PENDING


# A private cluster cannot have cgroups, nor be of every release.
@pytest.mark.parametrize(
    ("version", "more", "includes_cache", "method"),
    [
        ("22.05.8", "CgroupPlugin = cgroup/v1", False, "cgroup,without-cache,sampled"),
        ("24.11.5", "CgroupPlugin = autodetect", True, "cgroup,with-cache,kernel-peak"),
        ("24.11.5", "JobAcctGatherParams = no_file_cache", True, "cgroup,with-cache,kernel-peak"),
        ("25.11.0", "JobAcctGatherParams = no_file_cache", False, "cgroup,without-cache,kernel-peak"),
    ],
)
def test_peaks_under_cgroups(version, more, includes_cache, method):
    configuration = Configuration.parse(
        f"ClusterName = c\nSLURM_VERSION = {version}\nJobAcctGatherType = jobacct_gather/cgroup\n{more}\n"
    )
    assert (configuration.peaks_include_cache, configuration.peak_method) == (includes_cache, method)


def test_text_that_is_no_configuration_is_an_error():
    with pytest.raises(SchedulerError, match="names no cluster"):
        Configuration.parse("Welcome to the cluster!\n")

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.run import State
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.controller import configuration_checks
from jobfit.schedulers.slurm.squeue import array_address, state_of
from jobfit.schedulers.spans import task_ids_in
from jobfit.settings import Settings


@given(st.sets(st.integers(0, 60), min_size=1))
def test_an_address_names_exactly_its_tasks(task_ids):
    array, _, tasks = array_address("12", task_ids).partition("_")
    assert (array, task_ids_in(tasks)) == ("12", sorted(task_ids))


def test_a_job_is_not_over_while_it_is_completing():
    assert state_of("COMPLETING") is state_of("SOMETHING_NEW") is State.RUNNING
    assert state_of("REQUEUE_HOLD") is state_of("EXPEDITING") is State.PENDING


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


@pytest.mark.parametrize(
    ("lines", "name", "text"),
    [
        ("SLURM_VERSION = 25.05.3", "newer_slurm", "more: 25.05.4 plans by"),
        ("SLURM_VERSION = 25.11.1", "newer_slurm", "more: 26.05 lets a long job be rebooked while it runs"),
        ("SLURM_VERSION = 26.05.0", "newer_slurm", None),
        ("SLURM_VERSION = 26.05.0", "rebooking", "keep the booking that they started with"),
        (
            "SLURM_VERSION = 26.05.0\nSlurmctldParameters = enable_stepmgr",
            "soft_limit",
            "srun would be refused",
        ),
        (
            "SLURM_VERSION = 24.11.5\nSlurmctldHost[0] = a\nSlurmctldHost[1] = b(::1)",
            "backup_controller",
            "b cannot",
        ),
    ],
)
def test_doctor_names_what_a_release_or_a_setting_costs(lines, name, text):
    configuration = Configuration.parse(f"ClusterName = c\nSchedulerType = sched/backfill\n{lines}\n")
    found = [check.text for check in configuration_checks(configuration, Settings()) if check.name == name]
    assert [text in each for each in found] == ([True] if text else [])


def test_text_that_is_no_configuration_is_an_error():
    with pytest.raises(SchedulerError, match="names no cluster"):
        Configuration.parse("Welcome to the cluster!\n")

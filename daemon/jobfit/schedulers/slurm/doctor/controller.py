"""What the controller's configuration lets jobfit do. What breaks the promise is in schedulers/slurm."""

from collections.abc import Iterator

from jobfit.registry import sampling_tables
from jobfit.schedulers.slurm import pyslurm_client
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity


def configuration_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    yield _memory_scheduling(configuration)
    yield _memory_enforcement(configuration)
    yield _page_cache(configuration)
    yield _soft_limit(configuration)
    yield from (_sampling(configuration, settings, table) for table in sampling_tables())
    yield _client(configuration, settings.of(SlurmSettings))


def _memory_scheduling(configuration: Configuration) -> Check:
    if configuration.schedules_memory:
        return Check("memory_scheduling", Severity.OK, "memory is a scheduled resource")
    return Check(
        "memory_scheduling",
        Severity.FAULT,
        "jobs are not placed by their memory, so a lower booking would free nothing",
        "Set SelectType=select/cons_tres and SelectTypeParameters=CR_Core_Memory in slurm.conf.",
    )


def _memory_enforcement(configuration: Configuration) -> Check:
    if configuration.constrains_memory:
        return Check("memory_enforcement", Severity.OK, "cgroups hold a job to its request")
    return Check(
        "memory_enforcement",
        Severity.NOTE,
        "no cgroup is seen to limit memory, so agents can guard their nodes only by watching processes",
        "Set TaskPlugin=task/cgroup in slurm.conf and ConstrainRAMSpace=yes in cgroup.conf.",
    )


def _page_cache(configuration: Configuration) -> Check:
    if not configuration.peaks_include_cache:
        return Check("page_cache", Severity.OK, "peaks leave out the page cache")
    return Check(
        "page_cache",
        Severity.NOTE,
        "under cgroup v2 peaks include the page cache, so jobs that read or write much are booked higher",
        "From Slurm 25.11, add no_file_cache to JobAcctGatherParams. Booking pauses when this changes.",
    )


def _soft_limit(configuration: Configuration) -> Check:
    if configuration.time_min_is_soft:
        return Check(
            "soft_limit", Severity.OK, "backfill plans by runtime estimates, and limits stay as they are"
        )
    if configuration.knows_soft_limits:
        return Check(
            "soft_limit",
            Severity.NOTE,
            "time_min is not a soft limit here, so no runtime estimate is put on jobs",
            "Add time_min_as_soft_limit to SchedulerParameters. It changes users' own --time-min too.",
        )
    if configuration.has_soft_limit_flag:
        cause = "this controller ignores time_min_as_soft_limit"
    else:
        cause = "this controller has no soft time limits"
    return Check(
        "soft_limit",
        Severity.NOTE,
        f"{cause}, so no runtime estimate is put on jobs",
        "They need Slurm 23.11 or later, with sched/backfill.",
    )


def _sampling(configuration: Configuration, settings: Settings, table: str) -> Check:
    if getattr(settings, table).enabled:
        return Check("sampling", Severity.OK, f"{table}.enabled is on, for zombies and phases")
    slurm_user = configuration.text("SlurmUser").partition("(")[0]
    return Check(
        "sampling",
        Severity.NOTE,
        f"{table}.enabled is off, so running jobs are not watched for zombies and phases",
        f"It needs the daemon to be SlurmUser: `jobfit setup slurm --daemon-user {slurm_user} --apply`.",
    )


def _client(configuration: Configuration, settings: SlurmSettings) -> Check:
    mismatch = pyslurm_client.mismatch(configuration.text("SLURM_VERSION"))
    absent = pyslurm_client.installed_version() is None
    if settings.client == "commands" or (settings.client == "auto" and absent):
        return Check("client", Severity.OK, "Slurm's commands read and change jobs")
    mend = "Install the pyslurm made for this release of Slurm, or set slurm.client to commands."
    if mismatch:
        return Check(
            "client", Severity.FAULT if settings.client == "pyslurm" else Severity.NOTE, mismatch, mend
        )
    try:
        pyslurm_client.read_queue(settings)
    except pyslurm_client.PyslurmFailed as error:
        return Check("client", Severity.NOTE, f"{error}, so Slurm's commands stand in", mend)
    return Check(
        "client", Severity.OK, f"pyslurm {pyslurm_client.installed_version()} reads and changes jobs"
    )

"""What the controller's configuration lets jobfit do. What breaks the promise is in ../checks.py."""

from collections.abc import Iterator

from jobfit.registry import sampling_tables
from jobfit.schedulers.slurm import pyslurm_client
from jobfit.schedulers.slurm.checks import soft_limit_check
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

_REBOOKING_RELEASE = (26, 5)
_GAINS = (
    ((23, 2), "23.02", "records the use of GPUs"),
    ((23, 11), "23.11", "has soft time limits"),
    ((24, 11), "24.11", "records the kernel's own peak of memory"),
    ((25, 5, 4), "25.05.4", "plans by the soft limits of running jobs too"),
    ((25, 11), "25.11", "can leave the page cache out of peaks"),
    (_REBOOKING_RELEASE, "26.05", "lets a long job be rebooked while it runs"),
)


def configuration_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    yield _memory_scheduling(configuration)
    yield _memory_enforcement(configuration)
    yield _page_cache(configuration)
    yield soft_limit_check(configuration, settings.of(SlurmSettings))
    yield from _rebooking(configuration)
    yield from _newer_release(configuration)
    yield from _backup_controllers(configuration)
    yield from (_sampling(settings, table) for table in sampling_tables())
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


def _rebooking(configuration: Configuration) -> Iterator[Check]:
    if configuration.release < _REBOOKING_RELEASE:
        return
    if "contain" in configuration.options("PrologFlags"):
        yield Check("rebooking", Severity.OK, "long jobs can be rebooked while they run")
    else:
        fix = "Set PrologFlags=Contain in slurm.conf."
        yield Check("rebooking", Severity.NOTE, "running jobs keep the booking that they started with", fix)


def _newer_release(configuration: Configuration) -> Iterator[Check]:
    gains = [f"{name} {gain}" for release, name, gain in _GAINS if configuration.release < release]
    if gains:
        yield Check("newer_slurm", Severity.NOTE, f"an upgrade of Slurm would bring more: {'; '.join(gains)}")


def _backup_controllers(configuration: Configuration) -> Iterator[Check]:
    if hosts := configuration.backup_controllers:
        yield Check(
            "backup_controller",
            Severity.NOTE,
            f"{', '.join(hosts)} cannot take over without job_submit.lua, and guards tags only with "
            f"{configuration.folder}/jobfit; new jobs are booked there only if a daemon runs there too",
            "Give it the same files as this host, and run `jobfit doctor` there.",
        )


def _sampling(settings: Settings, table: str) -> Check:
    if not getattr(settings, table).enabled:
        finding = (
            f"{table}.enabled is off, so running jobs are not watched for zombies, idle GPUs and true peaks"
        )
        return Check("sampling", Severity.NOTE, finding, "Set it to true.")
    if not (settings.agent.listen and settings.agent.server):
        finding = "agents send no samples, so only sstat reads running jobs, and only for root and SlurmUser"
        return Check("sampling", Severity.NOTE, finding, "Set agent.listen and agent.server.")
    return Check("sampling", Severity.OK, f"agents send their samples to {settings.agent.server}")


def _client(configuration: Configuration, settings: SlurmSettings) -> Check:
    mismatch = pyslurm_client.mismatch(configuration.text("SLURM_VERSION"))
    absent = pyslurm_client.installed_version() is None
    if settings.client == "commands" or (settings.client == "auto" and absent):
        return Check("client", Severity.OK, "Slurm's commands read and change jobs")
    fix = "Install the pyslurm made for this release of Slurm, or set slurm.client to commands."
    if mismatch:
        return Check(
            "client", Severity.FAULT if settings.client == "pyslurm" else Severity.NOTE, mismatch, fix
        )
    try:
        pyslurm_client.read_queue(settings)
    except pyslurm_client.PyslurmFailed as error:
        return Check("client", Severity.NOTE, f"{error}, so Slurm's commands stand in", fix)
    return Check(
        "client", Severity.OK, f"pyslurm {pyslurm_client.installed_version()} reads and changes jobs"
    )

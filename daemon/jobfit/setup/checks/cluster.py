"""What the cluster's configuration lets jobfit do. Faults that rule out a rescue are in schedulers/slurm."""

from collections.abc import Iterator

from jobfit.records.site import Site
from jobfit.schedulers.slurm import pyslurm_client
from jobfit.schedulers.slurm.checks import Check, Verdict
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.settings.slurm import SlurmSettings

# A busy cluster has enough jobs in the first span, and is spared the longer ones.
_RECENT_SPANS = ("now-1hours", "now-1days", "now-14days")
_NAMES_SHOWN = 5


def configuration_checks(configuration: Configuration, settings: SlurmSettings) -> Iterator[Check]:
    yield _memory_scheduling(configuration)
    yield _memory_enforcement(configuration)
    yield _page_cache(configuration)
    yield _whole_step(configuration)
    yield _soft_limit(configuration)
    yield _client(configuration, settings)


def site_checks(site: Site) -> Iterator[Check]:
    yield _requeue(site)
    yield _limits(site)


def _memory_scheduling(configuration: Configuration) -> Check:
    if configuration.schedules_memory:
        return Check("memory_scheduling", Verdict.OK, "memory is a scheduled resource")
    return Check(
        "memory_scheduling",
        Verdict.FAULT,
        "jobs are not placed by their memory, so a cut would free nothing",
        "Set SelectType=select/cons_tres and SelectTypeParameters=CR_Core_Memory in slurm.conf.",
    )


def _memory_enforcement(configuration: Configuration) -> Check:
    by_cgroup = (
        "cgroup" in configuration.text("TaskPlugin") and configuration.text("ConstrainRAMSpace") == "yes"
    )
    if by_cgroup or "overmemorykill" in configuration.options("JobAcctGatherParams"):
        return Check("memory_enforcement", Verdict.OK, "a job is held to its memory")
    return Check(
        "memory_enforcement",
        Verdict.NOTE,
        "no memory limit is seen to be enforced, so a job cut too far would take memory from its neighbours",
        "Set TaskPlugin=task/cgroup in slurm.conf and ConstrainRAMSpace=yes in cgroup.conf.",
    )


def _page_cache(configuration: Configuration) -> Check:
    if not configuration.peaks_include_cache:
        return Check("page_cache", Verdict.OK, "peaks leave out the page cache")
    return Check(
        "page_cache",
        Verdict.NOTE,
        "under cgroup v2 peaks include the page cache, so jobs that read or write much are cut less",
        "From Slurm 25.11, add no_file_cache to JobAcctGatherParams. Cutting pauses when this changes.",
    )


def _whole_step(configuration: Configuration) -> Check:
    if configuration.kills_whole_step:
        return Check(
            "whole_step", Verdict.OK, "a killed task ends its step, so jobs of several tasks may be cut"
        )
    return Check(
        "whole_step",
        Verdict.NOTE,
        "one killed task would leave its step hanging, so jobs of several tasks are never cut",
        "Set KillOnBadExit=1 in slurm.conf or, from Slurm 24.11, TaskPluginParam=OOMKillStep.",
    )


def _soft_limit(configuration: Configuration) -> Check:
    if configuration.time_min_is_soft:
        return Check(
            "soft_limit", Verdict.OK, "backfill plans by runtime estimates, and limits stay as they are"
        )
    if configuration.knows_soft_limits:
        return Check(
            "soft_limit",
            Verdict.NOTE,
            "time_min is not a soft limit here, so no runtime estimate is put on jobs",
            "Add time_min_as_soft_limit to SchedulerParameters. It changes users' own --time-min too.",
        )
    ignored = "this controller ignores time_min_as_soft_limit" if configuration.has_soft_limit_flag else ""
    return Check(
        "soft_limit",
        Verdict.NOTE,
        f"{ignored or 'this controller has no soft time limits'}, so no runtime estimate is put on jobs",
        "They need Slurm 23.11 or later, with sched/backfill.",
    )


def _client(configuration: Configuration, settings: SlurmSettings) -> Check:
    mismatch = pyslurm_client.mismatch(configuration.text("SLURM_VERSION"))
    absent = pyslurm_client.installed_version() is None
    if settings.client == "commands" or (settings.client == "auto" and absent):
        return Check("client", Verdict.OK, "Slurm's commands read and change jobs")
    mend = "Install the pyslurm made for this release of Slurm, or set slurm.client to commands."
    if mismatch:
        return Check(
            "client", Verdict.FAULT if settings.client == "pyslurm" else Verdict.NOTE, mismatch, mend
        )
    try:
        pyslurm_client.read_queue(settings)
    except pyslurm_client.PyslurmFailed as error:
        return Check("client", Verdict.NOTE, f"{error}, so Slurm's commands stand in", mend)
    return Check("client", Verdict.OK, f"pyslurm {pyslurm_client.installed_version()} reads and changes jobs")


def _requeue(site: Site) -> Check:
    if site.federated:
        return Check("requeue", Verdict.NOTE, "jobs in a federation cannot be rescued, so none is cut")
    if site.requeues_by_default:
        return Check("requeue", Verdict.OK, "jobs may be requeued unless they say otherwise")
    return Check(
        "requeue",
        Verdict.NOTE,
        "jobs may not be requeued by default, so only those submitted with --requeue are cut",
        "Set JobRequeue=1 in slurm.conf.",
    )


def _limits(site: Site) -> Check:
    limited = [
        *(f"QOS {name}" for name in sorted(site.memory_limited_qos)),
        *(f"account {name}" for name in sorted(site.memory_limited_accounts)),
        *(f"user {name}" for name in sorted(site.memory_limited_users)),
    ]
    if not limited:
        return Check("memory_limits", Verdict.OK, "no QOS or association limits memory")
    names = ", ".join(limited[:_NAMES_SHOWN])
    more = f" and {len(limited) - _NAMES_SHOWN} more" if len(limited) > _NAMES_SHOWN else ""
    return Check(
        "memory_limits",
        Verdict.NOTE,
        f"jobs under a memory limit are never cut, lest that get them round it: {names}{more}",
    )


def tag_field_check(settings: SlurmSettings) -> Check:
    """Looks at what else has written the tag's field lately."""
    if settings.tag_field == "comment":
        return Check("tag_field", Verdict.OK, "the tag is in Comment, where the plugin guards it")
    values: list[str] = []
    for span in _RECENT_SPANS:
        argv = ["sacct", "--allusers", "--allocations", "--noheader", "--parsable2", f"--starttime={span}"]
        ended = ["--endtime=now", "--state=COMPLETED,FAILED,TIMEOUT,OUT_OF_MEMORY", "--format=AdminComment"]
        if values := run_command([*argv, *ended], settings).splitlines():
            break
    # The sacctmgr of 22.05 stores what it is given in lower case.
    if any(value.upper().startswith("JS1:") for value in values):
        return Check(
            "tag_field",
            Verdict.FAULT,
            "Jobstats writes AdminComment too: it erases our tag in accounting, "
            "and skips tagged jobs when it fills gaps",
            'Set slurm.tag_field = "comment" and AccountingStoreFlags=job_comment, '
            "then run `jobfit setup slurm --apply`.",
        )
    if others := sum(bool(value) and "jobfit1:" not in value for value in values):
        return Check(
            "tag_field",
            Verdict.NOTE,
            f"something else wrote AdminComment on {others} of {len(values)} recent jobs, which have no tag",
            "Text written at submit is kept beside the tag. "
            'If it is written later, set slurm.tag_field = "comment".',
        )
    return Check("tag_field", Verdict.OK, "nothing else has overwritten AdminComment on recent jobs")

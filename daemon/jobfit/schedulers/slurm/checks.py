"""Whether this cluster can keep the promise. On a fault the daemon only advises, and `doctor` prints it."""

import os
import pwd
import re
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path

from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.limits import show_rows
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.setup.check import Check, Severity

_SET_UP = "Run `jobfit setup slurm --apply`, and do what it leaves to you."
_TRUSTED_UIDS = re.compile(r"trusted_uids = \{([\d, ]*)\}")
_LOADS_FILTER = re.compile(r"""^(?:(?!--).)*/jobfit/sbatch_and_srun\.lua["']""", re.MULTILINE)
_RUN_BY_ALL = stat.S_IROTH | stat.S_IXOTH
_HEAD_BYTES = 16384


def promise_checks(configuration: Configuration, settings: SlurmSettings) -> list[Check]:
    """What holds for the whole cluster. Each node's agent answers for its own node."""
    return [
        _rights(configuration, settings),
        _accounting(configuration, settings),
        _memory_accounting(configuration),
        *_hard_limits(configuration),
        _task_prolog(configuration, settings),
        _cli_filter(configuration),
        *_old_epilog(configuration),
    ]


def soft_limit_check(configuration: Configuration, settings: SlurmSettings) -> Check:
    """OK only where a job cannot tell that backfill plans by its runtime estimate."""

    def without(cause: str, fix: str) -> Check:
        return Check("soft_limit", Severity.NOTE, f"{cause}, so no runtime estimate is put on jobs", fix)

    if not configuration.knows_soft_limits:
        # An older controller takes the flag without a word, and goes on cutting the real limit.
        lacks = (
            "ignores time_min_as_soft_limit"
            if configuration.has_soft_limit_flag
            else "has no soft time limits"
        )
        return without(f"this controller {lacks}", "They need Slurm 23.11 or later, with sched/backfill.")
    if configuration.has_step_managers:
        cause = "under enable_stepmgr, srun would be refused once a job had outlived its soft limit"
        return without(
            cause, "Booking memory does not need it. Jobs may ask for --stepmgr one by one instead."
        )
    if not configuration.has_soft_limit_flag:
        fix = "Add time_min_as_soft_limit to SchedulerParameters. It changes users' own --time-min too."
        return without("time_min is not a soft limit here", fix)
    if _task_prolog(configuration, settings).is_fault:
        return without("without jobfit's TaskProlog a job would see a false SLURM_JOB_END_TIME", _SET_UP)
    return Check(
        "soft_limit", Severity.OK, "backfill plans by runtime estimates, and limits stay as they are"
    )


def _rights(configuration: Configuration, settings: SlurmSettings) -> Check:
    uid = os.geteuid()
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    if not configuration.is_slurm_user(uid):
        if not _is_admin(user, configuration, settings):
            text = f"{user} lacks the Slurm rights to rebook or restore other users' jobs"
            fix = f"Run jobfit as SlurmUser, or: sacctmgr modify user {user} set AdminLevel=Admin"
            return Check("slurm_rights", Severity.FAULT, text, fix)
        if settings.tag_field == "comment" and not _plugin_trusts(uid, configuration.folder):
            text = f"the plugin does not let uid {uid} write tags, so they would not follow our changes"
            fix = f"Add the daemon's user to plugin.trusted_users. {_SET_UP}"
            return Check("slurm_rights", Severity.FAULT, text, fix)
    return Check("slurm_rights", Severity.OK, f"{user} may change any job and its tag")


def _plugin_trusts(uid: int, folder: Path) -> bool:
    try:
        trusted = _TRUSTED_UIDS.search(read_head(folder / "jobfit/config.lua"))
    except OSError:
        return False
    return trusted is not None and str(uid) in trusted[1].split(", ")


def _is_admin(user: str, configuration: Configuration, settings: SlurmSettings) -> bool:
    if not configuration.has_accounting:
        return False
    rows = show_rows("user", ("AdminLevel",), settings, [f"names={user}"])
    return any(row["AdminLevel"].startswith("Admin") for row in rows)


def _accounting(configuration: Configuration, settings: SlurmSettings) -> Check:
    if not configuration.has_accounting:
        return Check(
            "accounting",
            Severity.FAULT,
            "there is no accounting database, so the outcome of a booking would never be known",
            "Run slurmdbd, and set AccountingStorageType=accounting_storage/slurmdbd in slurm.conf.",
        )
    if settings.tag_field == "comment" and "job_comment" not in configuration.options("AccountingStoreFlags"):
        return Check(
            "accounting",
            Severity.FAULT,
            "the tag is in the job's comment, which accounting does not store",
            "Add job_comment to AccountingStoreFlags in slurm.conf.",
        )
    return Check("accounting", Severity.OK, "slurmdbd stores jobs with their tags")


def _memory_accounting(configuration: Configuration) -> Check:
    gatherer = configuration.plugin("JobAcctGatherType")
    if gatherer == "none":
        return Check(
            "memory_accounting",
            Severity.FAULT,
            "accounting does not collect the memory that jobs use",
            "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, and restart the Slurm daemons.",
        )
    if configuration.options("JobAcctGatherFrequency") & {"0", "task=0"}:
        return Check(
            "memory_accounting",
            Severity.FAULT,
            "memory is not sampled while jobs run, so their recorded peaks are too low",
            "Set JobAcctGatherFrequency=task=30 in slurm.conf.",
        )
    return Check("memory_accounting", Severity.OK, f"jobacct_gather/{gatherer} records each job's peak")


def _hard_limits(configuration: Configuration) -> list[Check]:
    """Besides cgroups, Slurm holds a job to its allocation in two ways that no agent can lift."""
    faults = []
    if "overmemorykill" in configuration.text("JobAcctGatherParams").lower():
        text = "OverMemoryKill would kill a job that goes over its booking"
        fix = "Take OverMemoryKill out of JobAcctGatherParams, and limit memory by task/cgroup instead."
        faults.append(Check("hard_limits", Severity.FAULT, text, fix))
    if configuration.text("VSizeFactor").partition(" ")[0] not in ("", "0"):
        text = "VSizeFactor would limit a job's virtual memory by its booking"
        faults.append(Check("hard_limits", Severity.FAULT, text, "Take VSizeFactor out of slurm.conf."))
    return faults or [Check("hard_limits", Severity.OK, "neither OverMemoryKill nor VSizeFactor is set")]


def _task_prolog(configuration: Configuration, settings: SlurmSettings) -> Check:
    def fault(text: str, fix: str = _SET_UP) -> Check:
        return Check("task_prolog", Severity.FAULT, text, fix)

    if not (named := configuration.text("TaskProlog")):
        return fault("no TaskProlog is set, so a job's booking would be its limit")
    path = configuration.folder / named
    try:
        script, mode = read_head(path), path.stat().st_mode
    except OSError as error:
        return fault(f"cannot read the TaskProlog {path} on this host: {error.strerror}")
    if not is_our_task_prolog(script):
        return fault(f"the TaskProlog {path} is not jobfit's, so a job's booking would be its limit")
    if (tag_field := setting_in(script, "tag_field")) != settings.tag_field:
        return fault(f"{path} has agents look for the tag in {tag_field}, but it is in {settings.tag_field}")
    if mode & _RUN_BY_ALL != _RUN_BY_ALL:
        return fault(f"not every user may run the TaskProlog {path}", f"chmod 755 {path}")
    return Check("task_prolog", Severity.OK, f"every task starts with {path}")


def _cli_filter(configuration: Configuration) -> Check:
    def fault(cause: str) -> Check:
        return Check("cli_filter", Severity.FAULT, f"{cause}, so srun would fail in a booked job", _SET_UP)

    if not configuration.runs_lua("CliFilterPlugins"):
        return fault("lua is not among the CliFilterPlugins")
    path = configuration.cli_filter_script
    try:
        script = path.read_text(errors="replace")
        for name in ("sbatch_and_srun.lua", "srun.lua"):
            read_head(configuration.folder / "jobfit" / name)
    except OSError as error:
        return fault(f"cannot read {error.filename}: {error.strerror}")
    if not _LOADS_FILTER.search(script):
        return fault(f"{path} does not load jobfit/sbatch_and_srun.lua")
    return Check("cli_filter", Severity.OK, f"{path} lets srun ask for up to the job's request")


def _old_epilog(configuration: Configuration) -> list[Check]:
    if path := find_old_epilog(configuration.every("EpilogSlurmctld")):
        text = f"the EpilogSlurmctld {path}, of jobfit 0.1.0, would rerun every booked job that fails"
        return [Check("epilog", Severity.FAULT, text, _SET_UP)]
    return []


def read_head(path: Path) -> str:
    """Enough for a script's settings. A site's own program may be a large binary."""
    with path.open("rb") as file:
        return os.fsdecode(file.read(_HEAD_BYTES))


def setting_in(script: str, name: str) -> str:
    """The value of a line `name=value`, as `jobfit plugin` writes them into a shell script."""
    found = re.search(rf"^{name}=(.*)$", script, re.MULTILINE)
    try:
        return " ".join(shlex.split(found[1])) if found else ""
    except ValueError:
        return ""


def is_our_task_prolog(script: str) -> bool:
    return "\n# jobfit-task-prolog\n" in script


def find_old_epilog(epilogs: Iterable[str]) -> str | None:
    """Of these EpilogSlurmctld, the one by which release 0.1.0 reran the cut jobs that failed."""
    for epilog in epilogs:
        try:
            if "\n# jobfit-epilog " in read_head(Path(epilog)):
                return epilog
        except OSError:
            if epilog.endswith("/jobfit/epilog"):
                return epilog
    return None

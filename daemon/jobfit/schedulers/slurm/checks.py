"""Whether a cut job could be rescued here. The daemon stops cutting on a fault, and `doctor` prints it."""

import os
import pwd

from jobfit.schedulers.check import Check, Verdict
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.epilog import EpilogError, find_epilog
from jobfit.schedulers.slurm.limits import show_rows
from jobfit.settings.slurm import SlurmSettings


def rescue_checks(configuration: Configuration, settings: SlurmSettings) -> list[Check]:
    return [
        _rights(configuration, settings),
        _accounting(configuration, settings),
        _memory_accounting(configuration),
        _epilog(configuration, settings),
    ]


def _rights(configuration: Configuration, settings: SlurmSettings) -> Check:
    uid = os.geteuid()
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    if configuration.is_slurm_user(uid) or _is_admin(user, configuration, settings):
        return Check("slurm_rights", Verdict.OK, f"{user} may change any job and its tag")
    return Check(
        "slurm_rights",
        Verdict.FAULT,
        f"{user} lacks the Slurm rights to restore or rescue other users' jobs",
        f"Run jobfit as SlurmUser, or: sacctmgr modify user {user} set AdminLevel=Admin",
    )


def _is_admin(user: str, configuration: Configuration, settings: SlurmSettings) -> bool:
    if not configuration.has_accounting:
        return False
    rows = show_rows("user", ("AdminLevel",), settings, [f"names={user}"])
    return any(row["AdminLevel"].startswith("Admin") for row in rows)


def _accounting(configuration: Configuration, settings: SlurmSettings) -> Check:
    if not configuration.has_accounting:
        return Check(
            "accounting",
            Verdict.FAULT,
            "there is no accounting database, so the outcome of a cut would never be known",
            "Run slurmdbd, and set AccountingStorageType=accounting_storage/slurmdbd in slurm.conf.",
        )
    if settings.tag_field == "comment" and "job_comment" not in configuration.options("AccountingStoreFlags"):
        return Check(
            "accounting",
            Verdict.FAULT,
            "the tag is in the job's comment, which accounting does not store",
            "Add job_comment to AccountingStoreFlags in slurm.conf.",
        )
    return Check("accounting", Verdict.OK, "slurmdbd stores jobs with their tags")


def _memory_accounting(configuration: Configuration) -> Check:
    gatherer = configuration.plugin("JobAcctGatherType")
    if gatherer == "none":
        return Check(
            "memory_accounting",
            Verdict.FAULT,
            "accounting does not collect the memory that jobs use",
            "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, and restart the Slurm daemons.",
        )
    if configuration.options("JobAcctGatherFrequency") & {"0", "task=0"}:
        return Check(
            "memory_accounting",
            Verdict.FAULT,
            "memory is not sampled while jobs run, so their recorded peaks are too low",
            "Set JobAcctGatherFrequency=task=30 in slurm.conf.",
        )
    return Check("memory_accounting", Verdict.OK, f"jobacct_gather/{gatherer} records each job's peak")


def _epilog(configuration: Configuration, settings: SlurmSettings) -> Check:
    try:
        path = find_epilog(configuration, settings)
    except EpilogError as error:
        return Check("epilog", Verdict.FAULT, str(error), error.mend)
    return Check("epilog", Verdict.OK, f"slurmctld runs {path} when a job ends")

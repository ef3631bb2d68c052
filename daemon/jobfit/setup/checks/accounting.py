"""What the site's limits and its recent jobs, as slurmdbd has them, let jobfit do."""

from collections.abc import Iterator

from jobfit.policy.steering import unreal_targets
from jobfit.records.site import Site
from jobfit.schedulers.check import Check, Verdict
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.site import read_site
from jobfit.settings import Settings
from jobfit.settings.slurm import SlurmSettings
from jobfit.tag import find_tag
from jobfit.units import listed

# A busy cluster has enough jobs in the first span, and is spared the longer ones.
_RECENT_SPANS = ("now-1hours", "now-1days", "now-14days")
_NAMES_SHOWN = 5


def accounting_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    site = read_site(settings.slurm)
    yield _requeue(site)
    yield _limits(site)
    for fault in unreal_targets(settings, site):
        yield Check("steering", Verdict.FAULT, fault, "Mend that rule, and reload the daemon.")
    if configuration.has_accounting:
        yield tag_field_check(settings.slurm)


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
    names = listed(limited, _NAMES_SHOWN)
    return Check(
        "memory_limits",
        Verdict.NOTE,
        f"jobs under a memory limit are never cut, lest that get them round it: {names}",
    )


def tag_field_check(settings: SlurmSettings) -> Check:
    """Looks at what else has written the tag's field lately."""
    if settings.tag_field == "comment":
        return Check("tag_field", Verdict.OK, "the tag is in Comment, where the plugin guards it")
    values = _recent_admin_comments(settings)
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
    if others := sum(bool(value) and find_tag(value) is None for value in values):
        return Check(
            "tag_field",
            Verdict.NOTE,
            f"something else wrote AdminComment on {others} of {len(values)} recent jobs, which have no tag",
            "Text written at submit is kept beside the tag. "
            'If it is written later, set slurm.tag_field = "comment".',
        )
    return Check("tag_field", Verdict.OK, "nothing else has overwritten AdminComment on recent jobs")


def _recent_admin_comments(settings: SlurmSettings) -> list[str]:
    argv = ["sacct", "--allusers", "--allocations", "--noheader", "--parsable2", "--format=AdminComment"]
    argv += ["--endtime=now", "--state=COMPLETED,FAILED,TIMEOUT,OUT_OF_MEMORY"]
    for span in _RECENT_SPANS:
        if values := run_command([*argv, f"--starttime={span}"], settings).splitlines():
            return values
    return []

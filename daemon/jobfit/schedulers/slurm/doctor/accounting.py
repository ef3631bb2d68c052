"""What the site's partitions, and its recent jobs as slurmdbd has them, let jobfit do."""

from collections.abc import Iterator

from jobfit.core.policy.steering import unreal_targets
from jobfit.core.tag import find_tag
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.site import read_site
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

# A busy cluster has enough jobs in the first span, and is spared the longer ones.
_RECENT_SPANS = ("now-1hours", "now-1days", "now-14days")


def accounting_checks(configuration: Configuration, settings: Settings) -> Iterator[Check]:
    site = read_site(settings.of(SlurmSettings))
    if site.federated:
        text = "in a federation a job may run on another cluster's nodes, so none is booked"
        yield Check("federation", Severity.NOTE, text)
    for fault in unreal_targets(settings, site):
        yield Check("steering", Severity.FAULT, fault, "Mend that rule, and reload the daemon.")
    if configuration.has_accounting:
        yield tag_field_check(settings.of(SlurmSettings))


def tag_field_check(settings: SlurmSettings) -> Check:
    """Looks at what else has written the tag's field lately."""
    if settings.tag_field == "comment":
        return Check("tag_field", Severity.OK, "the tag is in Comment, where the plugin guards it")
    values = _recent_admin_comments(settings)
    # The sacctmgr of 22.05 stores what it is given in lower case.
    if any(value.upper().startswith("JS1:") for value in values):
        return Check(
            "tag_field",
            Severity.FAULT,
            "Jobstats writes AdminComment too: it erases our tag in accounting, "
            "and skips tagged jobs when it fills gaps",
            'Set slurm.tag_field = "comment" and AccountingStoreFlags=job_comment, '
            "then run `jobfit setup slurm --apply`.",
        )
    if others := sum(bool(value) and find_tag(value) is None for value in values):
        return Check(
            "tag_field",
            Severity.NOTE,
            f"something else wrote AdminComment on {others} of {len(values)} recent jobs, which have no tag",
            "Text written at submit is kept beside the tag. "
            'If it is written later, set slurm.tag_field = "comment".',
        )
    return Check("tag_field", Severity.OK, "nothing else has overwritten AdminComment on recent jobs")


def _recent_admin_comments(settings: SlurmSettings) -> list[str]:
    argv = ["sacct", "--allusers", "--allocations", "--noheader", "--parsable2", "--format=AdminComment"]
    argv += ["--endtime=now", "--state=COMPLETED,FAILED,TIMEOUT,OUT_OF_MEMORY"]
    for span in _RECENT_SPANS:
        if values := run_command([*argv, f"--starttime={span}"], settings).splitlines():
            return values
    return []

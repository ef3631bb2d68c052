"""Finding the rescue epilog that slurmctld runs, and running it for a job that it missed."""

import os
import re
import stat
from pathlib import Path

from jobfit.schedulers.interface import QueuedJob, SchedulerError
from jobfit.schedulers.slurm.access import first_obstacle
from jobfit.schedulers.slurm.commands import complaint, run_process
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.settings.slurm import SlurmSettings

# As `jobfit plugin` writes them.
_TAG_FIELD = re.compile(r"^# jobfit-epilog tag_field=(\w+)$", re.MULTILINE)
_COMMANDS = re.compile(r"^commands='?(.*?)'?$", re.MULTILINE)
_TRUSTED_UIDS = re.compile(r"trusted_uids = \{([\d, ]*)\}")
_HEAD_BYTES = 16384
_WRITE_AGAIN = "Run `jobfit setup slurm --apply` again."
_INSTALL = "Run `jobfit setup slurm --apply`, and restart slurmctld. An epilog of your own is kept."


class EpilogError(SchedulerError):
    def __init__(self, text: str, mend: str = _INSTALL) -> None:
        super().__init__(text)
        self.mend = mend


def find_epilog(configuration: Configuration, settings: SlurmSettings) -> Path:
    """Raises EpilogError unless slurmctld runs our epilog, and it can work."""
    paths = [Path(path) for path in configuration.every("EpilogSlurmctld")]
    if not paths:
        raise EpilogError("no EpilogSlurmctld is set, so nothing would rerun a job that was cut too far")
    if "script" not in configuration.text("PrEpPlugins"):
        raise EpilogError("slurmctld runs no epilog scripts", "Add script to PrEpPlugins in slurm.conf.")
    unread = None
    for path in paths:
        try:
            with path.open("rb") as file:
                head = os.fsdecode(file.read(_HEAD_BYTES))
        except OSError as error:
            unread = f"cannot read the EpilogSlurmctld {path}: {error.strerror}"
            continue
        if marker := _TAG_FIELD.search(head):
            _check_field(path, marker[1], configuration, settings)
            _check_runs(path, head, configuration)
            return path
    if unread:
        raise EpilogError(unread, f"jobfit must run on the controller's host. {_WRITE_AGAIN}")
    raise EpilogError(f"the EpilogSlurmctld {paths[0]} is not jobfit's, so no cut job would be rerun")


def _check_field(path: Path, tag_field: str, configuration: Configuration, settings: SlurmSettings) -> None:
    if tag_field != settings.tag_field:
        text = f"{path} looks for the tag in {tag_field}, but it is in {settings.tag_field}"
        raise EpilogError(text, _WRITE_AGAIN)
    if (
        tag_field == "comment"
        and not configuration.is_slurm_user(os.geteuid())
        and not _trusts_us(path.parent)
    ):
        text = f"the plugin does not let uid {os.geteuid()} write tags, so they would not follow our changes"
        raise EpilogError(text, f"Add the daemon's user to plugin.trusted_users. {_WRITE_AGAIN}")


def _trusts_us(folder: Path) -> bool:
    try:
        trusted = _TRUSTED_UIDS.search((folder / "config.lua").read_text(errors="replace"))
    except OSError:
        return False
    return trusted is not None and str(os.geteuid()) in trusted[1].split(", ")


def _check_runs(path: Path, head: str, configuration: Configuration) -> None:
    folder = match[1] if (match := _COMMANDS.search(head)) else "/usr/bin"
    for command in ("squeue", "scontrol", "sacct"):
        if not os.access(Path(folder, command), os.X_OK):
            raise EpilogError(f"{path} calls {command} in {folder}, where there is none", _WRITE_AGAIN)
    user = configuration.slurm_user
    if not path.stat().st_mode & stat.S_IXUSR:
        raise EpilogError(f"{path} is not executable", f"chmod 755 {path}")
    if user and (obstacle := first_obstacle(path, user, stat.S_IROTH | stat.S_IXOTH)):
        raise EpilogError(
            f"slurmctld runs as {user.pw_name}, who may not run {path}", f"chmod o+rx {obstacle}"
        )


def run_epilog(job: QueuedJob, settings: SlurmSettings) -> str | None:
    """None if the job was requeued, else why not."""
    try:
        path = find_epilog(Configuration.read(settings), settings)
    except EpilogError as error:
        return str(error)
    result = run_process([str(path), "--missed", job.job_id], settings)
    return complaint(result).removeprefix(f"jobfit: job {job.job_id}: ") if result.returncode else None

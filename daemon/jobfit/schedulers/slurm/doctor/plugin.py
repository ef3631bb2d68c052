"""Whether a submission gets from slurmctld to the daemon."""

import os
import pwd
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from jobfit.schedulers.slurm.commands import complaint, run_process
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

_PLUGIN_COMPLAINT = re.compile(r"jobfit: doctor: (.*)")
# A busy controller may miss the plugin's deadline once.
_PROBES = 3
_PROBE = ("sbatch", "--test-only", "--job-name=jobfit-doctor", "--export=JOBFIT=doctor", "--time=1")
_INSTALL = "Run `jobfit setup slurm --apply`, and restart slurmctld."


def plugin_checks(
    configuration: Configuration, settings: Settings, job_options: Sequence[str]
) -> Iterator[Check]:
    if _submissions(settings.daemon.socket) is not None:
        yield _socket_rights(settings.daemon.socket, configuration)
    if configuration.runs_lua("JobSubmitPlugins"):
        yield from _trial_submission(settings, job_options)
    else:
        text = "slurmctld runs no job_submit.lua: lua is not among its JobSubmitPlugins"
        yield Check("plugin", Severity.FAULT, text, _INSTALL)


def _socket_rights(socket: Path, configuration: Configuration) -> Check:
    user = configuration.slurm_user
    if user is None:
        text = f"SlurmUser {configuration.text('SlurmUser')} is unknown on this host"
        return Check("socket", Severity.FAULT, text, "Run the daemon and doctor on the controller's host.")
    name, socket = user.pw_name, socket.resolve()
    obstacle = _first_obstacle(socket, user, stat.S_IWOTH)
    if obstacle == socket:
        text = f"slurmctld runs as {name}, who may not write to {socket}"
        fix = f"Set daemon.socket_group to a group of {name}'s, and restart the daemon."
        return Check("socket", Severity.FAULT, text, fix)
    if obstacle:
        text = f"slurmctld runs as {name}, who may not enter {obstacle}"
        return Check("socket", Severity.FAULT, text, f"Open that folder to {name}, or move daemon.socket.")
    if socket.stat().st_mode & stat.S_IWOTH:
        text = f"every user of this host may pause or steer the daemon through {socket}"
        return Check("socket", Severity.FAULT, text, f"chmod o-rw {socket}")
    return Check("socket", Severity.OK, f"{name} may use {socket}")


def _trial_submission(settings: Settings, job_options: Sequence[str]) -> list[Check]:
    for _ in range(_PROBES):
        before = _submissions(settings.daemon.socket)
        result = run_process([*_PROBE, *job_options, "--wrap=true"], settings.of(SlurmSettings))
        after = _submissions(settings.daemon.socket)
        said = _PLUGIN_COMPLAINT.search(result.stderr.decode(errors="replace"))
        if not said and before is not None and after is not None and after > before:
            return [
                Check("luaposix", Severity.OK, "slurmctld's Lua loads luaposix"),
                Check("plugin", Severity.OK, "a trial submission reached the daemon"),
            ]
    if said:
        return [_plugin_fault(said[1])]
    if before is None or after is None:
        text = "without the daemon's answer there is no telling whether a submission reaches it"
        return [Check("plugin", Severity.FAULT, text, "Fix the daemon's fault first.")]
    text = "a trial submission did not reach this daemon"
    fix = f"{_INSTALL} A job_submit.lua of the site's own needs the lines that it prints."
    if result.returncode:
        text += f", and sbatch said: {complaint(result)}"
        fix += " If the site's rules refused the job, give doctor a --partition, --account or --qos."
    return [Check("plugin", Severity.FAULT, text, fix)]


def _plugin_fault(said: str) -> Check:
    if "luaposix" in said:
        fix = "Install lua-posix for that version of Lua on the controller, and restart slurmctld."
        return Check("luaposix", Severity.FAULT, f"slurmctld's Lua lacks it: {said}", fix)
    fix = f"Fix the daemon and its socket first. If daemon.socket has changed: {_INSTALL}"
    return Check("plugin", Severity.FAULT, f"the plugin gets no answer: {said}", fix)


def _submissions(socket: Path) -> int | None:
    """None while the daemon does not answer."""
    try:
        with Client(socket) as client:
            return client.status().submissions
    except JobfitError:
        return None


def _first_obstacle(path: Path, user: pwd.struct_passwd, others_bits: int) -> Path | None:
    """The folder that the user may not enter, or the file if they lack these `S_I?OTH` rights."""
    path = path.resolve()
    needs = [*((folder, stat.S_IXOTH) for folder in reversed(path.parents)), (path, others_bits)]
    return next((each for each, bits in needs if not _permits(each, user, bits)), None)


def _permits(path: Path, user: pwd.struct_passwd, bits: int) -> bool:
    found = path.stat()
    if user.pw_uid == 0 or _has_access_list(path):
        return True
    if user.pw_uid == found.st_uid:
        bits <<= 6
    elif found.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        bits <<= 3
    return found.st_mode & bits == bits


def _has_access_list(path: Path) -> bool:
    """Then the mode does not tell, and the admin has evidently seen to it."""
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False

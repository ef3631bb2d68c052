"""Whether a submission gets from slurmctld to the daemon, and whether the daemon is well."""

import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from jobfit.schedulers.slurm.access import first_obstacle
from jobfit.schedulers.slurm.checks import Check, Verdict
from jobfit.schedulers.slurm.commands import complaint, run_process
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.settings import Settings
from jobfit.v1.admin_pb2 import StatusResponse

_PLUGIN_COMPLAINT = re.compile(r"jobfit: doctor: (.*)")
# A busy controller may miss the plugin's deadline once.
_PROBES = 3
_BROKEN_HOLDS = ("no_rescue", "site_unknown", "tag_field")
_INSTALL = "Run `jobfit setup slurm --apply`, and restart slurmctld."


def daemon_checks(
    configuration: Configuration | None, settings: Settings, job_options: Sequence[str]
) -> Iterator[Check]:
    with Client(settings.daemon.socket) as client:
        try:
            status = client.status()
        except JobfitError as error:
            cause, _, mend = str(error).partition("; ")
            yield Check("daemon", Verdict.FAULT, cause, f"{mend.capitalize() or 'Restart the daemon'}.")
        else:
            yield from _health(status, settings)
            if configuration:
                yield _socket_rights(settings.daemon.socket, configuration)
        if configuration:
            yield from _plugin(client, configuration, settings, job_options)


def _health(status: StatusResponse, settings: Settings) -> Iterator[Check]:
    yield Check("daemon", Verdict.OK, f"jobfit {status.version} answers, in {status.mode} mode")
    if status.tag_field != settings.slurm.tag_field:
        text = f"the daemon looks for tags in {status.tag_field}, and this configuration says otherwise"
        yield Check(
            "daemon", Verdict.FAULT, text, "Give doctor the daemon's --config, or restart the daemon."
        )
    for task in status.tasks:
        if task.error:
            text = f"the daemon's {task.name} task is failing: {task.error}"
            yield Check("daemon", Verdict.FAULT, text, "Mend that cause; the daemon tries again by itself.")
    for hold in status.holds:
        # The daemon judges with its own rights and PATH, which need not be ours.
        if hold.rule in _BROKEN_HOLDS:
            mend = "Run doctor as the daemon's user. The daemon looks again by itself."
            yield Check("daemon", Verdict.FAULT, f"the daemon cuts nothing: {hold.text}", mend)
        else:
            yield Check("daemon", Verdict.NOTE, f"cutting is stopped: {hold.text}")


def _socket_rights(socket: Path, configuration: Configuration) -> Check:
    user = configuration.slurm_user
    if user is None:
        text = f"SlurmUser {configuration.text('SlurmUser')} is unknown on this host"
        return Check("socket", Verdict.FAULT, text, "Run the daemon and doctor on the controller's host.")
    name, socket = user.pw_name, socket.resolve()
    obstacle = first_obstacle(socket, user, stat.S_IWOTH)
    if obstacle == socket:
        text = f"slurmctld runs as {name}, who may not write to {socket}"
        mend = f"Set daemon.socket_group to a group of {name}'s, and restart the daemon."
        return Check("socket", Verdict.FAULT, text, mend)
    if obstacle:
        text = f"slurmctld runs as {name}, who may not enter {obstacle}"
        return Check("socket", Verdict.FAULT, text, f"Open that folder to {name}, or move daemon.socket.")
    if socket.stat().st_mode & stat.S_IWOTH:
        text = f"every user of this host may pause or steer the daemon through {socket}"
        return Check("socket", Verdict.FAULT, text, f"chmod o-rw {socket}")
    return Check("socket", Verdict.OK, f"{name} may use {socket}")


def _plugin(
    client: Client, configuration: Configuration, settings: Settings, job_options: Sequence[str]
) -> Iterator[Check]:
    if not {"lua", "job_submit/lua"} & configuration.options("JobSubmitPlugins"):
        mend = f"Add lua to JobSubmitPlugins in slurm.conf. {_INSTALL}"
        yield Check("plugin", Verdict.FAULT, "slurmctld runs no job_submit.lua", mend)
        return
    argv = ["sbatch", "--test-only", "--job-name=jobfit-doctor", "--export=JOBFIT=doctor", "--time=1"]
    for _ in range(_PROBES):
        before = _submissions(client)
        result = run_process([*argv, *job_options, "--wrap=true"], settings.slurm)
        said = _PLUGIN_COMPLAINT.search(result.stderr.decode(errors="replace"))
        if not said and _submissions(client) > before:
            yield Check("luaposix", Verdict.OK, "slurmctld's Lua loads luaposix")
            yield Check("plugin", Verdict.OK, "a trial submission reached the daemon")
            return
    if said and "luaposix" in said[1]:
        mend = "Install lua-posix for that version of Lua on the controller, and restart slurmctld."
        yield Check("luaposix", Verdict.FAULT, f"slurmctld's Lua lacks it: {said[1]}", mend)
    elif said:
        mend = f"Mend the daemon and its socket first. If daemon.socket has changed: {_INSTALL}"
        yield Check("plugin", Verdict.FAULT, f"the plugin gets no answer: {said[1]}", mend)
    else:
        text = "a trial submission did not reach this daemon"
        mend = f"{_INSTALL} A job_submit.lua of the site's own needs the lines that it prints."
        if result.returncode:
            text += f", and sbatch said: {complaint(result)}"
            mend += " If the site's rules refused the job, give doctor a --partition, --account or --qos."
        yield Check("plugin", Verdict.FAULT, text, mend)


def _submissions(client: Client) -> int:
    try:
        return client.status().submissions
    except JobfitError:
        return 0

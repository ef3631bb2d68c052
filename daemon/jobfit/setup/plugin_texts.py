"""The text of the files that slurmctld loads: the job_submit plugin and the rescue epilog."""

import os
import pwd
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.rpc.channels import socket_address
from jobfit.schedulers.templates import templates
from jobfit.settings import Settings
from jobfit.setup.lua_edit import has_string

# Slurm takes either in JobSubmitPlugins.
LUA_PLUGIN_NAMES = frozenset({"lua", "job_submit/lua"})
EMPTY_SCRIPT = """\
-- Written by jobfit. Put the site's own rules in these two functions; jobfit's come after them.
function slurm_job_submit(job_desc, part_list, submit_uid)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end

"""


@dataclass(frozen=True, slots=True)
class PluginText:
    path: Path
    text: str
    mode: int = 0o644


def plugin_texts(folder: Path, settings: Settings) -> list[PluginText]:
    """Each file of `folder`/jobfit. `folder` is slurm.conf's."""
    ours = folder / "jobfit"
    sources = sorted((*templates().glob("lua/*.lua"), *templates().glob("slurm/*.lua")))
    return [
        *(PluginText(ours / source.name, source.read_text()) for source in sources),
        PluginText(ours / "config.lua", _lua_config(settings)),
        PluginText(ours / "epilog", _epilog(folder, settings), 0o755),
    ]


def loader_lines(plugin: Path) -> str:
    return (
        f"local jobfit_loaded, jobfit_problem = pcall(dofile, {_lua_string(plugin)})\n"
        'if not jobfit_loaded then slurm.log_error("jobfit: %s", tostring(jobfit_problem)) end\n'
    )


def loads_plugin(script: str, plugin: Path) -> bool:
    return has_string(script, _lua_string(plugin))


def site_epilog_of(epilog: str) -> str:
    """The one that this text of ours runs after the rescue."""
    found = re.search(r"^site_epilog=(.+)$", epilog, re.MULTILINE)
    return shlex.split(found[1])[0] if found else ""


def scontrol_path(settings: Settings) -> str:
    return settings.plugin.scontrol or shutil.which("scontrol") or "/usr/bin/scontrol"


def slurm_conf_in(folder: Path) -> Path:
    """SLURM_CONF may give it another name."""
    named = Path(os.environ.get("SLURM_CONF", "/")).absolute()
    return named if named.is_file() and named.parent == folder else folder / "slurm.conf"


def _lua_config(settings: Settings) -> str:
    socket = settings.daemon.socket.absolute()
    socket_address(socket)  # It refuses a name that the daemon could not listen on.
    uids = ", ".join(str(_uid(user)) for user in settings.plugin.trusted_users)
    return (
        "-- Written from jobfit.toml. Change that, and run `jobfit setup slurm` again.\n"
        "return {\n"
        f"    socket = {_lua_string(socket)},\n"
        f"    deadline_milliseconds = {settings.plugin.deadline_milliseconds:g},\n"
        f"    tag_field = {_lua_string(settings.slurm.tag_field)},\n"
        f"    trusted_uids = {{{uids}}},\n"
        "}\n"
    )


def _lua_string(text: str | Path) -> str:
    safe = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03d" % match[0][0], os.fsencode(text))
    return f'"{safe.decode()}"'


def _uid(user: str) -> int:
    try:
        return int(user) if user.isascii() and user.isdigit() else pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise JobfitError(f"plugin.trusted_users: there is no user {user!r}") from None


def _epilog(folder: Path, settings: Settings) -> str:
    site_epilog = settings.plugin.site_epilog
    if site_epilog and Path(site_epilog).resolve() == (folder / "jobfit/epilog").resolve():
        raise JobfitError("plugin.site_epilog names jobfit's own epilog, which would run itself for ever")
    values = {
        "tag_field": settings.slurm.tag_field,
        "commands": Path(scontrol_path(settings)).absolute().parent,
        # slurmctld does not tell its epilog where the configuration is.
        "slurm_conf": slurm_conf_in(folder),
        "site_epilog": site_epilog,
    }
    lines = [
        "# Written from jobfit.toml. Change that, and run `jobfit setup slurm` again.",
        # The daemon reads this line and the next ones, to learn whether a rescue can work.
        f"# jobfit-epilog tag_field={settings.slurm.tag_field}",
        *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
    ]
    template = (templates() / "slurm/epilog").read_text()
    head, _, rest = template.partition("# BEGIN SETTINGS\n")
    return head + "\n".join(lines) + rest.partition("# END SETTINGS")[2]

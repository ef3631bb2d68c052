"""The files that slurmctld loads: the job_submit plugin and the rescue epilog."""

import os
import pwd
import re
import shlex
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.schedulers.templates import templates
from jobfit.settings import Settings
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.lua_edit import has_string

_MAX_SOCKET_PATH_BYTES = 107
EMPTY_SCRIPT = """\
-- Written by jobfit. Put the site's own rules in these two functions; jobfit's come after them.
function slurm_job_submit(job_desc, part_list, submit_uid)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end

"""


class SubmitScript(StrEnum):
    WRITTEN = "written"
    LOADS_PLUGIN = "loads_plugin"  # It was there, with our lines.
    NEEDS_LINES = "needs_lines"  # It is the site's own, and the admin must add them.


@dataclass(frozen=True, slots=True)
class PluginFiles:
    submit_script: Path
    submit_script_state: SubmitScript
    loader_lines: str
    epilog: Path
    warnings: tuple[str, ...]


def plugin_texts(folder: Path, settings: Settings) -> dict[str, tuple[str, int]]:
    """The text and the mode of each file in `folder`/jobfit. `folder` is slurm.conf's."""
    sources = sorted((*templates().glob("lua/*.lua"), *templates().glob("slurm/*.lua")))
    return {source.name: (source.read_text(), 0o644) for source in sources} | {
        "config.lua": (_lua_config(settings), 0o644),
        "epilog": (_epilog(folder, Path(_scontrol(settings)).absolute().parent, settings), 0o755),
    }


def write_plugin_files(folder: Path, settings: Settings) -> PluginFiles:
    """Write `folder`/jobfit, and `folder`/job_submit.lua unless there is one."""
    folder = folder.absolute()
    ours = folder / "jobfit"
    texts, lines = plugin_texts(folder, settings), loader_lines(ours / "plugin.lua")
    try:
        make_folder(ours)
        for name, (text, mode) in texts.items():
            replace_file(ours / name, text, mode)
        state = _write_submit_script(folder / "job_submit.lua", lines)
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {folder}: {error.strerror}") from None

    programs = [_scontrol(settings), *filter(None, [settings.plugin.site_epilog])]
    warnings = [f"{path} is not a program on this machine" for path in programs if not shutil.which(path)]
    if not _slurm_conf(folder).exists():
        warnings.append(f"{folder} has no slurm.conf, and slurmctld looks for job_submit.lua only beside it")
    return PluginFiles(folder / "job_submit.lua", state, lines, ours / "epilog", tuple(warnings))


def loads_plugin(script: str, plugin: Path) -> bool:
    return has_string(script, _lua_string(plugin))


def site_epilog_of(epilog: str) -> str:
    """The one that this text of ours runs after the rescue."""
    found = re.search(r"^site_epilog=(.+)$", epilog, re.MULTILINE)
    return shlex.split(found[1])[0] if found else ""


def _scontrol(settings: Settings) -> str:
    return settings.plugin.scontrol or shutil.which("scontrol") or "/usr/bin/scontrol"


def _lua_string(text: str | Path) -> str:
    safe = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03d" % match[0][0], os.fsencode(text))
    return f'"{safe.decode()}"'


def loader_lines(plugin: Path) -> str:
    return (
        f"local jobfit_loaded, jobfit_problem = pcall(dofile, {_lua_string(plugin)})\n"
        'if not jobfit_loaded then slurm.log_error("jobfit: %s", tostring(jobfit_problem)) end\n'
    )


def _uid(user: str) -> int:
    try:
        return int(user) if user.isascii() and user.isdigit() else pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise JobfitError(f"plugin.trusted_users: there is no user {user!r}") from None


def _lua_config(settings: Settings) -> str:
    socket = settings.daemon.socket.absolute()
    if len(os.fsencode(socket)) > _MAX_SOCKET_PATH_BYTES:
        raise JobfitError(f"daemon.socket: {socket} is longer than a socket's {_MAX_SOCKET_PATH_BYTES} bytes")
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


def _slurm_conf(folder: Path) -> Path:
    named = Path(os.environ.get("SLURM_CONF", "/")).absolute()
    return named if named.is_file() and named.parent == folder else folder / "slurm.conf"


def _epilog(folder: Path, commands: Path, settings: Settings) -> str:
    site_epilog = settings.plugin.site_epilog
    if site_epilog and Path(site_epilog).resolve() == (folder / "jobfit/epilog").resolve():
        raise JobfitError("plugin.site_epilog names jobfit's own epilog, which would run itself for ever")
    values = {
        "tag_field": settings.slurm.tag_field,
        "commands": commands,
        # slurmctld does not tell its epilog where the configuration is.
        "slurm_conf": _slurm_conf(folder),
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


def _write_submit_script(path: Path, lines: str) -> SubmitScript:
    if not path.exists() and not path.is_symlink():
        replace_file(path, EMPTY_SCRIPT + lines)
        return SubmitScript.WRITTEN
    if not loads_plugin(path.read_text(errors="replace"), path.parent / "jobfit/plugin.lua"):
        return SubmitScript.NEEDS_LINES
    # slurmctld loads the script again, and our files with it, when its time has moved on by a whole second.
    before = path.stat().st_mtime
    path.touch()
    if int(path.stat().st_mtime) <= int(before):
        os.utime(path, (before + 1, before + 1))
    return SubmitScript.LOADS_PLUGIN

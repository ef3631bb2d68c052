"""The files that Slurm loads: the job_submit plugin, the TaskProlog and the cli_filter."""

import os
import pwd
import re
import shlex
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.rpc.channels import socket_address
from jobfit.schedulers.slurm.settings import PluginSettings, SlurmSettings
from jobfit.schedulers.templates import templates
from jobfit.settings import Settings
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.lua_edit import has_string

_EMPTY_SUBMIT_SCRIPT = """\
-- Written by jobfit. Put the site's own rules in these two functions; jobfit's come after them.
function slurm_job_submit(job_desc, part_list, submit_uid)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end

"""
_EMPTY_CLI_FILTER = """\
-- Written by jobfit. Put the site's own rules in these three functions; jobfit's come after them.
function slurm_cli_setup_defaults(options, is_early_pass)
    return slurm.SUCCESS
end

function slurm_cli_pre_submit(options, offset)
    return slurm.SUCCESS
end

function slurm_cli_post_submit(offset, job_id, step_id)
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
        PluginText(ours / "task-prolog", _task_prolog(folder, settings), 0o755),
    ]


@dataclass(frozen=True, slots=True)
class LuaHook:
    """A script that Slurm loads and that a site may have already. A few lines at its end load our file."""

    kind: str  # As in the name of Slurm's plugin, and of the script.
    conf_key: str
    script: Path
    our_file: Path
    loader_lines: str
    new_script: str  # For a site that has none.

    def is_loaded_by(self, script: str) -> bool:
        return has_string(script, _lua_string(self.our_file))

    def is_lua(self, plugin_name: str) -> bool:
        return plugin_name in ("lua", f"{self.kind}/lua")


def submit_hook(folder: Path) -> LuaHook:
    ours = folder / "jobfit/plugin.lua"
    lines = (
        f"local jobfit_loaded, jobfit_problem = pcall(dofile, {_lua_string(ours)})\n"
        'if not jobfit_loaded then slurm.log_error("jobfit: %s", tostring(jobfit_problem)) end\n'
    )
    script = folder / "job_submit.lua"
    return LuaHook("job_submit", "JobSubmitPlugins", script, ours, lines, _EMPTY_SUBMIT_SCRIPT + lines)


def filter_hook(folder: Path, script: Path | None = None) -> LuaHook:
    """It runs in users' commands, so it says nothing on a host that lacks our file."""
    ours = folder / "jobfit/sbatch_and_srun.lua"
    lines = f"pcall(dofile, {_lua_string(ours)})\n"
    script = script or folder / "cli_filter.lua"
    return LuaHook("cli_filter", "CliFilterPlugins", script, ours, lines, _EMPTY_CLI_FILTER + lines)


def slurm_conf_in(folder: Path) -> Path:
    """SLURM_CONF may give it another name."""
    named = Path(os.environ.get("SLURM_CONF", "/")).absolute()
    return named if named.is_file() and named.parent == folder else folder / "slurm.conf"


def _lua_config(settings: Settings) -> str:
    socket = settings.daemon.socket.absolute()
    socket_address(socket)  # It refuses a name that the daemon could not listen on.
    uids = ", ".join(str(_uid(user)) for user in settings.of(PluginSettings).trusted_users)
    return (
        "-- Written from jobfit.toml. Change that, and run `jobfit setup slurm` again.\n"
        "return {\n"
        f"    socket = {_lua_string(socket)},\n"
        f"    deadline_milliseconds = {settings.of(PluginSettings).deadline_milliseconds:g},\n"
        f"    tag_field = {_lua_string(settings.of(SlurmSettings).tag_field)},\n"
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


def _task_prolog(folder: Path, settings: Settings) -> str:
    site_prolog = settings.of(PluginSettings).site_task_prolog
    if site_prolog and Path(site_prolog).resolve() == (folder / "jobfit/task-prolog").resolve():
        raise JobfitError("plugin.site_task_prolog names jobfit's own, which would run itself for ever")
    values = {
        "tag_field": settings.of(SlurmSettings).tag_field,
        "site_prolog": site_prolog,
        "squeue": str(Path(shutil.which("squeue") or "/usr/bin/squeue").absolute()),
        **dict(settings.agent),
    }
    head, marker, rest = (templates() / "slurm/task-prolog").read_text().partition("# END SETTINGS\n")

    def filled(line: re.Match[str]) -> str:
        return f"{line[1]}={shlex.quote(str(values[line[1]]))}"

    return re.sub(r"^(\w+)=.*$", filled, head, flags=re.MULTILINE) + marker + rest


class ScriptState(StrEnum):
    WRITTEN = "written"
    LOADS_PLUGIN = "loads_plugin"  # It was there, with our lines.
    NEEDS_LINES = "needs_lines"  # It is the site's own, and the admin must add them.


@dataclass(frozen=True, slots=True)
class PluginFiles:
    submit_script: Path
    loader_lines: str
    scripts: dict[LuaHook, ScriptState]  # That one and the cli_filter.
    task_prolog: Path
    warnings: tuple[str, ...]


def write_plugin_files(folder: Path, settings: Settings) -> PluginFiles:
    """For `jobfit plugin`, which writes job_submit.lua and cli_filter.lua only where the site has none."""
    folder = folder.absolute()
    ours = folder / "jobfit"
    texts, submit = plugin_texts(folder, settings), submit_hook(folder)
    try:
        make_folder(ours)
        for file in texts:
            replace_file(file.path, file.text, file.mode)
        scripts = {hook: _write_script(hook) for hook in (submit, filter_hook(folder))}
        if scripts[submit] is ScriptState.LOADS_PLUGIN:
            _have_reloaded(submit.script)
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {folder}: {error.strerror}") from None

    warnings = []
    if (site_prolog := settings.of(PluginSettings).site_task_prolog) and not shutil.which(site_prolog):
        warnings.append(f"{site_prolog} is not a program on this machine, and must be one on every node")
    if not slurm_conf_in(folder).exists():
        warnings.append(f"{folder} has no slurm.conf, and slurmctld looks for job_submit.lua only beside it")
    return PluginFiles(submit.script, submit.loader_lines, scripts, ours / "task-prolog", tuple(warnings))


def _write_script(hook: LuaHook) -> ScriptState:
    if not os.path.lexists(hook.script):
        replace_file(hook.script, hook.new_script)
        return ScriptState.WRITTEN
    is_loaded = hook.is_loaded_by(hook.script.read_text(errors="replace"))
    return ScriptState.LOADS_PLUGIN if is_loaded else ScriptState.NEEDS_LINES


def _have_reloaded(script: Path) -> None:
    """slurmctld loads a script again, and our files with it, when its time has moved on by a whole second."""
    before = script.stat().st_mtime
    script.touch()
    if int(script.stat().st_mtime) <= int(before):
        os.utime(script, (before + 1, before + 1))

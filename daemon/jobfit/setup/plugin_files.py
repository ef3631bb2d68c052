"""The files that slurmctld loads: the job_submit plugin and the rescue epilog."""

import os
import pwd
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.settings import Settings

_MAX_SOCKET_PATH_BYTES = 107
_WHOLE_SCRIPT = """\
-- Written by `jobfit plugin`. Put the site's own rules in these two functions; jobfit's come after them.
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


def write_plugin_files(folder: Path, settings: Settings) -> PluginFiles:
    """Write `folder`/jobfit, and `folder`/job_submit.lua unless there is one. `folder` is slurm.conf's."""
    folder = folder.absolute()
    ours = folder / "jobfit"
    scontrol = settings.plugin.scontrol or shutil.which("scontrol") or "/usr/bin/scontrol"
    sources = sorted((*_templates().glob("lua/*.lua"), *_templates().glob("slurm/*.lua")))
    texts = {source.name: source.read_text() for source in sources}
    texts["config.lua"] = _lua_config(settings)
    epilog = _epilog(folder, Path(scontrol).absolute().parent, settings)
    loader_lines = _loader_lines(ours / "plugin.lua")
    try:
        for missing in [path for path in (*reversed(ours.parents), ours) if not path.exists()]:
            missing.mkdir()
            missing.chmod(0o755)
        for name, text in texts.items():
            _replace(ours / name, text, 0o644)
        _replace(ours / "epilog", epilog, 0o755)
        state = _write_submit_script(folder / "job_submit.lua", loader_lines)
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {folder}: {error.strerror}") from None

    programs = [scontrol, *filter(None, [settings.plugin.site_epilog])]
    warnings = [f"{path} is not a program on this machine" for path in programs if not shutil.which(path)]
    if not _slurm_conf(folder).exists():
        warnings.append(f"{folder} has no slurm.conf, and slurmctld looks for job_submit.lua only beside it")
    return PluginFiles(folder / "job_submit.lua", state, loader_lines, ours / "epilog", tuple(warnings))


def _templates() -> Path:
    package = Path(__file__).resolve().parents[1]
    # An editable install runs from the checkout, and its copy in site-packages would be stale.
    return package / "plugins" if (package / "plugins").is_dir() else package.parents[1] / "plugins"


def _lua_string(text: str | Path) -> str:
    safe = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03d" % match[0][0], os.fsencode(text))
    return f'"{safe.decode()}"'


def _loader_lines(plugin: Path) -> str:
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
        "-- Written by `jobfit plugin` from jobfit's configuration. Change that, and run it again.\n"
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
        "# Written by `jobfit plugin` from jobfit's configuration. Change that, and run it again.",
        # The daemon reads this line and the next ones, to learn whether a rescue can work.
        f"# jobfit-epilog tag_field={settings.slurm.tag_field}",
        *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
    ]
    template = (_templates() / "slurm/epilog").read_text()
    head, _, rest = template.partition("# BEGIN SETTINGS\n")
    return head + "\n".join(lines) + rest.partition("# END SETTINGS")[2]


def _write_submit_script(path: Path, loader_lines: str) -> SubmitScript:
    if not path.exists() and not path.is_symlink():
        _replace(path, _WHOLE_SCRIPT + loader_lines, 0o644)
        return SubmitScript.WRITTEN
    loading = _lua_string(path.parent / "jobfit/plugin.lua").encode()
    if not any(loading in line for line in _code_lines(path)):
        return SubmitScript.NEEDS_LINES
    # slurmctld loads the script again, and our files with it, when its time has moved on by a whole second.
    before = path.stat().st_mtime
    path.touch()
    if int(path.stat().st_mtime) <= int(before):
        os.utime(path, (before + 1, before + 1))
    return SubmitScript.LOADS_PLUGIN


def _code_lines(path: Path) -> list[bytes]:
    return [line for line in path.read_bytes().splitlines() if not line.lstrip().startswith(b"--")]


def _replace(path: Path, text: str, mode: int) -> None:
    """slurmctld may read the file at any moment, so it must never see half of one."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(os.fsencode(text))
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

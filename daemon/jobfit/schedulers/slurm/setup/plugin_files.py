"""Writing Slurm's files for `jobfit plugin`, which edits no file of the site's."""

import os
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.schedulers.slurm.settings import PluginSettings
from jobfit.schedulers.slurm.setup.plugin_texts import (
    LuaHook,
    filter_hook,
    plugin_texts,
    slurm_conf_in,
    submit_hook,
)
from jobfit.settings import Settings
from jobfit.setup.files import make_folder, replace_file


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
    """Write `folder`/jobfit, and `folder`/job_submit.lua and cli_filter.lua where there is none."""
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

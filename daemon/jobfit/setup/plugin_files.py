"""Writing the plugin and the epilog for `jobfit plugin`, which edits no file of the site's."""

import os
import shutil
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.plugin_texts import (
    EMPTY_SCRIPT,
    loader_lines,
    loads_plugin,
    plugin_texts,
    scontrol_path,
    slurm_conf_in,
)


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
    """Write `folder`/jobfit, and `folder`/job_submit.lua unless there is one."""
    folder = folder.absolute()
    ours = folder / "jobfit"
    texts, lines = plugin_texts(folder, settings), loader_lines(ours / "plugin.lua")
    try:
        make_folder(ours)
        for file in texts:
            replace_file(file.path, file.text, file.mode)
        state = _write_submit_script(folder / "job_submit.lua", lines)
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {folder}: {error.strerror}") from None

    programs = [scontrol_path(settings), *filter(None, [settings.plugin.site_epilog])]
    warnings = [f"{path} is not a program on this machine" for path in programs if not shutil.which(path)]
    if not slurm_conf_in(folder).exists():
        warnings.append(f"{folder} has no slurm.conf, and slurmctld looks for job_submit.lua only beside it")
    return PluginFiles(folder / "job_submit.lua", state, lines, ours / "epilog", tuple(warnings))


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

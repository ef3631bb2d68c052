"""`jobfit plugin`: write the files that Slurm or a schedd loads."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption, SocketOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, tell
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.schedulers.slurm.setup.plugin_files import ScriptState, write_plugin_files
from jobfit.schedulers.slurm.setup.plugin_texts import LuaHook
from jobfit.settings import Settings, load_settings
from jobfit.setup.files import make_folder, replace_file
from jobfit.units import printable

app = CommandApp()


@app.command()
def plugin(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of slurm.conf, or a schedd's config.d.")
    ],
    config: ConfigOption = None,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the job_submit plugin and the TaskProlog into DIR/jobfit, and DIR/job_submit.lua and
    cli_filter.lua where there is none. A site's own is never edited. Run this again after an upgrade or a
    change of settings.

    Where daemon.scheduler is htcondor, write DIR/99-jobfit.conf instead.
    """
    settings = load_settings(config, {"daemon.socket": socket})
    if settings.daemon.scheduler == "htcondor":
        _write_for_schedd(folder.absolute() / FILE_NAME, settings, as_json)
    else:
        _write_for_slurm(folder, settings, as_json)


def _write_for_slurm(folder: Path, settings: Settings, as_json: bool) -> None:
    files = write_plugin_files(folder, settings)
    conf_lines = [*(f"{hook.conf_key}=lua" for hook in files.scripts), f"TaskProlog={files.task_prolog}"]
    if as_json:
        answer: dict[str, object] = {}
        for hook, state in files.scripts.items():
            answer[hook.kind] = str(hook.script)
            answer[f"{hook.kind}_state"] = state
            answer[f"{hook.kind}_lines"] = hook.loader_lines.splitlines()
        rest = {"task_prolog": str(files.task_prolog), "slurm_conf_lines": conf_lines}
        print_json({**answer, **rest, "warnings": files.warnings})
        return
    print(f"Wrote the plugin and the TaskProlog into {printable(str(files.task_prolog.parent))}.")
    print(*(_about_script(hook, state) for hook, state in files.scripts.items()), sep="\n")
    print("\nFirst copy that folder and cli_filter.lua to every node and login host: once slurm.conf names")
    print(
        "them, jobs fail wherever they are missing. Then slurm.conf needs these lines, and Slurm a restart:\n"
    )
    print(*(f"    {printable(line)}" for line in conf_lines), sep="\n")
    print("\nA TaskProlog that is there now belongs in the setting plugin.site_task_prolog.")
    print("`jobfit doctor` then checks the whole chain.")
    for warning in files.warnings:
        tell(f"warning: {warning}")


def _write_for_schedd(path: Path, settings: Settings, as_json: bool) -> None:
    try:
        make_folder(path.parent)
        replace_file(path, plugin_text(settings))
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {path.parent}: {error.strerror}") from None
    if as_json:
        print_json({"schedd_config": str(path)})
        return
    print(f"Wrote {printable(str(path))}. Each schedd needs that file, and then condor_reconfig.")
    print("`jobfit doctor` then checks the whole chain.")


def _about_script(hook: LuaHook, state: ScriptState) -> str:
    path = printable(str(hook.script))
    if state is ScriptState.WRITTEN:
        return f"Wrote {path}, which loads {hook.our_file.name}."
    if state is ScriptState.LOADS_PLUGIN:
        return f"{path} loads {hook.our_file.name} already, and is read again at the next submission."
    lines = textwrap.indent(hook.loader_lines, "    ")
    return f"{path} is the site's own. Add this at its end, before any last `return`:\n\n{lines}"

"""`jobfit plugin`: write the files that slurmctld or a schedd loads."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.options.common import ConfigOption, JsonOption, SocketOption
from jobfit.cli.options.groups import CommandApp
from jobfit.cli.terminal import print_json, tell
from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.settings import Settings, load_settings
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.plugin_files import PluginFiles, SubmitScript, write_plugin_files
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
    """Write the job_submit plugin and the rescue epilog into DIR/jobfit, and DIR/job_submit.lua if there is
    none. A site's own is never edited. Run this again after an upgrade or a change of settings.

    Where daemon.scheduler is htcondor, write DIR/99-jobfit.conf instead.
    """
    settings = load_settings(config, {"daemon.socket": socket})
    if settings.daemon.scheduler == "htcondor":
        _write_for_schedd(folder.absolute() / FILE_NAME, settings, as_json)
    else:
        _write_for_slurm(folder, settings, as_json)


def _write_for_slurm(folder: Path, settings: Settings, as_json: bool) -> None:
    files = write_plugin_files(folder, settings)
    conf_lines = ["JobSubmitPlugins=lua", f"EpilogSlurmctld={files.epilog}"]
    if as_json:
        print_json(
            {
                "job_submit": str(files.submit_script),
                "job_submit_state": files.submit_script_state,
                "job_submit_lines": files.loader_lines.splitlines(),
                "epilog": str(files.epilog),
                "slurm_conf_lines": conf_lines,
                "warnings": files.warnings,
            }
        )
        return
    print(f"Wrote the plugin and the rescue epilog into {printable(str(files.epilog.parent))}.")
    print(_about_submit_script(files))
    print("slurm.conf needs these lines, and slurmctld a restart if they are new:\n")
    print(*(f"    {printable(line)}" for line in conf_lines), sep="\n")
    print("\nAn EpilogSlurmctld that is there now belongs in the setting plugin.site_epilog.")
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


def _about_submit_script(files: PluginFiles) -> str:
    path = printable(str(files.submit_script))
    if files.submit_script_state is SubmitScript.WRITTEN:
        return f"Wrote {path}, which loads it.\n"
    if files.submit_script_state is SubmitScript.LOADS_PLUGIN:
        return f"{path} loads it already. slurmctld reads it again at the next submission.\n"
    lines = textwrap.indent(files.loader_lines, "    ")
    return f"{path} is the site's own. Add this at its end, before any last `return`:\n\n{lines}"

"""`jobfit plugin`: write the files that Slurm or a schedd loads."""

from pathlib import Path
from typing import Annotated

import typer

from jobfit.options.common import ConfigOption, JsonOption, SocketOption
from jobfit.options.groups import CommandApp
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import load_settings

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
    scheduler_of(settings).write_plugin(folder, as_json)

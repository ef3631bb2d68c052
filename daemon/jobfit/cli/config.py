"""jobfit config"""

from pathlib import Path
from typing import Annotated

import typer

from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json
from jobfit.schedulers.interface import check_steering
from jobfit.settings import Settings, load_settings
from jobfit.settings.reference import sample_file
from jobfit.units import printable

app = CommandApp()


@app.command()
def config(
    check: Annotated[Path | None, typer.Option(metavar="FILE", help="Check this file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a configuration file with every key at its default, or check one."""
    settings = check_steering(load_settings(check)) if check else Settings()
    if as_json:
        print_json(settings.model_dump(mode="json"))
    elif check:
        print(f"{printable(str(check))} is sound")
    else:
        print(sample_file(), end="")

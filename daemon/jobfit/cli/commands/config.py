"""jobfit config"""

from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.common import JsonOption, command_app, print_json
from jobfit.control.steering import check_steering
from jobfit.settings import Settings, load_settings
from jobfit.settings.reference import sample_file

app = command_app()


@app.command()
def config(
    check: Annotated[Path | None, typer.Option(metavar="FILE", help="Check this file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a configuration file with every key at its default, or check one."""
    settings = check_steering(load_settings(check)) if check else Settings()
    if as_json:
        print_json(settings.model_dump(mode="json"))
    else:
        print(f"{check} is sound\n" if check else sample_file(), end="")

"""Options and output that commands share."""

import json
from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The TOML file. Default: $JOBFIT_CONFIG, else /etc/jobfit/jobfit.toml."),
]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="PATH_OR_URL", help="Overrides daemon.store.")
]
SocketOption = Annotated[Path | None, typer.Option("--socket", help="Overrides daemon.socket.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def command_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))

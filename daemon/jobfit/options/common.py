"""Single flags that many commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

from jobfit.units import printable

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The TOML file. Default: $JOBFIT_CONFIG, else /etc/jobfit/jobfit.toml."),
]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="PATH_OR_URL", help="Overrides daemon.store.")
]
SocketOption = Annotated[Path | None, typer.Option("--socket", help="Overrides daemon.socket.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")]
DaskOption = Annotated[
    str | None,
    typer.Option(
        "--dask", metavar="SCHEDULER", help="Its address or scheduler file. Overrides dask.scheduler."
    ),
]


def split_list(text: str | None) -> tuple[str, ...]:
    """At commas, but not those within an array's brackets."""
    return tuple(filter(None, map(str.strip, re.split(r",(?![^\[]*\])", printable(text or "")))))


def parse_clusters(text: str | None) -> tuple[str, ...]:
    return () if text == "all" else split_list(text)

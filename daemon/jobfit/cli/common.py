"""Options and output that commands share."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The TOML file. Default: $JOBFIT_CONFIG, else /etc/jobfit/jobfit.toml."),
]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="PATH_OR_URL", help="Overrides daemon.store.")
]
SocketOption = Annotated[Path | None, typer.Option("--socket", help="Overrides daemon.socket.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DaskOption = Annotated[
    str | None,
    typer.Option(
        "--dask", metavar="SCHEDULER", help="Its address or scheduler file. Overrides dask.scheduler."
    ),
]

_NARROWEST_TEXT, _WIDEST_TEXT = 40, 110


def command_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def print_text(text: str) -> None:
    """Users' names must not fail on a terminal that cannot spell them."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def text_width() -> int:
    return max(_NARROWEST_TEXT, min(_WIDEST_TEXT, shutil.get_terminal_size((100, 0)).columns))


def source_name(files: Sequence[Path] | None) -> str:
    if not files:
        return "the store"
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return ", ".join(path.name or str(path) for path in files[:3]) + more


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Before work that may take minutes."""
    for number, path in enumerate(outputs):
        if any(os.path.realpath(path) == os.path.realpath(other) for other in (*inputs, *outputs[:number])):
            raise JobfitError(f"cannot write {path}: this command also uses it for something else")
        if path.is_dir():
            raise JobfitError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise JobfitError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise JobfitError(f"cannot write {path}: permission denied")

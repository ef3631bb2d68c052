"""Departures from Typer's habits: help names no Python type, and rights are the command's to check."""

import re
from pathlib import Path
from typing import Any, get_args

from typer.core import TyperCommand
from typer.models import OptionInfo, ParameterInfo

_WORD_OF_TYPE = {Path: "PATH", str: "TEXT", int: "N", float: "NUMBER"}
_TYPE_OF_ARGUMENT = re.compile(r" <(?:path|str|list\[\w+\])>")


class PlainCommand(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        # Blanked and not cut, so that the columns stay straight.
        text = _TYPE_OF_ARGUMENT.sub(lambda found: " " * len(found[0]), super().get_help(ctx))
        return "\n".join(line.rstrip() for line in text.split("\n"))


def make_plain(annotation: Any) -> None:
    """Takes a parameter's `Annotated[type, declaration]`."""
    for declaration in getattr(annotation, "__metadata__", ()):
        if isinstance(declaration, ParameterInfo):
            # Typer would call a path that this user may not read a wrong flag, and point to --help.
            declaration.readable = False
        if isinstance(declaration, OptionInfo) and declaration.metavar is None:
            kind = get_args(annotation)[0]
            declaration.metavar = _WORD_OF_TYPE.get(next(iter(get_args(kind)), kind))

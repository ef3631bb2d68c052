"""Our Typer app: flags that several commands take together, and help that names no Python type.

A command names a group as one parameter, and gets it back as one value. Typer sees a flag for each field.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import typer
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


Command = Callable[..., None]


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """A subclass may word a flag anew, or drop it with `field(default=None, init=False)`."""


class CommandApp(typer.Typer):
    """One `jobfit` command, or one with commands of its own."""

    def __init__(self) -> None:
        super().__init__(
            add_completion=False,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
            context_settings={"help_option_names": ["-h", "--help"]},
        )

    def command(self, name: str | None = None, **options: Any) -> Callable[[Any], Any]:
        register = super().command(name, cls=PlainCommand, **options)
        return lambda command: register(_with_groups_spread(command))


def _with_groups_spread(command: Command) -> Command:
    groups: dict[str, type[OptionGroup]] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, OptionGroup):
            groups[name] = parameter.annotation
            flags += _flags_of(parameter.annotation)
        else:
            flags.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    for flag in flags:
        make_plain(flag.annotation)

    @wraps(command)
    def call(**values: Any) -> None:
        gathered = {
            name: group(**{flag.name: values.pop(flag.name) for flag in _flags_of(group)})
            for name, group in groups.items()
        }
        command(**gathered, **values)

    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call


def _flags_of(group: type[OptionGroup]) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            flag.name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=flag.type
        )
        for flag in fields(group)
        if flag.init
    ]

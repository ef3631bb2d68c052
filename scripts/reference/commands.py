"""Every command and option, as the command line itself declares them."""

import re
from dataclasses import dataclass

import typer

from jobfit.cli.main import COMMANDS, load_app

_HELP_WIDTH = 78  # What Typer takes on a terminal of 80 columns or more.


@dataclass(frozen=True)
class Parameter:
    spelling: str  # As --help shows it.
    meaning: str
    flags: tuple[str, ...]  # Empty for an argument.
    takes_value: bool
    choices: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]  # After `jobfit`.
    summary: str
    usage: str
    paragraphs: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    help: str  # All that --help prints.

    @property
    def name(self):
        return " ".join(self.words)


def read_commands():
    """Each group comes before its own commands."""
    found = []
    for name, (_, command) in COMMANDS.items():
        found += _walk((name,), typer.main.get_command(load_app(name)), command.summary)
    return found


def _walk(words, command, summary=None):
    context = typer.Context(
        command,
        info_name=" ".join(("jobfit", *words)),
        help_option_names=["-h", "--help"],
        terminal_width=_HELP_WIDTH,
    )
    paragraphs = tuple(_one_line(part) for part in (command.help or "").split("\n\n") if part.strip())
    usage = " ".join(("jobfit", *words, *command.collect_usage_pieces(context)))
    records = ((parameter, parameter.get_help_record(context)) for parameter in command.params)
    parameters = tuple(_parameter(parameter, *record) for parameter, record in records if record)
    summary = summary or paragraphs[0].partition(". ")[0]
    yield Command(words, summary, usage, paragraphs, parameters, command.get_help(context))
    for name, child in getattr(command, "commands", {}).items():
        yield from _walk((*words, name), child)


def _parameter(parameter, spelling, meaning):
    is_option = parameter.param_type_name == "option"
    listed = re.search(r"[<\[]([\w-]+(?:\|[\w-]+)+)[>\]]", spelling)
    return Parameter(
        spelling if is_option else spelling.partition(" <")[0],  # Less its Python type.
        _one_line(meaning),
        (*parameter.opts, *parameter.secondary_opts) if is_option else (),
        not (is_option and (parameter.is_flag or parameter.count)),
        tuple(listed[1].split("|")) if listed and listed[1].islower() else (),
    )


def _one_line(text):
    return " ".join(text.replace("\b", "").split())

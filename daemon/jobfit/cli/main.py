"""The `jobfit` command. A command's module is imported only when it runs, so that `--help` is quick."""

import errno
import gc
import importlib
import io
import os
import re
import sys
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from jobfit.errors import JobfitError
from jobfit.options.terminal import tell
from jobfit.registry import Group, capabilities

if TYPE_CHECKING:
    import typer

# By name: the folder that has it, and the command.
COMMANDS = {
    command.name: (folder, command)
    for group in Group
    for folder, capability in capabilities()
    for command in capability.commands
    if command.group is group
}
SUMMARY = "Books the memory that a job is likely to use, and lets it use all that it asked for."
# Each command's help, as scripts/generate_reference.py wrote it. Asking the command itself would load its
# libraries, which takes a second or more.
HELP_FILE = Path(__file__).with_name("help.txt")

_HEAVY_NICENESS = 10
_WRONG_USE = 2
_INTERRUPTED = 130  # As a shell has it: 128 and SIGINT.
_NEXT_STEPS = {
    errno.ENOENT: "check the path",
    errno.ENOTDIR: "check the path",
    errno.EEXIST: "check the path",
    errno.ELOOP: "check the path",
    errno.ENAMETOOLONG: "check the path",
    errno.EISDIR: "name a file",
    errno.EACCES: "run this as a user who may use it",
    errno.EPERM: "run this as a user who may use it",
    errno.EROFS: "name a place that can be written",
    errno.ENOSPC: "free some space and run this again",
    errno.EDQUOT: "free some space and run this again",
}


def main() -> None:
    if sys.stdout is None:
        _fail("standard output is closed; send it to /dev/null instead")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' names must not fail on a terminal that cannot spell them.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:] and sys.argv[1] in COMMANDS and COMMANDS[sys.argv[1]][1].is_heavy:
        os.nice(_HEAVY_NICENESS)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has gone.
        _exit(1)
    except KeyboardInterrupt:
        _exit(_INTERRUPTED)
    except (JobfitError, OSError) as error:
        _fail(_with_next_step(error))
    if status:
        _exit(status)


def run(arguments: list[str]) -> int:
    """Gives the exit status."""
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(_usage())
    elif name == "--version":
        print("jobfit", importlib.import_module("importlib.metadata").version("jobfit"))
    elif name.startswith("-"):
        _fail(f"{name} is not a command, and options go after one; `jobfit --help` lists them", _WRONG_USE)
    elif name not in COMMANDS:
        _fail(f"no command {name!r}; `jobfit --help` lists them", _WRONG_USE)
    elif arguments[-1] in ("-h", "--help") and (text := _written_help(arguments[:-1])):
        print(text)
    else:
        return _run_command(name, arguments[1:])
    return 0


def load_app(name: str) -> "typer.Typer":
    folder, command = COMMANDS[name]
    module, _, attribute = f"jobfit.{folder}.{command.module}".partition(":")
    if module not in sys.modules:
        # Libraries last as long as the command, and collecting among them slows the start and the exit.
        gc.disable()
        try:
            importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()
    app: typer.Typer = getattr(sys.modules[module], attribute or "app")
    return app


def _usage() -> str:
    groups = "".join(
        f"{group.value}:\n"
        + "".join(f"  {command.name:<9} {command.summary}\n" for command in commands)
        + "\n"
        for group, commands in groupby(
            (command for _, command in COMMANDS.values()), lambda command: command.group
        )
    )
    return (
        "Usage: jobfit COMMAND [OPTIONS]\n\n"
        f"{SUMMARY}\n\n"
        f"{groups}"
        "`jobfit COMMAND --help` describes one; `jobfit --version` prints the release."
    )


def _written_help(words: list[str]) -> str | None:
    """None where the words are more than a command's name."""
    first_words = f"Usage: jobfit {' '.join(words)} [OPTIONS]"
    pages = re.split(r"(?m)^(?=Usage: )", HELP_FILE.read_text(encoding="utf-8"))
    return next((page.rstrip() for page in pages if page.startswith(first_words)), None)


def _run_command(name: str, arguments: list[str]) -> int:
    import typer

    app = load_app(name)
    try:
        return app(arguments, prog_name=f"jobfit {name}", standalone_mode=False) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else f"jobfit {name}"
        cause = " ".join(error.format_message().split()).rstrip(".").replace("Value error, ", "")
        _fail(f"{cause}; see `{command} --help`", error.exit_code)
    except typer.Abort:
        _fail("stopped, as no answer was given")


def _with_next_step(error: JobfitError | OSError) -> str:
    """An error that ends in the system's own words gets the usual next step."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    steps = [step for code, step in _NEXT_STEPS.items() if text.endswith(os.strerror(code))]
    return "; ".join([text, *steps])


def _fail(text: str, status: int = 1) -> NoReturn:
    tell(text)
    _exit(status)


def _exit(status: int) -> NoReturn:
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        # Python would complain of the pipe or the full disk again, when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)

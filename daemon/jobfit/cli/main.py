"""The `jobfit` command. A command's module is imported only when it runs, so that `--help` is quick."""

import errno
import gc
import importlib
import io
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from jobfit.cli.terminal import tell
from jobfit.errors import JobfitError

if TYPE_CHECKING:
    import typer

# By name: the module in jobfit.cli.commands whose `app` it is, and a line for `jobfit --help`.
COMMANDS = {
    "replay": ("replay", "Show what jobfit would have won back on a history, and at what risk."),
    "import": ("import_history", "Read history files or the scheduler's accounting into the store."),
    "jobs": ("jobs", "List jobs with their requests, use and efficiency."),
    "advise": ("advise", "Write fitted resources as a Nextflow config or a Snakemake profile."),
    "serve": ("serve", "Run the daemon."),
    "status": ("status", "Show what the daemon knows and does."),
    "fit": ("fit", "Ask the daemon what it would do with a job. Nothing is submitted."),
    "explain": ("explain", "Say what was decided for a job, and why."),
    "setup": ("setup", "Show the changes that Slurm, HTCondor or Lmod needs, and make them."),
    "plugin": ("plugin", "Write the job_submit plugin, TaskProlog and cli_filter for Slurm."),
    "doctor": ("doctor", "Check the whole chain, and say how to mend each fault."),
    "pause": ("pause", "Stop changing jobs."),
    "resume": ("resume", "Start changing jobs again."),
    "undo": ("undo", "Restore every waiting job to what its user asked for."),
    "audit": ("audit", "List every change made to a job."),
    "report": ("report", "Show what enforcing has won back and cost."),
    "store": ("store", "Back up, copy, prune or erase from the store."),
    "config": ("config", "Print a sample configuration, or check one."),
    "modules": ("modules", "Show who loads which modules, and which nobody does."),
    "histogram": ("histogram", "Draw how a metric, or an expression of metrics, is spread over jobs."),
    "profiles": ("profiles", "Discover the cluster's kinds of job, and where each runs best."),
    "phases": ("phases", "Show the phases that a job, or a group of jobs, goes through."),
    "zombies": ("zombies", "List running jobs that have stopped making progress."),
    "forecast": ("forecast", "Forecast submissions and demand by the hour."),
    "synth": ("synth", "Write synthetic jobs that resemble a history."),
    "coflow": ("coflow", "Simulate and learn the scheduling of network transfers."),
}
SUMMARY = "Fits each job's memory to what jobs like it have used."
# Each command's help, as scripts/generate_reference.py wrote it. Asking the command itself would load its
# libraries, which takes a second or more.
HELP_FILE = Path(__file__).with_name("help.txt")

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
    module = f"jobfit.cli.commands.{COMMANDS[name][0]}"
    if module not in sys.modules:
        # Libraries last as long as the command, and collecting among them slows the start and the exit.
        gc.disable()
        try:
            importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()
    app: typer.Typer = sys.modules[module].app
    return app


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "Usage: jobfit COMMAND [OPTIONS]\n\n"
        f"{SUMMARY}\n\n"
        f"Commands:\n{commands}\n\n"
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

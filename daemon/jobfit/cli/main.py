"""The `jobfit` command. A command's module is imported only when it runs, so that `--help` is quick."""

import errno
import importlib
import os
import sys
from typing import NoReturn

from jobfit.errors import JobfitError
from jobfit.units import printable

# Each module in jobfit.cli offers `app`, a Typer made by `command_app`.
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
    "plugin": ("plugin", "Write the job_submit plugin and the rescue epilog for slurmctld."),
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

_WRONG_USE = 2
_NEXT_STEPS = {
    errno.ENOENT: "check the path",
    errno.EACCES: "run this as a user who may use it",
    errno.ENOSPC: "free some space and run this again",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "Usage: jobfit COMMAND [OPTIONS]\n\n"
        f"{SUMMARY}\n\n"
        f"Commands:\n{commands}\n\n"
        "`jobfit COMMAND --help` describes one; `jobfit --version` prints the release."
    )


def _run(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(_usage())
    elif name == "--version":
        print("jobfit", importlib.import_module("importlib.metadata").version("jobfit"))
    elif name in COMMANDS:
        _run_command(name, arguments[1:])
    elif name.startswith("-"):
        _fail(f"{name} is not a command, and options go after one; `jobfit --help` lists them", _WRONG_USE)
    else:
        _fail(f"no command {name!r}; `jobfit --help` lists them", _WRONG_USE)


def _run_command(name: str, arguments: list[str]) -> None:
    import typer

    app = importlib.import_module(f"jobfit.cli.commands.{COMMANDS[name][0]}").app
    try:
        status = app(arguments, prog_name=f"jobfit {name}", standalone_mode=False)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else f"jobfit {name}"
        cause = " ".join(error.format_message().split()).rstrip(".").replace("Value error, ", "")
        _fail(f"{cause}; see `{command} --help`", error.exit_code)
    except typer.Abort:
        _fail("stopped, as no answer was given")
    if status:
        sys.stdout.flush()
        sys.exit(status)


def _fail(text: str, status: int = 1) -> NoReturn:
    print(f"jobfit: {printable(text)}", file=sys.stderr)
    sys.exit(status)


def _about(error: JobfitError | OSError) -> str:
    """An error that ends in the system's own words gets the usual next step."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    steps = [step for code, step in _NEXT_STEPS.items() if text.endswith(os.strerror(code))]
    return "; ".join([text, *steps])


def main() -> None:
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except (JobfitError, OSError) as error:
        _fail(_about(error))

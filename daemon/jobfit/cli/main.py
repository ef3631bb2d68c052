"""The `jobfit` command. A command's module is imported only when it runs, so that `--help` is quick."""

import importlib
import os
import sys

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


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "Usage: jobfit COMMAND [OPTIONS]\n\n"
        "Fits each job's memory to what jobs like it have used.\n\n"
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
        module = importlib.import_module(f"jobfit.cli.{COMMANDS[name][0]}")
        module.app(arguments[1:], prog_name=f"jobfit {name}")
    else:
        print(f"jobfit: no command {name!r}; `jobfit --help` lists them", file=sys.stderr)
        sys.exit(2)


def main() -> None:
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (JobfitError, OSError) as error:
        sys.exit(f"jobfit: {printable(str(error))}")

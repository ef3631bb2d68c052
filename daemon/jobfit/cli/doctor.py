"""`jobfit doctor`"""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobfit.cli.daemon_checks import daemon_checks
from jobfit.options.common import ConfigOption, JsonOption, SocketOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, spinner
from jobfit.registry import hooks
from jobfit.schedulers.interface import Trial, scheduler_of, unknown_names
from jobfit.settings import Settings, load_settings
from jobfit.setup.check import Check, Severity
from jobfit.units import printable

app = CommandApp()

_RENAME = "Correct or remove that name in the configuration, and reload the daemon."
_STYLES = {Severity.OK: "green", Severity.NOTE: "yellow", Severity.FAULT: "bold red"}
# In a pipe or a log, a line that is not wrapped can be searched for.
_UNWRAPPED_COLUMNS = 10_000


@app.command()
def doctor(
    rehearsal: Annotated[
        bool, typer.Option("--rehearse", help="Also run a small real job that outgrows the size it is given.")
    ] = False,
    wait_seconds: Annotated[
        float, typer.Option("--wait", metavar="SECONDS", min=0, help="How long the rehearsal may take.")
    ] = 600,
    partition: Annotated[
        str | None, typer.Option("--partition", "-r", help="For the trial jobs. On HTCondor, the schedd.")
    ] = None,
    account: Annotated[str | None, typer.Option("--account", "-A", help="For the trial jobs.")] = None,
    qos: Annotated[str | None, typer.Option("--qos", "-q", help="For the trial jobs.")] = None,
    config: ConfigOption = None,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the whole chain, and say how to mend each fault. Exits with 1 if there is one."""
    settings = load_settings(config, {"daemon.socket": socket})
    trial = Trial(partition, account, qos)
    with spinner("checking") as show:
        checks = examine(settings, trial, show)
        if rehearsal:
            checks.append(scheduler_of(settings).rehearse(trial, wait_seconds, show))
    faults = sum(check.is_fault for check in checks)
    if as_json:
        print_json({"faults": faults, "checks": [asdict(check) for check in checks]})
    else:
        _print_checks(checks)
        print(f"\n{faults or 'No'} {'fault' if faults == 1 else 'faults'}.")
    raise typer.Exit(1 if faults else 0)


def examine(settings: Settings, trial: Trial, tell: Callable[[str], None]) -> list[Check]:
    """`tell` is told what is waited for."""
    scheduler = scheduler_of(settings).checks(trial)
    scheduler += [Check("settings", Severity.FAULT, text, _RENAME) for text in unknown_names(settings)]
    faults = tuple(check.text for check in scheduler if check.is_fault)
    daemon = daemon_checks(settings, is_rest_sound=not faults, tell=tell)
    # A fault that the daemon sees too is told once, where its remedy is known.
    daemon = [check for check in daemon if not check.text.endswith(faults)]
    features = [check for checks in hooks(lambda each: each.checks) for check in checks(settings)]
    return [*daemon, *scheduler, *features]


def _print_checks(checks: list[Check]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in checks:
        table.add_row(Text(check.verdict, _STYLES[check.verdict]), check.name, Text(printable(check.text)))
        if check.mend:
            table.add_row("", "", Text(f"-> {printable(check.mend)}", "bold" if check.is_fault else ""))
    console = Console()
    if not console.is_terminal:
        console.width = _UNWRAPPED_COLUMNS
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))

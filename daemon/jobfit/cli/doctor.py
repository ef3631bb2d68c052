"""jobfit doctor"""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption, SocketOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, spinner
from jobfit.registry import hooks
from jobfit.rpc.client import Client
from jobfit.schedulers.interface import Trial, scheduler_of, unknown_names
from jobfit.settings import Settings, load_settings
from jobfit.setup.check import Check, Severity
from jobfit.units import printable
from jobfit.v1.admin_pb2 import StatusResponse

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
    """Check the whole chain, and say how to fix each fault. Exits with 1 if there is one."""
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
    daemon = _daemon_checks(settings, is_rest_sound=not faults, tell=tell)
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


# The other holds end by themselves, or are the admin's own wish.
_BROKEN_HOLDS = ("no_promise", "site_unknown", "tag_field")
# These fail while the scheduler restarts. On HTCondor a schedd's name follows.
_SCHEDULER_TASKS = ("site", "queue", "accounting", "gate", "history")
_LOOK_SECONDS = 10  # Ample for one reading of the scheduler's configuration.
_MAX_PATIENCE_SECONDS = 70  # Enough under the default settings.
_POLL_SECONDS = 1


def _daemon_checks(settings: Settings, *, is_rest_sound: bool, tell: Callable[[str], None]) -> list[Check]:
    """A fault that the daemon alone sees may date from before a restart, so it gets time to look again."""
    patience_seconds = min(settings.daemon.site_seconds + _LOOK_SECONDS, _MAX_PATIENCE_SECONDS)
    deadline = time.monotonic() + patience_seconds
    try:
        with Client(settings.daemon.socket) as client:
            status = client.status()
            while is_rest_sound and _blames_scheduler(status) and time.monotonic() < deadline:
                tell(f"waiting up to {patience_seconds:.0f} s for the daemon to look again")
                time.sleep(_POLL_SECONDS)
                status = client.status()
    except JobfitError as error:
        cause, _, step = str(error).rpartition("; ")
        if not cause:
            return [Check("daemon", Severity.FAULT, str(error), "Restart the daemon.")]
        return [Check("daemon", Severity.FAULT, cause, f"{step[:1].upper()}{step[1:]}.")]
    return list(_health(status, settings))


def _blames_scheduler(status: StatusResponse) -> bool:
    has_failing_task = any(task.error and task.name.split()[0] in _SCHEDULER_TASKS for task in status.tasks)
    return has_failing_task or any(hold.rule in _BROKEN_HOLDS for hold in status.holds)


def _health(status: StatusResponse, settings: Settings) -> Iterator[Check]:
    yield Check("daemon", Severity.OK, f"jobfit {status.version} answers, in {status.mode} mode")
    if status.tag_field != scheduler_of(settings).tag_field:
        text = f"the daemon looks for tags in {status.tag_field}, and this configuration says otherwise"
        yield Check(
            "daemon", Severity.FAULT, text, "Give doctor the daemon's --config, or restart the daemon."
        )
    for task in status.tasks:
        if task.error:
            text = f"the daemon's {task.name} task is failing: {task.error}"
            yield Check("daemon", Severity.FAULT, text, "Fix that cause; the daemon tries again by itself.")
    for fault in status.faults:
        yield Check("daemon", Severity.FAULT, fault.text, "Put that right, and reload the daemon.")
    for hold in status.holds:
        # The daemon judges with its own rights and PATH, which need not be ours.
        if hold.rule in _BROKEN_HOLDS:
            remedy = "Run doctor as the daemon's user. The daemon looks again by itself."
            yield Check("daemon", Severity.FAULT, f"the daemon only advises: {hold.text}", remedy)
        elif hold.rule != "no_agent":  # The check of agents says more.
            yield Check("daemon", Severity.NOTE, f"booking is stopped: {hold.text}")

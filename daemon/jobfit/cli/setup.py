"""`jobfit setup`: show the changes that this site needs, and make them when asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jobfit.agent import setup as agent_setup
from jobfit.agent.errors import AgentError
from jobfit.errors import JobfitError
from jobfit.features.modules.setup import plan_lmod
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json
from jobfit.schedulers.htcondor.setup import plan_htcondor
from jobfit.schedulers.slurm.setup.install import plan_slurm
from jobfit.schedulers.slurm.setup.removal import plan_removal
from jobfit.setup.applying import run_commands, write_files
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import FileChange, Plan
from jobfit.setup.programs import as_typed
from jobfit.units import printable

app = CommandApp()

_CHECK = ("Run `jobfit doctor`.",)

ApplyOption = Annotated[bool, typer.Option("--apply", help="Make the changes, and keep a copy of each file.")]
UserOption = Annotated[
    str | None,
    typer.Option(
        "--daemon-user", metavar="USER", help="Who runs the daemon. Default: as before, else jobfit."
    ),
]


@app.callback()
def setup() -> None:
    """Show the exact changes that this site needs. Nothing is changed without --apply, and the scheduler is
    never restarted. Run it again after an upgrade of jobfit or of the scheduler.
    """


@app.command()
def slurm(
    apply: ApplyOption = False,
    files_are_copied: Annotated[
        bool,
        typer.Option(
            "--files-copied",
            help="Every node and login host has jobfit's files, so slurm.conf may name them.",
        ),
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take jobfit out of slurm.conf and the site's scripts.")
    ] = False,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The plugin, the TaskProlog, the cli_filter, the daemon's rights and its service. On the controller."""
    if not remove:
        _carry_out(plan_slurm(OwnConfig(config), user, files_are_copied=files_are_copied), apply, as_json)
    elif files_are_copied or user:
        raise JobfitError("--remove goes with neither --files-copied nor --daemon-user")
    else:
        _carry_out(plan_removal(OwnConfig(config)), apply, as_json, last_steps=())


@app.command()
def node(
    apply: Annotated[bool, typer.Option("--apply", help="Make the changes.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Put Slurm's own limits back.")] = False,
    name: Annotated[
        str | None, typer.Option("--node", metavar="NAME", help="Its name in Slurm. Default: this host's.")
    ] = None,
) -> None:
    """The agent and its cgroup.conf, as `jobfit-agent setup` does. On a Slurm node."""
    try:
        (agent_setup.remove if remove else agent_setup.set_up)(name, apply)
    except AgentError as error:
        raise JobfitError(str(error)) from None


@app.command()
def htcondor(
    apply: ApplyOption = False,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The schedd's configuration, the daemon's rights and its service. On the schedd's host."""
    _carry_out(plan_htcondor(OwnConfig(config), user), apply, as_json)


@app.command()
def lmod(
    apply: ApplyOption = False,
    site_package: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The site's SitePackage.lua. Default: ask Lmod.")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For the hook. Default: jobfit-node's, else beside SitePackage.lua."
        ),
    ] = None,
    daemon: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where nodes reach the daemon. Default: this host."),
    ] = None,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The hook that reports module loads, and the daemon's listener. On the daemon's host."""
    _carry_out(plan_lmod(OwnConfig(config), user, site_package, folder, daemon), apply, as_json)


def _carry_out(plan: Plan, apply: bool, as_json: bool, last_steps: Sequence[str] = _CHECK) -> None:
    if as_json:
        backups = write_files(plan) if apply else []
        if apply:
            run_commands(plan)
        print_json(_as_object(plan, apply, backups))
        return
    _print_plan(plan)
    if apply:
        # Before the commands, since one of them may fail.
        if backups := write_files(plan):
            _print("The files as they were:", *(f"  {path}" for path in backups), "")
        run_commands(plan)
    if not plan.files and not plan.commands:
        print("Nothing needs to change.")
    elif apply:
        print("Done.")
    else:
        print("Nothing was changed. Run this again with --apply to make these changes.")
    _print("Left to you:", *(f"  - {step}" for step in (*plan.next_steps, *last_steps)))


def _print_plan(plan: Plan) -> None:
    if code := [change for change in plan.files if change.is_our_code]:
        _print(f"Write jobfit's own code into {code[0].path.parent}:")
        _print(f"  {' '.join(change.path.name for change in code)}", "")
    for change in plan.files:
        if not change.is_our_code:
            _print(f"{_verb(change).capitalize()} {change.path}:")
            _print(*(f"  {line}".rstrip().expandtabs() for line in change.diff()), "")
    if plan.commands:
        _print("Run:", *(f"  {as_typed(argv)}" for argv in plan.commands), "")
    for note in plan.notes:
        _print(f"Note: {note}", "")


def _print(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def _verb(change: FileChange) -> str:
    return "create" if change.before is None else "change"


def _as_object(plan: Plan, applied: bool, backups: list[Path]) -> dict[str, object]:
    return {
        "applied": applied,
        "files": [
            {"path": str(change.path), "action": _verb(change), "diff": change.diff()}
            for change in plan.files
        ],
        "commands": plan.commands,
        "backups": list(map(str, backups)),
        "notes": plan.notes,
        "next_steps": plan.next_steps,
    }

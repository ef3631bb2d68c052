"""What every `jobfit setup NAME` shares: showing a plan, and carrying it out when asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jobfit.options.terminal import print_json
from jobfit.setup.plan import FileChange, Plan, run_commands, write_files
from jobfit.setup.programs import as_typed
from jobfit.units import printable

_CHECK = ("Run `jobfit doctor`.",)

ApplyOption = Annotated[bool, typer.Option("--apply", help="Make the changes, and keep a copy of each file.")]
UserOption = Annotated[
    str | None,
    typer.Option(
        "--daemon-user", metavar="USER", help="Who runs the daemon. Default: as before, else jobfit."
    ),
]


def carry_out(plan: Plan, apply: bool, as_json: bool, last_steps: Sequence[str] = _CHECK) -> None:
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

"""jobfit store"""

import time
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, progress_bar
from jobfit.store import upkeep
from jobfit.store.copy import back_up, copy_store
from jobfit.store.database import Store, is_url
from jobfit.units import DAY, printable, show_bytes

app = CommandApp()
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Count what would go, and delete nothing.")]
_NOUNS = {
    "runs": "jobs",
    "audit": "audit entries",
    "journal": "journal lines",
    "choices": "opt-outs and pauses",
}


@app.callback()
def store_commands() -> None:
    """Look after the store. Each command may run while the daemon does."""


def _show(verb: str, counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        print_json(counts)
    else:
        parts = [f"{_NOUNS.get(name, name)}: {count:,}" for name, count in counts.items() if count]
        print(verb, ", ".join(parts) or "nothing")


@app.command()
def prune(
    keep_days: Annotated[int, typer.Option("--keep-days", min=1, max=36500, help="How much history stays.")],
    *,
    dry_run: DryRunOption = False,
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Delete older jobs, decisions and audit entries."""
    with storage.open_store() as store, progress_bar("Pruning", None):
        counts = upkeep.prune(store, int(time.time()) - keep_days * DAY, dry_run=dry_run)
    _show("Would delete" if dry_run else "Deleted", counts, as_json)


@app.command()
def erase(
    user: Annotated[str, typer.Option("-u", "--user", metavar="USER", help="Whose data goes.")],
    *,
    dry_run: DryRunOption = False,
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Delete all that is stored of one user. The daemon then learns afresh from the rest."""
    with storage.open_store() as store, progress_bar("Erasing", None):
        counts = upkeep.erase_user(store, printable(user), dry_run=dry_run)
    _show("Would erase" if dry_run else "Erased", counts, as_json)


@app.command()
def backup(
    target: Annotated[str, typer.Argument(metavar="FILE", help="A new file.")],
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Write the store, as it is now, to one SQLite file."""
    if is_url(target):
        raise JobfitError("a backup is a file; `jobfit store copy` writes to a URL")
    path = Path(target)
    check_outputs([path])
    with storage.open_store() as store, progress_bar("Backing up", None) as advance:
        back_up(store, path, advance)
    if as_json:
        print_json({"backup": str(path), "size_bytes": path.stat().st_size})
    else:
        print(f"Wrote {printable(str(path))} ({show_bytes(path.stat().st_size)})")


@app.command()
def copy(
    target: Annotated[str, typer.Argument(metavar="PATH_OR_URL", help="A new file, or an empty database.")],
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Copy the store to another: from SQLite to PostgreSQL, or from a backup."""
    with (
        storage.open_store() as source,
        Store.open(target, create=True) as opened,
        progress_bar("Copying", None) as advance,
    ):
        counts = copy_store(source, opened, advance)
    _show("Copied", counts, as_json)

"""jobfit undo"""

import re
from collections.abc import Iterator
from typing import Annotated

import typer

from jobfit.cli.status import store_pause
from jobfit.core.records.change import Change
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption, SocketOption, StoreOption
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, print_lines, spinner, tell
from jobfit.render.wording import counted
from jobfit.rpc.client import Client
from jobfit.schedulers.interface import scheduler_of
from jobfit.schedulers.undo import Outcome, Restoration, Selection
from jobfit.settings import Settings, load_settings
from jobfit.units import printable, show_bytes

app = CommandApp()

_JOB_ID = re.compile(r"[0-9]+([_.][0-9]+)?")
_Names = list[str] | None


@app.command()
def undo(
    users: Annotated[_Names, typer.Option("--user", "-u", metavar="LIST", help="Only these users'.")] = None,
    accounts: Annotated[
        _Names, typer.Option("--accounts", "-A", metavar="LIST", help="Only in these accounts.")
    ] = None,
    partitions: Annotated[
        _Names, typer.Option("--partition", "-r", metavar="LIST", help="Only in these partitions or schedds.")
    ] = None,
    qos: Annotated[_Names, typer.Option("--qos", "-q", metavar="LIST", help="Only in these QOS.")] = None,
    job_ids: Annotated[
        _Names,
        typer.Option(
            "--jobs", "-j", metavar="LIST", help="Only these jobs, arrays or tasks. It pauses nothing."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")] = False,
    no_pause: Annotated[
        bool, typer.Option("--no-pause", help="Let the daemon go on fitting new jobs.")
    ] = False,
    config: ConfigOption = None,
    socket: SocketOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pause the daemon, and restore every waiting job to what its user asked for.

    It needs neither the daemon nor the store. Exits with 1 if a job could not be restored.
    """
    settings = load_settings(config, {"daemon.socket": socket, "daemon.store": store})
    selection = Selection(
        users=_names(users),
        accounts=_names(accounts),
        partitions=_names(partitions),
        qos=_names(qos),
        job_ids=_names(job_ids),
    )
    if wrong := sorted(job_id for job_id in selection.job_ids if not _JOB_ID.fullmatch(job_id)):
        raise JobfitError(f"--jobs: {wrong[0]!r} is not a job id, such as 1234 or 1234_7")
    pauses = not (dry_run or no_pause or job_ids)
    # First, so that a daemon that starts meanwhile books nothing. A locked store is waited for only briefly.
    paused = pauses and (_pause_daemon(settings) or _pause_in_store(settings))

    restoration = Restoration(selection, dry_run=dry_run)
    try:
        with scheduler_of(settings).queues() as queues, spinner("reading the queue") as show:
            restoration.run(queues, lambda done, left: show(f"{done:,} restored, {left:,} to go"))
    finally:
        _audit(restoration.changes, settings)

    outcomes, errors = restoration.outcomes, restoration.errors
    if len(errors) == len(queues) and not outcomes:
        raise JobfitError("; ".join(errors))
    for error in errors:
        tell(f"some jobs are NOT restored: {error}")
    if as_json:
        print_json(undo_object(outcomes, dry_run=dry_run, paused=paused))
    else:
        print_lines(undo_lines(outcomes, dry_run=dry_run, paused=paused))
    raise typer.Exit(1 if errors or any(outcome.refusal for outcome in outcomes) else 0)


def _names(lists: _Names) -> frozenset[str]:
    names = frozenset(name.strip() for each in lists or () for name in each.split(",")) - {""}
    if lists and not names:
        # An unset shell variable must not widen the selection to every job.
        raise JobfitError("a filter was given with no names in it")
    return names


def _pause_daemon(settings: Settings) -> bool:
    try:
        with Client(settings.daemon.socket) as client:
            client.set_paused(True)
    except JobfitError:
        return False
    return True


def _pause_in_store(settings: Settings) -> bool:
    try:
        store_pause(True, settings)
    except JobfitError as error:
        tell(f"NOT paused, so new jobs may be booked: the daemon did not take it, and {error}")
        return False
    return True


def _audit(changes: list[Change], settings: Settings) -> None:
    if not changes:
        return
    # The store is slow to load, and the pause must not wait for that.
    from jobfit.store.audit import record_changes
    from jobfit.store.database import Store

    try:
        with Store.open(settings.daemon.store, create=False) as store:
            record_changes(store, settings.daemon.cluster, changes)
    except JobfitError as error:
        tell(f"the jobs are restored, but not in the audit log: {error}")


def undo_object(outcomes: list[Outcome], *, dry_run: bool, paused: bool) -> dict[str, object]:
    return {"dry_run": dry_run, "paused": paused, "jobs": list(map(_job_object, outcomes))}


def undo_lines(outcomes: list[Outcome], *, dry_run: bool, paused: bool) -> Iterator[str]:
    for outcome in outcomes:
        job = outcome.update.job
        place = f" on {job.queue_name}" if job.queue_name else ""
        yield printable(f"{job.job_id + place:<16} {job.user:<12} {_describe(outcome)}")
    done = sum(outcome.update.job.tasks for outcome in outcomes if not outcome.refusal)
    refused = sum(outcome.update.job.tasks for outcome in outcomes if outcome.refusal)
    summary = f"{'Would restore' if dry_run else 'Restored'} {counted(done, 'waiting job')}"
    if refused:
        summary += f"; the scheduler refused {refused:,}"
    yield f"{summary}. Running jobs go on as they are."
    if paused:
        yield "jobfit is paused until `jobfit resume`."


def _job_object(outcome: Outcome) -> dict[str, object]:
    job, after = outcome.update.job, _memory_after(outcome)
    fields: dict[str, object] = {
        "job_id": job.job_id,
        "user": job.user,
        "tasks": job.tasks,
        "memory_kind": after.kind if after else None,
        "memory_before_bytes": job.memory.unit_bytes if job.memory else None,
        "memory_after_bytes": after.unit_bytes if after else None,
        "time_min_cleared": _clears_time_min(outcome),
        "error": outcome.refusal,
    }
    if job.queue_name:
        fields |= {"schedd": job.queue_name, "disk_restored": False}  # Disk is only advised on.
    return fields


def _memory_after(outcome: Outcome) -> Memory | None:
    job, tag = outcome.update.job, outcome.update.tag
    return job.memory if job.memory_was_changed or outcome.refusal else tag.held or job.memory


def _clears_time_min(outcome: Outcome) -> bool:
    job = outcome.update.job
    return bool(job.time_min_minutes) and not job.time_min_was_changed and not outcome.refusal


def _describe(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"NOT restored: {outcome.refusal}"
    job, after = outcome.update.job, _memory_after(outcome)
    parts = ["time_min cleared"] if _clears_time_min(outcome) else []
    if job.memory_was_changed:
        parts.insert(0, "memory left as someone else set it")
    elif job.memory and after and after != job.memory:
        unit = "CPU" if after.kind is MemoryKind.PER_CPU else "node"
        parts.insert(0, f"{show_bytes(job.memory.unit_bytes)} -> {show_bytes(after.unit_bytes)} per {unit}")
    return ", ".join(parts) or "time_min left as someone else set it"

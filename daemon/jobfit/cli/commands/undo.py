"""`jobfit undo`"""

import re
import sys
import time
from contextlib import ExitStack
from threading import Thread
from typing import Annotated

import typer
from rich.console import Console

from jobfit.cli.common import ConfigOption, JsonOption, SocketOption, StoreOption, command_app, print_json
from jobfit.control.undo import Outcome, Selection, plan_undo, undo
from jobfit.errors import JobfitError
from jobfit.records.change import Action, Change
from jobfit.records.request import Memory, MemoryKind
from jobfit.rpc.client import Client, NoDaemonError
from jobfit.schedulers.htcondor.schedd import schedds_of
from jobfit.schedulers.htcondor.scheduler import HTCondor, PoolJob
from jobfit.schedulers.interface import Queue
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings import Settings, load_settings
from jobfit.store.audit import record_changes
from jobfit.store.database import Store
from jobfit.units import printable, show_bytes

app = command_app()

_JOB_ID = re.compile(r"[0-9]+([_.][0-9]+)?")
_Names = list[str] | None


@app.command("undo")
def undo_command(
    users: Annotated[_Names, typer.Option("--user", "-u", metavar="LIST", help="Only these users'.")] = None,
    accounts: Annotated[
        _Names, typer.Option("--accounts", "-A", metavar="LIST", help="Only in these accounts.")
    ] = None,
    partitions: Annotated[
        _Names, typer.Option("--partition", "-r", metavar="LIST", help="Only in these partitions or schedds.")
    ] = None,
    job_ids: Annotated[
        _Names, typer.Option("--jobs", "-j", metavar="LIST", help="Only these jobs, arrays or tasks.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")] = False,
    no_pause: Annotated[bool, typer.Option("--no-pause", help="Let the daemon go on cutting.")] = False,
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
        users=_names(users), accounts=_names(accounts), partitions=_names(partitions), job_ids=_names(job_ids)
    )
    if wrong := sorted(job_id for job_id in selection.job_ids if not _JOB_ID.fullmatch(job_id)):
        raise JobfitError(f"--jobs: {wrong[0]!r} is not a job id, such as 1234 or 1234_7")
    paused = not (dry_run or no_pause) and _pause(settings)
    with ExitStack() as stack:
        queues: list[Queue] = [Slurm(settings.slurm)]
        if settings.daemon.scheduler == "htcondor":
            queues = [HTCondor(stack.enter_context(each), settings) for each in schedds_of(settings.htcondor)]
        outcomes, errors = _restore(queues, selection, settings, dry_run)
    if len(errors) == len(queues):
        raise JobfitError("; ".join(errors))
    for error in errors:
        _warn(f"its jobs are NOT restored: {error}")
    if as_json:
        print_json({"dry_run": dry_run, "paused": paused, "jobs": [_as_json(each) for each in outcomes]})
    else:
        _print(outcomes, dry_run, paused)
    raise typer.Exit(1 if errors or any(outcome.refusal for outcome in outcomes) else 0)


def _names(lists: _Names) -> frozenset[str]:
    names = frozenset(name.strip() for each in lists or () for name in each.split(",")) - {""}
    if lists and not names:
        # An unset shell variable must not widen the selection to every job.
        raise JobfitError("a filter was given with no names in it")
    return names


def _warn(text: str) -> None:
    print(f"jobfit: {printable(text)}", file=sys.stderr)


def _pause(settings: Settings) -> bool:
    try:
        with Client(settings.daemon.socket) as client:
            client.set_paused(True)
    except NoDaemonError:
        _warn(f"no daemon at {settings.daemon.socket} to pause; one that starts later will cut new jobs")
    except JobfitError as error:
        _warn(f"the daemon was not paused, and may go on cutting new jobs: {error}")
    else:
        return True
    return False


def _restore(
    queues: list[Queue], selection: Selection, settings: Settings, dry_run: bool
) -> tuple[list[Outcome], list[str]]:
    """Also gives why a queue could not be gone through. A schedd that hangs holds up no other."""
    latest: dict[tuple[int, str], Outcome] = {}
    changes: list[Change] = []
    errors: list[str] = []

    def restore(number: int, queue: Queue) -> None:
        try:
            for outcomes, remaining in _planned(queue, selection) if dry_run else undo(queue, selection):
                latest.update(((number, outcome.update.job.job_id), outcome) for outcome in outcomes)
                changes.extend(_change(outcome) for outcome in outcomes if not (outcome.refusal or dry_run))
                status.update(f"{len(changes):,} restored, {remaining:,} to go")
        except JobfitError as error:
            errors.append(str(error))

    try:
        with Console(stderr=True).status("reading the queue") as status:
            others = [Thread(target=restore, args=each, daemon=True) for each in enumerate(queues) if each[0]]
            for thread in others:
                thread.start()
            restore(0, queues[0])
            for thread in others:
                thread.join()
    finally:
        # Last, so that a locked or broken store holds up no job.
        _audit(changes, settings)
    return list(latest.values()), errors


def _planned(queue: Queue, selection: Selection) -> list[tuple[list[Outcome], int]]:
    return [([Outcome(update, None) for update in plan_undo(queue.queue(), selection)], 0)]


def _change(outcome: Outcome) -> Change:
    job, tag = outcome.update.job, outcome.update.tag
    return Change(
        time=time.time(),
        action=Action.UNDO,
        job_id=job.job_id,
        decision_id=tag.decision_id,
        user=job.user,
        tag_before=str(job.tag),
        tag_after=str(tag),
        detail="its memory was set by someone else, and stands" if job.memory_was_changed else "",
    )


def _audit(changes: list[Change], settings: Settings) -> None:
    if not changes:
        return
    try:
        with Store.open(settings.daemon.store, create=False) as store:
            record_changes(store, settings.daemon.cluster, changes)
    except JobfitError as error:
        _warn(f"the jobs are restored, but not in the audit log: {error}")


def _memory_after(outcome: Outcome) -> Memory | None:
    job, tag = outcome.update.job, outcome.update.tag
    return job.memory if job.memory_was_changed or outcome.refusal else tag.held or job.memory


def _clears_time_min(outcome: Outcome) -> bool:
    job = outcome.update.job
    return bool(job.time_min_minutes) and not job.time_min_was_changed and not outcome.refusal


def _restores_disk(outcome: Outcome) -> bool:
    return bool(outcome.update.job.cut_disk_bytes) and not outcome.refusal


def _as_json(outcome: Outcome) -> dict[str, object]:
    job, after = outcome.update.job, _memory_after(outcome)
    return {
        "job_id": job.job_id,
        "user": job.user,
        "tasks": job.tasks,
        "memory_kind": after.kind if after else None,
        "memory_before_bytes": job.memory.unit_bytes if job.memory else None,
        "memory_after_bytes": after.unit_bytes if after else None,
        "time_min_cleared": _clears_time_min(outcome),
        "error": outcome.refusal,
    } | (
        {"schedd": job.partition, "disk_restored": _restores_disk(outcome)}
        if isinstance(job, PoolJob)
        else {}
    )


def _describe(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"NOT restored: {outcome.refusal}"
    job, after = outcome.update.job, _memory_after(outcome)
    parts = ["time_min cleared"] if _clears_time_min(outcome) else []
    parts += ["disk as requested"] if _restores_disk(outcome) else []
    if job.memory_was_changed:
        parts.insert(0, "memory left as someone else set it")
    elif job.memory and after and after != job.memory:
        unit = "CPU" if after.kind is MemoryKind.PER_CPU else "node"
        parts.insert(0, f"{show_bytes(job.memory.unit_bytes)} -> {show_bytes(after.unit_bytes)} per {unit}")
    return ", ".join(parts) or "time_min left as someone else set it"


def _print(outcomes: list[Outcome], dry_run: bool, paused: bool) -> None:
    for outcome in outcomes:
        job = outcome.update.job
        place = f" on {job.partition}" if isinstance(job, PoolJob) else ""
        print(printable(f"{job.job_id + place:<16} {job.user:<12} {_describe(outcome)}"))
    done = sum(outcome.update.job.tasks for outcome in outcomes if not outcome.refusal)
    refused = sum(outcome.update.job.tasks for outcome in outcomes if outcome.refusal)
    refusals = f"; the scheduler refused {refused:,}" if refused else ""
    summary = f"{'Would restore' if dry_run else 'Restored'} {done:,} waiting job{'s' * (done != 1)}"
    print(f"{summary}{refusals}. Running jobs keep their size and their rescue.")
    if paused:
        print("The daemon is paused until `jobfit resume`.")

"""`jobfit status`, `pause` and `resume`."""

import os
import time
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Literal

import typer

from jobfit.errors import JobfitError
from jobfit.options.common import JsonOption, StoreOption
from jobfit.options.daemon import DaemonOptions, wait_while_learning
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, print_lines
from jobfit.render.wording import counted
from jobfit.rpc.client import NoDaemonError, plain
from jobfit.settings import Settings, load_settings
from jobfit.units import printable, show_bytes, show_seconds
from jobfit.v1.admin_pb2 import StatusResponse

app, pause_app, resume_app = CommandApp(), CommandApp(), CommandApp()

_LOCK_WAIT_SECONDS = 5


@app.command()
def status(
    daemon: DaemonOptions,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until the history is learned.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what the daemon knows and does, and why it is not booking where it is not."""
    with daemon.connect() as client:
        if wait:
            wait_while_learning(client)
        _print_status(client.status(), as_json)


@pause_app.command()
def pause(daemon: DaemonOptions, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Stop booking and re-fitting. Jobs already booked stay so; `jobfit undo` restores them.

    Where no daemon answers, the pause is written to the store, and holds when one starts.
    """
    _set_paused(True, daemon, store, as_json)


@resume_app.command()
def resume(daemon: DaemonOptions, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Start booking and re-fitting again. This also clears the stops that the daemon set itself."""
    _set_paused(False, daemon, store, as_json)


def _set_paused(paused: bool, daemon: DaemonOptions, store: str | None, as_json: bool) -> None:
    try:
        with daemon.connect() as client:
            _print_status(client.set_paused(paused), as_json)
    except NoDaemonError as silence:
        settings = load_settings(daemon.config, {"daemon.store": store})
        try:
            store_name = store_pause(paused, settings)
        except JobfitError as error:
            raise JobfitError(f"{str(silence).partition(';')[0]}, and {error}") from None
        if as_json:
            print_json(plain(StatusResponse(paused=paused)))
        else:
            done = "Paused" if paused else "Resumed"
            print(
                printable(
                    f"{done} in the store {store_name}, as no daemon answers. It holds when one starts."
                )
            )


def store_pause(paused: bool, settings: Settings) -> str:
    """Gives the store's name. A daemon that is starting or stuck finds the pause there too."""
    # The store is slow to load, and a pause through the daemon must not wait for that.
    from jobfit.store.choices import PAUSED, set_choices
    from jobfit.store.database import Store, file_of, is_url

    location = settings.daemon.store
    # Before the daemon's first start there is only the store's folder.
    create = paused and (is_url(location) or os.access(file_of(location).parent, os.W_OK))
    with Store.open(location, create=create, lock_wait_seconds=_LOCK_WAIT_SECONDS) as store:
        set_choices(store, settings.daemon.cluster, [(PAUSED, paused)])
    return store.name


def _print_status(status: StatusResponse, as_json: bool) -> None:
    if as_json:
        print_json(plain(status))
    else:
        print_lines(status_lines(status, time.time()))


def status_lines(status: StatusResponse, now: float) -> list[str]:
    def ago(then: float) -> str:
        return f"{show_seconds(max(0, now - then))} ago" if then else "never"

    submissions = f"{status.submissions:,} since the start"
    if status.submissions:
        submissions += f"; last {ago(status.last_submission_time)}"
    rows = [
        ("jobfit", f"{status.version}, {status.mode} mode" + (", paused" if status.paused else "")),
        *_override_rows(status),
        ("cluster", status.cluster or "not read yet"),
        (
            "learned",
            f"{counted(status.runs_learned, 'run')} in {counted(status.families, 'family', 'families')}",
        ),
        ("trained", ago(status.model_trained_time)),
        ("submissions", submissions),
        *_booking_rows(status),
    ]
    rows.extend(("not booking", f"{hold.text} [{hold.rule}]") for hold in status.holds)
    rows.extend(("books little", f"{cause.text} [{cause.rule}]") for cause in status.why_few_bookings)
    rows.extend(("fault", fault.text) for fault in status.faults)
    failing = [task for task in status.tasks if task.error]
    rows.extend(
        ("failing", f"{task.name} (last worked {ago(task.last_success_time)}): {task.error}")
        for task in failing
    )
    if status.tasks and not failing:
        rows.append(("background", "all tasks work"))
    return [f"{label:<12} {printable(text)}" for label, text in rows]


def _override_rows(status: StatusResponse) -> Iterator[tuple[str, str]]:
    for kind, overrides in groupby(status.overrides, lambda override: override.kind):
        yield "override", f"{kind} " + ", ".join(f"{each.name}: {each.mode}" for each in overrides)
    if status.enforce_share < 1:
        yield "override", f"{status.enforce_share:.0%} of jobs under enforce mode may be changed"
    if status.opted_out_users:
        yield "opted out", counted(status.opted_out_users, "user")


def _booking_rows(status: StatusResponse) -> Iterator[tuple[str, str]]:
    if status.booked_runs or status.memory_waits or status.evictions:
        yield (
            "booked",
            f"{counted(status.booked_runs, 'run')} ended since the start; {status.runs_over_booking:,} over "
            f"booking, {status.memory_waits:,} waited for memory, {status.evictions:,} evicted",
        )
    yield "over booking", _against_budget(status.risk_budget, _optional(status, "recent_risk"))
    yield "evicted", _against_budget(status.eviction_budget, _optional(status, "recent_evictions"))
    if not status.HasField("nodes"):
        return
    nodes = status.nodes
    others = {"dead": nodes.dead_agents, "faulty": nodes.faulty_agents, "missing": nodes.without_agent}
    counts = [
        f"{nodes.live_agents:,} live",
        *(f"{count:,} {word}" for word, count in others.items() if count),
    ]
    yield "agents", ", ".join(counts)
    if nodes.live_agents:
        overdraft = (
            f"{show_bytes(nodes.overdraft_bytes)} overdrawn" if nodes.overdraft_bytes else "no overdraft"
        )
        waiting = f"{counted(nodes.jobs_waiting_for_memory, 'job')} waiting for memory"
        yield "nodes", f"{overdraft}, {nodes.closed:,} closed, {waiting}"


def _optional(status: StatusResponse, name: Literal["recent_risk", "recent_evictions"]) -> float | None:
    return float(getattr(status, name)) if status.HasField(name) else None


def _against_budget(budget: float, recent: float | None) -> str:
    return f"budget {budget:.2%}" + ("" if recent is None else f", lately {recent:.2%}")

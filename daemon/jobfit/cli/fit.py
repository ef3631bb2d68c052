"""jobfit fit"""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobfit.options.common import JsonOption
from jobfit.options.daemon import DaemonOptions, own_user_name, wait_while_learning
from jobfit.options.groups import CommandApp
from jobfit.options.terminal import print_json, print_lines
from jobfit.render.wording import show_energy, show_profile
from jobfit.rpc.client import dry_run_object
from jobfit.schedulers.interface import script_request
from jobfit.settings import Settings
from jobfit.units import printable, show_bytes, show_seconds
from jobfit.v1.fit_pb2 import Decision, FitResponse

app = CommandApp()

_MAX_GPUS = 999_999


@app.command()
def fit(
    *,
    script: Annotated[
        Path | None,
        typer.Argument(metavar="SCRIPT", help="The batch script. Flags outrank its #SBATCH lines."),
    ] = None,
    user: Annotated[str | None, typer.Option("-u", "--user", help="Default: you.")] = None,
    name: Annotated[str | None, typer.Option("-J", "--job-name", help="Default: the script's name.")] = None,
    account: Annotated[str | None, typer.Option("-A", "--account")] = None,
    partition: Annotated[str | None, typer.Option("-p", "-r", "--partition")] = None,
    qos: Annotated[str | None, typer.Option("-q", "--qos")] = None,
    comment: Annotated[str | None, typer.Option("--comment")] = None,
    nodes: Annotated[int | None, typer.Option("-N", "--nodes", min=1)] = None,
    tasks: Annotated[int | None, typer.Option("-n", "--ntasks", min=1)] = None,
    cpus: Annotated[int | None, typer.Option("-c", "--cpus-per-task", min=1)] = None,
    gpus: Annotated[int | None, typer.Option("-G", "--gpus", min=1, max=_MAX_GPUS)] = None,
    memory: Annotated[str | None, typer.Option("--mem", metavar="SIZE", help="Per node, such as 8G.")] = None,
    memory_per_cpu: Annotated[str | None, typer.Option("--mem-per-cpu", metavar="SIZE")] = None,
    time: Annotated[str | None, typer.Option("-t", "--time", metavar="TIME", help="Such as 8:00:00.")] = None,
    daemon: DaemonOptions,
    as_json: JsonOption = False,
) -> None:
    """Ask the daemon what it would do with a job. Nothing is submitted or recorded."""
    flags = {
        "job-name": name,
        "account": account,
        "partition": partition,
        "qos": qos,
        "comment": comment,
        "nodes": nodes,
        "ntasks": tasks,
        "cpus-per-task": cpus,
        "gpus": gpus,
        "mem": memory,
        "mem-per-cpu": memory_per_cpu,
        "time": time,
    }
    request = script_request(Settings(), script, os.environb, flags)
    request.user = os.fsencode(user or own_user_name())
    with daemon.connect() as client:
        wait_while_learning(client)
        response = client.fit(request)
    if as_json:
        print_json(dry_run_object(response))
    else:
        print_lines(dry_run_lines(response))


def dry_run_lines(response: FitResponse) -> list[str]:
    decision = response.decision
    memory = "as requested"
    if decision.memory_bytes != decision.requested_memory_bytes:
        memory = (
            f"{show_bytes(decision.memory_bytes)}, of {show_bytes(decision.requested_memory_bytes)} requested"
        )
    rows = [
        ("profile", show_profile(response.profile, decision.profile_confidence)),
        ("memory", memory),
        (
            "runtime",
            f"about {show_seconds(decision.estimate_seconds)}" if decision.estimate_seconds else "unknown",
        ),
        *([("energy", f"about {show_energy(decision.energy_joules)}")] if decision.energy_joules else []),
        ("mode", f"{decision.mode}: {_effect(decision)}"),
        *(("because", f"{reason.text} [{reason.rule}]") for reason in decision.reasons),
    ]
    return [f"{label:<8} {printable(text)}" for label, text in rows]


def _effect(decision: Decision) -> str:
    if not decision.applied:
        return "it would keep its request" + (" for now" if decision.enforceable else ", as it is exempt")
    if decision.memory_bytes > decision.requested_memory_bytes:
        return "its memory would be raised"
    return "that much would be booked, and it could still use all that it asks for"

"""jobfit fit"""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.options.common import JsonOption
from jobfit.cli.options.daemon import DaemonOptions, own_user_name, wait_while_learning
from jobfit.cli.options.groups import CommandApp
from jobfit.cli.terminal import print_json, print_lines
from jobfit.errors import JobfitError
from jobfit.formats.slurm.values import parse_duration_seconds, parse_size_bytes
from jobfit.reports.dry_run import dry_run_lines, dry_run_object
from jobfit.rpc.submission import SCRIPT_LIMIT_BYTES, UNLIMITED_MINUTES
from jobfit.units import MIB, MINUTE
from jobfit.v1.fit_pb2 import FitRequest

app = CommandApp()

_MOST = 2**31  # Slurm's counts have 32 bits, whose highest values mean unset or unlimited.
_MOST_GPUS = 999_999


@app.command()
def fit(
    *,
    script: Annotated[
        Path | None,
        typer.Argument(help="The batch script. Its #SBATCH lines are not read: give them as flags."),
    ] = None,
    user: Annotated[str | None, typer.Option("-u", "--user", help="Default: you.")] = None,
    name: Annotated[str | None, typer.Option("-J", "--job-name", help="Default: the script's name.")] = None,
    account: Annotated[str, typer.Option("-A", "--account")] = "",
    partition: Annotated[str, typer.Option("-p", "-r", "--partition")] = "",
    qos: Annotated[str, typer.Option("-q", "--qos")] = "",
    comment: Annotated[str, typer.Option("--comment")] = "",
    nodes: Annotated[int | None, typer.Option("-N", "--nodes", min=1, max=_MOST)] = None,
    tasks: Annotated[int | None, typer.Option("-n", "--ntasks", min=1, max=_MOST)] = None,
    cpus: Annotated[int | None, typer.Option("-c", "--cpus-per-task", min=1, max=_MOST)] = None,
    gpus: Annotated[int | None, typer.Option("-G", "--gpus", min=1, max=_MOST_GPUS)] = None,
    memory: Annotated[str | None, typer.Option("--mem", metavar="SIZE", help="Per node, such as 8G.")] = None,
    memory_per_cpu: Annotated[str | None, typer.Option("--mem-per-cpu", metavar="SIZE")] = None,
    time: Annotated[str | None, typer.Option("-t", "--time", metavar="TIME", help="Such as 8:00:00.")] = None,
    daemon: DaemonOptions,
    as_json: JsonOption = False,
) -> None:
    """Ask the daemon what it would do with a job. Nothing is submitted or recorded."""
    if memory and memory_per_cpu:
        raise JobfitError("give --mem or --mem-per-cpu, not both")
    text = script.read_bytes() if script else b""
    minutes = _whole_units("--time", time, parse_duration_seconds, MINUTE)
    request = FitRequest(
        dry_run=True,
        user=os.fsencode(user or own_user_name()),
        name=os.fsencode(name or (script.name if script else "")),
        account=os.fsencode(account),
        partition=os.fsencode(partition),
        qos=os.fsencode(qos),
        comment=os.fsencode(comment),
        script=text[:SCRIPT_LIMIT_BYTES],
        script_size_bytes=len(text),
        modules=os.environb.get(b"LOADEDMODULES", b""),
        user_choice=os.environb.get(b"JOBFIT", b""),
        nodes=nodes,
        tasks=tasks,
        cpus_per_task=cpus,
        tres_per_job=b"gres/gpu:%d" % gpus if gpus else b"",
        memory_per_node_mib=_whole_units("--mem", memory, parse_size_bytes, MIB),
        memory_per_cpu_mib=_whole_units("--mem-per-cpu", memory_per_cpu, parse_size_bytes, MIB),
        time_limit_minutes=minutes if minutes != 0 else UNLIMITED_MINUTES,
    )
    with daemon.connect() as client:
        wait_while_learning(client)
        response = client.fit(request)
    if as_json:
        print_json(dry_run_object(response))
    else:
        print_lines(dry_run_lines(response))


def _whole_units(flag: str, text: str | None, parse: Callable[[str], float | None], unit: int) -> int | None:
    if text is None:
        return None
    try:
        count = math.ceil((parse(text) or 0) / unit)
    except ValueError as error:
        raise JobfitError(f"{flag}: {error}") from None
    if count > _MOST:
        raise JobfitError(f"{flag}: {text} is more than Slurm takes")
    return count

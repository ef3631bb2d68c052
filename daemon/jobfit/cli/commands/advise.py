"""`jobfit advise`."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli import history_options as history
from jobfit.cli.common import ConfigOption, JsonOption, SocketOption, StoreOption, command_app, print_json
from jobfit.cli.remote import ServerOption, server_to_ask
from jobfit.cli.sizing_options import RiskBudgetOption, load_some_runs, sizing_settings
from jobfit.errors import JobfitError
from jobfit.replay.advice import Workflow, advise_step, steps_of
from jobfit.replay.learn import learn_history
from jobfit.reports.advice import advice_rows, nextflow_config, snakemake_profile
from jobfit.reports.script_advice import script_advice, script_advice_lines
from jobfit.rpc.batch_script import read_batch_script, script_request
from jobfit.rpc.client import Client
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import Settings
from jobfit.v1.fit_pb2 import FitResponse

app = command_app()

_WRITERS = {Workflow.NEXTFLOW: nextflow_config, Workflow.SNAKEMAKE: snakemake_profile}
_HOW_RECOGNISED = {
    Workflow.NEXTFLOW: "Nextflow's are named nf-PROCESS",
    Workflow.SNAKEMAKE: "Snakemake's have rule_NAME in Comment (see AccountingStoreFlags=job_comment)",
}


@app.command()
def advise(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SCRIPT | FILE...]", help="A batch script, or history files.", show_default=False
        ),
    ] = None,
    workflow: Annotated[
        Workflow | None,
        typer.Option(
            "--format", help="The engine to write for. Default: the one whose jobs the history holds."
        ),
    ] = None,
    as_json: JsonOption = False,
    risk_budget: RiskBudgetOption = None,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    jobs: history.JobOption = None,
    clusters: history.ClusterOption = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    server: ServerOption = None,
    socket: SocketOption = None,
    config: ConfigOption = None,
) -> None:
    """Print the #SBATCH lines that jobfit suggests for a batch script. Nothing is submitted.

    For history files, or else the store, print fitted memory as a Nextflow config or a Snakemake profile.
    """
    settings = sizing_settings(config, store, time_zone, risk_budget)
    if files and len(files) == 1 and (script := read_batch_script(files[0])) is not None:
        others = (workflow, risk_budget, start, end, users, accounts, partitions, jobs, clusters, store)
        if any(option is not None for option in others):
            raise JobfitError(f"{files[0]} is a batch script, which takes no filter, store or format")
        _advise_script(files[0], script, settings, server, socket, as_json)
        return
    if server or socket:
        raise JobfitError("--server and --socket go with one batch script, which starts with #!")
    wanted = history.run_filter(
        settings,
        start=start,
        end=end,
        users=users,
        accounts=accounts,
        partitions=partitions,
        jobs=jobs,
        clusters=clusters,
    )
    runs = load_some_runs(files, settings, wanted, columns, delimiter)[-settings.learning.history_runs :]
    found = steps_of(runs)
    if workflow is None and len(found) > 1:
        raise JobfitError("the history holds both Nextflow's and Snakemake's jobs; choose one with --format")
    chosen = workflow or next(iter(found), None)
    if chosen is None or chosen not in found:
        hints = "; ".join(hint for engine, hint in _HOW_RECOGNISED.items() if workflow in (None, engine))
        raise JobfitError(f"the history holds no finished {workflow or 'workflow'} jobs: {hints}")

    with history.progress_bar("Learning", None):
        engine = learn_history(runs, settings)
    steps = [advise_step(name, own, engine, settings.sizing) for name, own in sorted(found[chosen].items())]
    if as_json:
        print_json({"workflow": chosen.value, "steps": advice_rows(steps)})
    else:
        print(_WRITERS[chosen](steps), end="")
    if not any(step.attempts for step in steps):
        history.tell("nothing could be fitted; the output says why for each step")


def _advise_script(
    path: Path, script: bytes, settings: Settings, server: str | None, socket: Path | None, as_json: bool
) -> None:
    request = script_request(path, script, os.environb)
    if address := server_to_ask(settings, server, socket, settings.daemon.socket):
        response = ask_daemon(settings.modules, address, "Advise", request, FitResponse)
    else:
        request.user = os.fsencode(getpass.getuser())
        with Client(socket or settings.daemon.socket) as client:
            response = client.fit(request)
    if as_json:
        print_json(script_advice(request, response))
    else:
        print("\n".join(script_advice_lines(request, response)))

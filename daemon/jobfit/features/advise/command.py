"""jobfit advise"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from jobfit.core.records.run import Run
from jobfit.errors import JobfitError
from jobfit.features.advise.script_advice import script_advice, script_advice_lines
from jobfit.features.advise.steps import Workflow, advise_steps, steps_of
from jobfit.features.advise.workflow_files import advice_rows, nextflow_config, snakemake_profile
from jobfit.formats.run_frame import runs_in
from jobfit.history.options import History, SizingHistory
from jobfit.history.selection import load_runs
from jobfit.history.viewer import ask_for_jobs
from jobfit.options.common import JsonOption, SocketOption
from jobfit.options.daemon import own_user_name
from jobfit.options.groups import CommandApp
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.terminal import print_json, print_lines, progress_bar, tell
from jobfit.replay.driver import learn_history
from jobfit.rpc.client import Client
from jobfit.rpc.sealed import ask_daemon
from jobfit.schedulers.interface import is_batch_script, script_request
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter
from jobfit.v1.fit_pb2 import FitRequest, FitResponse

app = CommandApp()

_WRITERS = {Workflow.NEXTFLOW: nextflow_config, Workflow.SNAKEMAKE: snakemake_profile}
_HOW_RECOGNISED = {
    Workflow.NEXTFLOW: "Nextflow's are named nf-PROCESS",
    Workflow.SNAKEMAKE: "Snakemake's are named smk-RULE-... or snakejob.RULE..., or have rule_RULE in "
    "Comment (see AccountingStoreFlags=job_comment)",
}


@dataclass(frozen=True, kw_only=True)
class _ScriptOrHistory(SizingHistory):
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="SCRIPT | FILE", help="A batch script, or history files.", show_default=False),
    ] = None


@app.command()
def advise(
    *,
    workflow: Annotated[
        Workflow | None,
        typer.Option(
            "--format", help="The engine to write for. Default: the one whose jobs the history holds."
        ),
    ] = None,
    as_json: JsonOption = False,
    history: _ScriptOrHistory,
    server: ServerOption = None,
    socket: SocketOption = None,
) -> None:
    """Print the #SBATCH lines that jobfit suggests for a batch script. Nothing is submitted.

    For history files, or else the store, print fitted memory as a Nextflow config or a Snakemake profile.
    """
    files, settings = history.files or [], history.settings
    if len(files) == 1 and is_batch_script(settings, files[0]):
        if workflow or history.risk_budget or history.store or history.wanted != RunFilter():
            raise JobfitError(f"{files[0]} is a batch script, which takes no filter, store or format")
        _advise_script(script_request(settings, files[0], os.environb, {}), settings, server, socket, as_json)
    elif socket:
        raise JobfitError("--socket goes with one batch script, which starts with #!")
    else:
        _advise_workflow(_read_runs(history, server), settings, workflow, as_json)


def _advise_script(
    request: FitRequest, settings: Settings, server: str | None, socket: Path | None, as_json: bool
) -> None:
    if address := server_to_ask(settings, server, settings.daemon.socket, has_source=bool(socket)):
        response = ask_daemon(settings, address, "Advise", request, FitResponse)
    else:
        request.user = os.fsencode(own_user_name())
        with Client(socket or settings.daemon.socket) as client:
            response = client.fit(request)
    if as_json:
        print_json(script_advice(request, response))
    else:
        print_lines(script_advice_lines(request, response))


def _read_runs(history: History, server: str | None) -> list[Run]:
    settings, wanted, has_source = history.settings, history.wanted, bool(history.files or history.store)
    if not (address := server_to_ask(settings, server, settings.daemon.store, has_source=has_source)):
        return load_runs(history)
    if not (wanted.users or wanted.accounts):  # A coordinator sees others' jobs too.
        wanted = replace(wanted, users=(own_user_name(),))
    return list(runs_in(ask_for_jobs(settings, address, wanted)))


def _advise_workflow(runs: list[Run], settings: Settings, asked: Workflow | None, as_json: bool) -> None:
    runs = runs[-settings.learning.history_runs :]
    found = steps_of(runs)
    workflow = _choose_workflow(asked, list(found))
    with progress_bar("Learning", None):
        engine = learn_history(runs, settings)
    steps = advise_steps(workflow, found[workflow], engine, settings.sizing)
    if as_json:
        print_json({"workflow": workflow.value, "steps": advice_rows(steps)})
    else:
        print(_WRITERS[workflow](steps), end="")
    if not any(step.attempts_bytes for step in steps):
        tell("nothing could be fitted; the output says why for each step")


def _choose_workflow(asked: Workflow | None, found: list[Workflow]) -> Workflow:
    candidates = [workflow for workflow in found if asked in (None, workflow)]
    if len(candidates) > 1:
        raise JobfitError("the history holds both Nextflow's and Snakemake's jobs; choose one with --format")
    if not candidates:
        hints = "; ".join(hint for workflow, hint in _HOW_RECOGNISED.items() if asked in (None, workflow))
        raise JobfitError(f"the history holds no finished {asked or 'workflow'} jobs: {hints}")
    return candidates[0]

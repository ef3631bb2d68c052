"""jobfit explain"""

import json
from typing import Annotated

import typer

from jobfit.history.filters import ClusterOption
from jobfit.history.job_story import find_story, whole_job_id
from jobfit.options.common import JsonOption, split_list
from jobfit.options.groups import CommandApp
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines
from jobfit.rpc.sealed import ask_daemon
from jobfit.schedulers.interface import scheduler_of
from jobfit.settings import Settings
from jobfit.units import printable
from jobfit.v1.user_pb2 import ExplainRequest, ExplainResponse

app = CommandApp()


@app.command()
def explain(
    job_id: Annotated[str, typer.Argument(metavar="JOBID", help="A job, an array or a task such as 60_1.")],
    *,
    clusters: ClusterOption = None,
    partition: Annotated[
        str | None, typer.Option("-r", "--partition", help="On HTCondor: the job's schedd.")
    ] = None,
    storage: StoreOptions,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what was decided for a job and why, with the earlier jobs that this rests on."""
    whole_job_id(job_id)  # A bad id is refused before anything is asked.
    settings = storage.settings
    address = server_to_ask(settings, server, settings.daemon.store, has_source=bool(storage.store))
    # The queue knows a job before the store does, and knows which job has a reused id now.
    decision_id = None if clusters else _decision_id_in_queue(job_id, partition, settings)
    if address:
        request = ExplainRequest(job_id=job_id, clusters=split_list(clusters), decision_id=decision_id or "")
        response = ask_daemon(settings, address, "Explain", request, ExplainResponse)
        lines, result = list(map(printable, response.lines)), json.loads(response.json)
    else:
        with storage.open_store() as store:
            story = find_story(store, job_id, storage.clusters_or_own(clusters), decision_id)
        lines, result = story.lines(), story.as_object()
    if as_json:
        print_json(result)
    else:
        print_lines(lines)


def _decision_id_in_queue(job_id: str, partition: str | None, settings: Settings) -> str | None:
    if settings.daemon.scheduler == "none":
        return None
    return scheduler_of(settings).find_decision_id(job_id, partition)

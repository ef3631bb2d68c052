"""jobfit explain"""

import contextlib
import re
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import ClusterOption, history_settings, run_filter
from jobfit.errors import JobfitError
from jobfit.reports.explanation import explanation_lines
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings import Settings
from jobfit.store.audit import changes_of
from jobfit.store.database import Store
from jobfit.store.decisions import claimed_by, decisions_of
from jobfit.store.runs import find_runs

app = command_app()


@app.command()
def explain(
    job_id: Annotated[str, typer.Argument(metavar="JOBID", help="A job, an array or a task such as 60_1.")],
    clusters: ClusterOption = None,
    config: ConfigOption = None,
    store_location: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what was decided for a job and why, with the earlier jobs that this rests on."""
    if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", job_id):
        raise JobfitError(f"{job_id!r} is not a job id, such as 1234 or 1234_7")
    settings = history_settings(config, store_location)
    wanted = run_filter(settings, jobs=job_id, clusters=clusters or settings.daemon.cluster)
    whole_id = job_id.partition("_")[0]
    with Store.open(settings.daemon.store, create=False) as store:
        # The queue knows a job before the store does, and knows which job has a reused id now.
        decision_id = None if clusters else _decision_id_in_queue(whole_id, settings)
        if decision_id is None and (claimed := claimed_by(store, [whole_id], wanted.clusters)):
            decision_id = claimed[-1][1].decision_id
        decisions = decisions_of(store, decision_id) if decision_id else []
        if not decisions:
            raise JobfitError(
                f"no decision is stored for job {job_id}: it was submitted while the plugin or the daemon "
                "was not answering, or there is no such job"
            )
        changes = changes_of(store, decisions[0].decision_id)
        runs = [run for run in find_runs(store, wanted) if (run.end_time or 0) >= int(decisions[0].time)]
    if job_id != whole_id:
        changes = [
            change for change in changes if change.job_id in (job_id, whole_id) or "[" in change.job_id
        ]
    if as_json:
        print_json(to_jsonable_python({"job_id": job_id, "decisions": decisions, "changes": changes}))
    else:
        print("\n".join(explanation_lines(job_id, decisions, changes, runs)))


def _decision_id_in_queue(job_id: str, settings: Settings) -> str | None:
    if settings.daemon.scheduler == "slurm":
        with contextlib.suppress(SchedulerError):
            for job in Slurm(settings.slurm).queue():
                if job.tag and job_id in (job.job_id, job.array_job_id):
                    return job.tag.decision_id
    return None

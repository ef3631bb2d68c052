"""jobfit report"""

from collections import defaultdict

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import (
    AccountOption,
    ClusterOption,
    EndOption,
    JobOption,
    PartitionOption,
    StartOption,
    UserOption,
    history_settings,
    run_filter,
    tell,
)
from jobfit.control.outcomes import Job, Tally, finished_jobs, tally
from jobfit.control.usage import usage_by, usage_of
from jobfit.records.run import Run
from jobfit.records.site import Site
from jobfit.reports.enforcement import print_report, tally_object
from jobfit.reports.usage import print_usage, usage_object
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.decisions import arms_of, claimed_by, recover_tags
from jobfit.store.runs import find_runs
from jobfit.tag import REHEARSAL_ID, find_tag

app = command_app()


@app.command()
def report(
    start: StartOption = "now-30days",
    end: EndOption = None,
    users: UserOption = None,
    accounts: AccountOption = None,
    partitions: PartitionOption = None,
    job_ids: JobOption = None,
    clusters: ClusterOption = None,
    config: ConfigOption = None,
    store_location: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what enforcing won back and cost, energy, and idle CPUs and GPUs. Default: the last 30 days."""
    settings = history_settings(config, store_location)
    wanted = run_filter(
        settings,
        start=start,
        end=end,
        users=users,
        accounts=accounts,
        partitions=partitions,
        jobs=job_ids,
        clusters=clusters or settings.daemon.cluster,
    )
    with Store.open(settings.daemon.store, create=False) as store:
        runs = [run for run in find_runs(store, wanted) if not _is_rehearsal(run)]
        recover_tags(store, wanted.clusters, runs)
        jobs = finished_jobs(runs)
        arms = arms_of(store, {job.tag.decision_id for job in jobs})
        metered = {run.array_job_id or run.job_id for run in runs if run.tag and run.energy_joules}
        decisions = [decision for _, decision in claimed_by(store, metered, wanted.clusters)]
    predicted = {each.decision_id: each.energy_joules for each in decisions if each.energy_joules}
    site = _site(settings) if jobs else Site()

    def by(field: str) -> dict[str, Tally]:
        groups: defaultdict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            groups[getattr(job.attempts[0], field) or ""].append(job)
        return {name: tally(members, arms, site) for name, members in sorted(groups.items())}

    total = tally(jobs, arms, site)
    groups = {field: by(field) for field in ("user", "account", "partition")}
    usage = usage_of(runs, predicted)
    usages = {field: usage_by(field, runs, predicted) for field in groups}
    if as_json:
        tables = {
            f"by_{field}": [{field: name, **tally_object(each)} for name, each in tallies.items()]
            for field, tallies in groups.items()
        }
        print_json({"total": tally_object(total), **tables, "usage": usage_object(usage, usages)})
    else:
        print_report(total, groups)
        print_usage(usage, usages)


def _is_rehearsal(run: Run) -> bool:
    tag = find_tag(run.tag)
    return tag is not None and tag.decision_id == REHEARSAL_ID


def _site(settings: Settings) -> Site:
    if settings.daemon.scheduler == "htcondor":
        return Site()  # A pool has no billing weights.
    try:
        return Slurm(settings.slurm).site()
    except SchedulerError as error:
        tell(f"node-hours and billing are unknown, as they need the cluster's configuration: {error}")
        return Site()

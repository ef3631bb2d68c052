"""The figures of `jobfit report`, from the store: in all, and by user, account and partition."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from jobfit.core.records.change import Action
from jobfit.core.records.run import Run
from jobfit.core.records.site import Site
from jobfit.core.tag import REHEARSAL_ID, find_tag
from jobfit.features.report.outcomes import Job, Tally, finished_jobs, tally
from jobfit.features.report.usage import Usage, usage_by, usage_of
from jobfit.store.audit import actions_by_job
from jobfit.store.database import Store
from jobfit.store.decisions import arms_of, claimed_by, recover_tags
from jobfit.store.runs import RunFilter, find_runs

_GROUPED_BY = ("user", "account", "partition")


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """The groups are by field, and then by the field's value."""

    site: Site
    total: Tally
    tallies: dict[str, dict[str, Tally]]
    usage: Usage
    usages: dict[str, dict[str, Usage]]


def review(store: Store, wanted: RunFilter, read_site: Callable[[], Site]) -> Review:
    """The cluster is asked for its configuration only if there is a job to price."""
    runs = [run for run in find_runs(store, wanted) if not _is_rehearsal(run)]
    recover_tags(store, wanted.clusters, runs)
    jobs = finished_jobs(runs)
    arms = arms_of(store, {job.tag.decision_id for job in jobs})
    audited = actions_by_job(store, (Action.EVICT, Action.MEMORY_WAIT, Action.RESCUE_MISSED))
    predicted_joules = _predicted_joules(store, wanted.clusters, runs)
    site = read_site() if jobs else Site()

    def tallies_by(field: str) -> dict[str, Tally]:
        groups: defaultdict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            groups[getattr(job.attempts[0], field) or ""].append(job)
        return {name: tally(members, arms, audited, site) for name, members in sorted(groups.items())}

    return Review(
        site=site,
        total=tally(jobs, arms, audited, site),
        tallies={field: tallies_by(field) for field in _GROUPED_BY},
        usage=usage_of(runs, predicted_joules),
        usages={field: usage_by(field, runs, predicted_joules) for field in _GROUPED_BY},
    )


def _predicted_joules(store: Store, clusters: tuple[str, ...], runs: list[Run]) -> dict[str, float]:
    """By decision, for the runs whose energy was measured."""
    metered = {run.array_job_id or run.job_id for run in runs if run.tag and run.energy_joules}
    return {
        decision.decision_id: decision.energy_joules
        for _, decision in claimed_by(store, metered, clusters)
        if decision.energy_joules
    }


def _is_rehearsal(run: Run) -> bool:
    tag = find_tag(run.tag)
    return tag is not None and tag.decision_id == REHEARSAL_ID

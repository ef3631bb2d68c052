"""All that the store holds of one job's decisions, for `jobfit explain`."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic_core import to_jsonable_python

from jobfit.core.records.booking import booking_of
from jobfit.core.records.change import Change
from jobfit.core.records.decision import Decision
from jobfit.core.records.run import Run
from jobfit.errors import JobfitError
from jobfit.render.explanation import explanation_lines
from jobfit.store.audit import changes_of
from jobfit.store.database import Store
from jobfit.store.decisions import claimed_by, decisions_of, recover_tags
from jobfit.store.runs import RunFilter, Scope, find_runs

_CLOCK_SLACK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Story:
    job_id: str
    decisions: list[Decision]
    changes: list[Change]
    runs: list[Run]

    def lines(self) -> list[str]:
        return explanation_lines(self.job_id, self.decisions, self.changes, self.runs)

    def as_object(self) -> Any:
        bookings = [
            {"job_id": run.job_id, "state": run.state, **asdict(booking)}
            for run in self.runs
            if run.has_ended and (booking := booking_of(run))
        ]
        return to_jsonable_python(
            {
                "job_id": self.job_id,
                "decisions": self.decisions,
                "changes": self.changes,
                "bookings": bookings,
            }
        )


def whole_job_id(job_id: str) -> str:
    if not re.fullmatch(r"[0-9]{1,20}([_+.][0-9]{1,20})?", job_id):
        raise JobfitError(f"{job_id[:50]!r} is not a job id, such as 1234 or 1234_7")
    return re.split("[_.]", job_id)[0]


def find_story(
    store: Store, job_id: str, clusters: tuple[str, ...], decision_id: str | None, scope: Scope | None = None
) -> Story:
    """A job outside the `scope` is the same as none."""
    whole_id = whole_job_id(job_id)
    runs = find_runs(store, RunFilter(job_ids=(job_id,), clusters=clusters, scope=scope))

    def is_seen(decision: Decision) -> bool:
        user = decision.request.user
        if scope is None or user == scope.user:
            return True
        # A decision has no account where the job took its user's default one.
        if any(run.user == user and _is_decided_by(run, decision) for run in runs):
            return True
        return decision.request.account in scope.accounts

    if not decision_id:
        claimed = (decision for _, decision in claimed_by(store, [whole_id], clusters)[::-1])
        decision_id = next((each.decision_id for each in claimed if is_seen(each)), None)
    decisions = decisions_of(store, decision_id) if decision_id else []
    if not decisions or not is_seen(decisions[0]):
        raise JobfitError(
            f"no decision is stored for job {job_id}: it was submitted while the plugin or the daemon "
            f"was not answering, or {'you have' if scope else 'there is'} no such job"
        )
    if scope and decisions[0].request.user != scope.user:  # Its user's earlier jobs may be of other accounts.
        decisions = [replace(each, precedents=()) for each in decisions]
    changes = changes_of(store, decisions[0].decision_id)
    if job_id != whole_id:
        changes = [each for each in changes if each.job_id in (job_id, whole_id) or "[" in each.job_id]
    runs = [run for run in runs if (run.end_time or 0) >= int(decisions[0].time)]
    # A pool's schedds share job ids.
    runs = [run for run in runs if not run.is_from_pool or run.partition == decisions[0].request.partition]
    recover_tags(store, clusters, runs)
    return Story(job_id, decisions, changes, runs)


def _is_decided_by(run: Run, decision: Decision) -> bool:
    if run.tag:
        return decision.decision_id in run.tag
    return abs((run.submit_time or 0) - decision.time) < _CLOCK_SLACK_SECONDS

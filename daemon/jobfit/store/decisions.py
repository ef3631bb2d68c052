"""Decisions with their reasons, and the jobs that claimed them."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, bindparam, column, delete, insert, select, table, update

from jobfit.core.records.change import Action, Change
from jobfit.core.records.decision import Decision, Mode, tag_for
from jobfit.core.records.request import Memory
from jobfit.core.records.run import Run, State
from jobfit.core.tag import Tag, TagState, find_tag
from jobfit.store.audit import add_fits, was_evicted, was_rescued
from jobfit.store.database import Store, is_one_of

DECISIONS = table(
    "decisions", *map(column, ("id", "cluster", "decision_id", "time", "user", "job_id", "arm", "body"))
)
ENFORCED, CONTROL = "enforced", "control"
_BODY = TypeAdapter(Decision)
# The controller stamps a job's submit time after the hook has returned, and in whole seconds.
_CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Claim:
    decision_id: str
    job_id: str  # The array's, for a task.
    user: str
    tag: Tag | None = None  # As the job bears it.


def add_decisions(store: Store, cluster: str, decisions: list[Decision]) -> None:
    rows = [
        {
            "cluster": cluster,
            "decision_id": decision.decision_id,
            "time": decision.time,
            "user": decision.request.user,
            "arm": _arm(decision),
            "body": _BODY.dump_json(decision).decode(),
        }
        for decision in decisions
    ]
    with store.engine.begin() as connection:
        connection.execute(insert(DECISIONS), rows)


def claim_decisions(store: Store, cluster: str, claims: list[Claim]) -> list[Change]:
    """Only a claim shows that a decision reached its job, so this is when a change at submit is logged."""
    claim_of = {claim.decision_id: claim for claim in claims}
    query = select(DECISIONS).where(is_one_of(store, DECISIONS.c.decision_id, list(claim_of)))
    changes, claimed = [], []
    with store.engine.begin() as connection:
        first_rows = {
            row.decision_id: row for row in connection.execute(query.order_by(DECISIONS.c.id.desc()))
        }
        for decision_id, row in first_rows.items():
            claim = claim_of[decision_id]
            if row.job_id is not None or claim.user not in ("", row.user):
                continue
            claimed.append({"row_id": row.id, "claimer": claim.job_id})
            if row.arm == ENFORCED and (change := _change_at_submit(_BODY.validate_json(row.body), claim)):
                changes.append(change)
        if claimed:
            connection.execute(
                update(DECISIONS).filter_by(id=bindparam("row_id")).values(job_id=bindparam("claimer")),
                claimed,
            )
        # A daemon that was killed may have booked a job and not yet stored the decision.
        for claim in claim_of.values():
            if claim.tag and claim.tag.bears_a_change and claim.decision_id not in first_rows:
                changes.append(_change_in_tag(claim.tag, claim))
        return add_fits(store, connection, cluster, changes)


def expire_unclaimed(store: Store, cluster: str, before_time: float) -> None:
    """Such as those of `sbatch --test-only`, and of jobs that Slurm went on to refuse."""
    claimed = DECISIONS.alias("claimed")
    has_claim = select(claimed).where(
        claimed.c.decision_id == DECISIONS.c.decision_id, claimed.c.job_id.is_not(None)
    )
    is_old = DECISIONS.c.job_id.is_(None) & (DECISIONS.c.time < before_time)
    with store.engine.begin() as connection:
        connection.execute(delete(DECISIONS).filter_by(cluster=cluster).where(is_old, ~has_claim.exists()))


def decisions_of(store: Store, decision_id: str) -> list[Decision]:
    """The one at submit, then each re-fit."""
    return [decision for _, decision in _decisions(store, DECISIONS.c.decision_id == decision_id)]


def claimed_by(
    store: Store, job_ids: Collection[str], clusters: Collection[str]
) -> list[tuple[str, Decision]]:
    """Decisions at submit with their jobs' ids, oldest first. No clusters means any."""
    conditions = [is_one_of(store, DECISIONS.c.job_id, list(job_ids))]
    if clusters:
        conditions.append(DECISIONS.c.cluster.in_(["", *clusters]))
    return _decisions(store, *conditions)


def recover_tags(store: Store, clusters: Collection[str], runs: list[Run]) -> None:
    """Give back the tags that accounting lost, as it does when Jobstats overwrites their field."""
    # A pool loses none, and its queues use the same ids.
    untagged = [run for run in runs if run.tag is None and run.submit_time and not run.is_from_pool]
    decision_of = dict(claimed_by(store, {run.array_job_id or run.job_id for run in untagged}, clusters))
    for run in untagged:
        decision = decision_of.get(run.array_job_id or run.job_id)
        if decision is None or decision.request.user != run.user:
            continue
        if decision.time > (run.submit_time or 0) + _CLOCK_SLACK_SECONDS:
            continue  # An earlier job with the same id.
        asked, held = decision.request.memory, None
        if asked and run.requested_memory_bytes:
            units = Memory(asked.kind, 1).job_bytes(run.nodes or 1, run.cpus or 1)
            held = Memory(asked.kind, run.requested_memory_bytes // units)
        tag = tag_for(replace(decision, resize=held))
        if not tag.is_cut and was_rescued(store, tag.decision_id, run.job_id):
            tag = tag.restored(TagState.RESCUED)
        elif (
            tag.is_cut
            and run.state is not State.COMPLETED
            and was_evicted(store, tag.decision_id, run.job_id)
        ):
            tag = replace(tag, state=TagState.EVICTED)
        run.tag = str(tag)


def corrected_action(store: Store, change: Change) -> Change:
    """A job that release 0.1.0 cut and reran bears the same tag as one that was evicted and requeued."""
    tag = find_tag(change.tag_after)
    if change.action is Action.EVICT and tag and tag.state is TagState.RESCUED:
        decisions = decisions_of(store, change.decision_id)
        if decisions and not decisions[-1].is_booking:
            return replace(change, action=Action.RESCUE)
    return change


def _decisions(store: Store, *conditions: ColumnElement[bool]) -> list[tuple[str, Decision]]:
    query = select(DECISIONS.c.job_id, DECISIONS.c.body).where(*conditions).order_by(DECISIONS.c.id)
    with store.engine.connect() as connection:
        return [(job_id, _BODY.validate_json(body)) for job_id, body in connection.execute(query)]


def _arm(decision: Decision) -> str:
    if decision.mode is not Mode.ENFORCE:
        return decision.mode.value
    return CONTROL if decision.control_group else ENFORCED


def _change_at_submit(decision: Decision, claim: Claim) -> Change | None:
    tag = tag_for(decision)
    untouched = tag.restored(TagState.KEPT)
    if tag == untouched and decision.placement is None:
        return None
    return Change(
        time=decision.time,
        action=Action.FIT,
        job_id=claim.job_id,
        decision_id=decision.decision_id,
        user=decision.request.user,
        tag_before=str(untouched),
        tag_after=str(tag),
        detail=f"steered to {decision.placement}" if decision.placement else "",
    )


def _change_in_tag(tag: Tag, claim: Claim) -> Change:
    return Change(
        time=time.time(),
        action=Action.FIT,
        job_id=claim.job_id,
        decision_id=claim.decision_id,
        user=claim.user,
        tag_before=str(tag.restored(TagState.KEPT)),
        tag_after=str(tag),
        detail="read from its tag, as its decision is not stored",
    )

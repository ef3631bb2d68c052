"""The replay for programs: a JSON summary, and a CSV row for each job. Every name here is a promise."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import IO

import polars as pl

from jobfit.render.export import write_csv
from jobfit.replay.capacity import Capacity
from jobfit.replay.driver import ReplayedJob
from jobfit.replay.report.answer import recommendation
from jobfit.replay.report.findings import Findings
from jobfit.replay.report.gains import Gains, Waits, totals
from jobfit.replay.report.memory import Gain, MemoryFindings
from jobfit.replay.score import MemoryScore

_PER_JOB_SCHEMA = pl.Schema(
    {
        "job_id": str,
        "memory_bytes": int,
        "enforceable": bool,
        "estimate_seconds": int,
        "user": str,
        "name": str,
        "submit_time": int,
        "requested_memory_bytes": int,
        "peak_memory_bytes": int,
        "cut_too_far": bool,
        "risk": float,
        "exemptions": str,
        "profile": str,
        "elapsed_seconds": int,
        "time_limit_seconds": int,
        "over_booking": bool,
        "overdraft_bytes": int,
    }
)
_ROWS_AT_ONCE = 50_000


def write_per_job(jobs: Sequence[ReplayedJob], file: IO[bytes]) -> None:
    parts = (jobs[first : first + _ROWS_AT_ONCE] for first in range(0, len(jobs), _ROWS_AT_ONCE))
    write_csv((pl.DataFrame(list(map(_row, part)), _PER_JOB_SCHEMA, orient="row") for part in parts), file)


def _row(job: ReplayedJob) -> tuple[object, ...]:
    run = job.run
    is_over_booking = None if job.need_bytes is None else job.is_over_booking
    return (
        run.job_id,
        job.memory_bytes,
        job.enforceable,
        job.estimate_seconds,
        run.user,
        run.name,
        run.submit_time,
        job.request.memory_bytes,
        run.peak_memory_bytes,
        is_over_booking,
        None if job.risk is None else round(job.risk, 6),
        " ".join(reason.rule for reason in job.exemptions) or None,
        job.profile,
        run.elapsed_seconds,
        run.time_limit_seconds,
        is_over_booking,
        None if job.peak_bytes is None else max(0, job.peak_bytes - (job.memory_bytes or 0)),
    )


def summary(findings: Findings) -> dict[str, object]:
    first_time, last_time = findings.submit_span or (None, None)
    options = findings.options
    runtime = {
        "processors": options.processors,
        "backfill_order": options.order.value,
        "estimators": {name: asdict(estimator) for name, estimator in findings.estimators.items()},
    }
    return {
        "jobs": len(findings.jobs),
        "users": findings.users,
        "first_submit_time": first_time,
        "last_submit_time": last_time,
        "risk_budget": findings.risk_budget,
        "memory": findings.memory and _memory(findings.memory),
        "budgets": [{"risk_budget": budget, **_gain(gain)} for budget, gain in findings.budgets.items()],
        "runtime": runtime if findings.estimators else None,
        "capacity": findings.capacity and _capacity(findings.capacity),
        "gains": findings.gains and _gains(findings.gains),
        "recommendation": recommendation(findings),
        "notes": findings.gaps,
        "assumptions": findings.assumptions,
    }


def _score(score: MemoryScore) -> dict[str, object]:
    return {
        "jobs": score.jobs,
        "wasted_gib_hours": score.wasted_gib_hours,
        "won_back_gib_hours": score.won_gib_hours,
        "won_back_share": score.won_back_share,
        "cut_jobs": score.cut_jobs,
        "cut_too_far_jobs": score.over_booking_jobs,
        "cut_too_far_share": score.over_booking_share,
        "over_booking_share": score.over_booking_share,
        "overdraft_gib_hours": score.overdraft_gib_hours,
        "overdraft_share": score.overdraft_share,
    }


def _gain(gain: Gain) -> dict[str, object]:
    return {
        **_score(gain.fitted),
        "enforced_gib_hours": gain.enforced_gib_hours,
        "enforced_cut_jobs": gain.enforced.cut_jobs,
        "enforced_cut_too_far_jobs": gain.enforced.over_booking_jobs,
        "enforced_won_back_share": gain.enforced.won_back_share,
        "enforced_over_booking_share": gain.enforced.over_booking_share,
        "enforced_overdraft_share": gain.enforced.overdraft_share,
        "needless_rerun_gib_hours": 0.0,  # A job that fails is not rerun.
        "advised_gib_hours": gain.advised_gib_hours,
    }


def _memory(memory: MemoryFindings) -> dict[str, object]:
    score = memory.gain.fitted
    return {
        "requested_gib_hours": score.requested_gib_hours,
        "used_gib_hours": score.used_gib_hours,
        "booked_gib_hours": score.booked_gib_hours,
        "held_gib_hours": score.held_gib_hours,
        **_gain(memory.gain),
        "cut_too_far_share_of_cuts": score.over_booking_share_of_cuts,
        "cut_too_far_share_of_run_hours": score.over_booking_share_of_run_hours,
        "worst_user": score.worst_user,
        "worst_user_cut_too_far_share": score.worst_user_share,
        "peers": [{"rule": name, **_score(peer)} for name, peer in memory.peers.items()],
        "exemptions": [{"rule": entry.rule, **_score(entry.score)} for entry in memory.exempt],
        "users": [{"user": user or None, **_gain(gain)} for user, gain in memory.users.items()],
        "periods": [
            {
                "start_time": period.start_time,
                "end_time": period.end_time,
                "expected_cut_too_far_share": period.expected_over_booking_share,
                **_score(period.score),
            }
            for period in memory.periods
        ],
    }


def _capacity(capacity: Capacity) -> dict[str, object]:
    return {
        "nodes": [group._asdict() for group in capacity.cluster],
        "jobs": capacity.jobs,
        "memory_is_bottleneck": capacity.memory_lengthens_waits,
        "recorded_mean_wait_seconds": capacity.recorded_mean_wait_seconds,
        "scenarios": {scenario.value: asdict(outcome) for scenario, outcome in capacity.outcomes.items()},
    }


def _gains(gains: Gains) -> dict[str, object]:
    freed_node_hours, money = totals(gains.partitions)
    return {
        "freed_node_hours": freed_node_hours,
        "money": money,
        "currency": gains.currency,
        "partitions": [
            {
                "partition": each.name or None,
                "nodes": [group._asdict() for group in each.nodes],
                "nodes_source": each.source.value,
                "jobs": each.jobs,
                "node_hours": each.node_hours,
                "freed_node_hours": each.freed_node_hours,
                "money": each.money,
                "bottleneck": each.bottleneck.value,
                "recommended_mode": each.mode.value,
                "reason": each.why.value,
                **_waits(each.waits),
            }
            for each in gains.partitions
        ],
        "users": [
            {"user": user or None, "loses": waits.loses, **_waits(waits)}
            for user, waits in (gains.losers | gains.users).items()
        ],
    }


def _waits(waits: Waits) -> dict[str, object]:
    return {
        "simulated_jobs": waits.jobs,
        "requested_mean_wait_seconds": waits.mean(waits.requested_seconds),
        "enforced_mean_wait_seconds": waits.mean(waits.enforced_seconds),
        "memory_waits": waits.memory_waits,
        "evicted_runs": waits.evicted_runs,
        "lost_hours": waits.lost_hours,
    }

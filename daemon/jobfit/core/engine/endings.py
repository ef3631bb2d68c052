"""What the end of a run teaches, about similar jobs and about our own bookings."""

from dataclasses import dataclass, replace

from jobfit.core.family import group_keys, limit_bytes, need_bytes
from jobfit.core.growth import MeasuredRun
from jobfit.core.policy.admission import PolicyState
from jobfit.core.policy.pipeline import OpenDecision
from jobfit.core.prediction import Job, Predictor
from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import Run, State
from jobfit.core.scripts import text_traits
from jobfit.core.tag import Tag, TagState, without_tag
from jobfit.settings import Settings
from jobfit.settings.policy import PatternSettings

# The job runs again, or on, under the same id.
INTERRUPTED_STATES = frozenset({State.REQUEUED, State.RESIZING})
# After these too it may be requeued, with its booking. If it is not, a Released event closes its decision.
REQUEUEABLE_STATES = INTERRUPTED_STATES | {State.PREEMPTED, State.NODE_FAIL}
# A run that was stopped at its limit needed more than that.
_OVER_LIMIT = 1.05


@dataclass(slots=True)
class Ending:
    run: Run
    end_time: int
    tag: Tag | None
    opened: OpenDecision | None
    job: Job
    limit_bytes: int | None  # This and the next two are counted as `family.limit_bytes` counts.
    held_bytes: int | None
    need_bytes: int | None
    was_booked: bool
    is_evicted: bool


def request_of(run: Run, tag: Tag | None, patterns: PatternSettings | None = None) -> Request:
    """The tag outranks accounting, which knows only the booking. Traits need `patterns`."""
    nodes, cpus = run.nodes or 1, run.cpus or 1
    memory = tag.original if tag else None
    if memory is None and run.requested_memory_bytes and "requested_memory_bytes" not in run.doubted:
        kind = run.memory_kind or MemoryKind.PER_NODE
        units = cpus if kind is MemoryKind.PER_CPU else nodes
        memory = Memory(kind, -(-run.requested_memory_bytes // units))  # Rounded up.
    name = run.name or ""
    comment = run.comment and without_tag(run.comment)
    traits = text_traits(name, comment, None, patterns) if patterns else frozenset()
    return Request(
        user=run.user or "",
        account=run.account,
        partition=run.partition,
        qos=run.qos,
        name=name,
        comment=comment,
        nodes=nodes,
        cpus=cpus,
        tasks=run.tasks or 1,
        gpus=run.gpus or 0,
        memory=memory,
        disk_bytes=run.requested_disk_bytes,
        time_limit_seconds=run.time_limit_seconds or None,
        traits=traits,
    )


def read_ending(run: Run, tag: Tag | None, opened: OpenDecision | None, time: float, now: float) -> Ending:
    if opened:
        job = opened.job
    else:
        request = request_of(run, tag)
        job = Job(request, group_keys(request))
    request, asked = job.request, job.request.memory
    limit = held = limit_bytes(asked, request.cpus) if asked and asked.unit_bytes > 0 else None
    if tag and asked and limit:
        if tag.state is TagState.RESCUED and run.requested_memory_bytes and run.state is not State.COMPLETED:
            # A requeue rewrites the tag of both attempts. Only its allocation shows the booking of the first.
            whole_bytes = asked.job_bytes(run.nodes or request.nodes, run.cpus or request.cpus)
            held = min(limit, limit * run.requested_memory_bytes // whole_bytes)
        elif tag.held_unit_bytes:
            held = limit * tag.held_unit_bytes // asked.unit_bytes
    need = need_bytes(run, asked.kind if asked else None)
    is_evicted = bool(tag and _is_evicted(run, tag, held != limit))
    # What stopped it, if anything did. A booking stops only a job that is evicted.
    stopped_at = held if is_evicted else limit
    if stopped_at and (is_evicted or run.hit_memory_limit):
        need = max(need or 0, round(stopped_at * _OVER_LIMIT))
    was_booked = bool(
        tag and held and limit and held < limit and tag.state not in (TagState.KEPT, TagState.UNDONE)
    )
    end_time = min(run.end_time or int(time), int(now))
    return Ending(run, end_time, tag, opened, job, limit, held, need, was_booked, is_evicted)


def _is_evicted(run: Run, tag: Tag, was_booked: bool) -> bool:
    if tag.state is TagState.RESCUED:  # Both attempts of a requeued job may bear this tag.
        return was_booked or run.state is State.REQUEUED
    # It may have finished in the moment between the tag and the kill.
    return tag.state is TagState.EVICTED and run.state is not State.COMPLETED


def score(ending: Ending, state: PolicyState, settings: Settings, now: float) -> None:
    """Steers the two budgets. A job that fails is its own affair: it had all that it asked for."""
    run, tag, job, next_tries = ending.run, ending.tag, ending.job, state.next_tries
    is_requeued = tag is not None and tag.state is TagState.RESCUED
    if tag and (ending.is_evicted or is_requeued):
        state.count_eviction(tag.decision_id, run.job_id, settings, now)
    if ending.is_evicted:
        next_tries.expect(job, ending.end_time, ending.need_bytes or 0)
        return
    if run.state in INTERRUPTED_STATES or not run.has_started:
        return
    if ending.was_booked and run.state is State.OUT_OF_MEMORY:
        # Most such jobs went over their request, so this is not counted. But the kernel kills borrowers too.
        next_tries.expect(job, ending.end_time, reached_bytes=0)
    elif is_requeued:
        next_tries.requeued_job_ended(job)
    elif ending.need_bytes and not run.hit_memory_limit:
        next_tries.peak_measured(job, run.submit_time or ending.end_time, ending.need_bytes)
    if tag and not is_requeued:
        _score_booking(ending, state, settings, now)


def _score_booking(ending: Ending, state: PolicyState, settings: Settings, now: float) -> None:
    """A job that was not booked is scored by the booking that it would have had."""
    opened, need = ending.opened, ending.need_bytes
    booked = ending.held_bytes if ending.was_booked else opened and opened.booking_bytes
    if need and (limit := ending.limit_bytes) and (opened or ending.was_booked):
        state.risk.settle(bool(booked and need > booked), settings.sizing.risk_budget)
        seconds = (ending.run.trusted_elapsed_seconds or 0) * (ending.job.request.memory_bytes or 0) / limit
        state.risk.add_run(booked or limit, min(need, limit), seconds, opened.model_risk if opened else 0)
    if ending.was_booked or (opened and opened.is_enforced):
        state.evictions.settle(False, settings.sizing.eviction_budget, now)


def learn(ending: Ending, predictor: Predictor, now: float) -> None:
    run, job, end_time = ending.run, ending.job, ending.end_time
    need, held, limit = ending.need_bytes, ending.held_bytes, ending.limit_bytes
    if ending.is_evicted:
        # It shows only that it needed more than it had, which is nothing to train on.
        if limit and need and held and need >= held:
            predictor.learn_peak(replace(job, memory_features=None), run, end_time, now, need, limit)
    elif run.has_started and run.state not in INTERRUPTED_STATES:
        # Old history gets no features: what we know now would be a look into its future.
        if not ending.opened and not predictor.knows_later_runs(job.keys, end_time):
            job = predictor.new_job(job.request, end_time, has_ended=True)
        predictor.learn_run(job, run, end_time, now, was_decided=ending.opened is not None)
        if need and limit:
            predictor.learn_peak(job, run, end_time, now, need, limit)
    if job.request.disk_bytes and run.has_started:
        predictor.state.disk.add_run(job.request, job.keys, run)
    if run.energy_joules and run.state not in INTERRUPTED_STATES:  # Even where no time of it is known.
        predictor.state.energy.add_run(job.request, job.keys, run)


def learn_growth(ending: Ending, measured: MeasuredRun, predictor: Predictor) -> None:
    """A run that was cut short for another reason than memory does not show where it would have ended."""
    run, asked = ending.run, ending.job.request.memory
    if ending.need_bytes and asked and (ending.is_evicted or run.state not in REQUEUEABLE_STATES):
        nodes = (run.nodes or 1) if asked.kind is MemoryKind.PER_CPU else 1
        predictor.state.growth.add_run(ending.job.keys.name, measured, ending.need_bytes // nodes)

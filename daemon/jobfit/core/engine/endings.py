"""What the end of a run teaches, about jobs and about our own sizes."""

from dataclasses import dataclass

from jobfit.core.engine.knowledge import Features, Knowledge
from jobfit.core.engine.ledger import OpenDecision
from jobfit.core.engine.requests import request_of
from jobfit.core.engine.state import EngineState
from jobfit.core.family import Kinship, kinship, limit_bytes
from jobfit.core.memory.peaks import hit_limit, need_bytes
from jobfit.core.records.request import Request
from jobfit.core.records.run import UNFINISHED_STATES, Run, State
from jobfit.core.tag import Tag, TagState, find_tag
from jobfit.settings import Settings

# The job runs again, or on, under the same id.
INTERRUPTED_STATES = frozenset({State.REQUEUED, State.RESIZING})
# After these too it may be requeued, with its booking. If it is not, a Released event closes its decision.
REQUEUEABLE_STATES = INTERRUPTED_STATES | {State.PREEMPTED, State.NODE_FAIL}
# A run that was stopped at its limit needed more than that.
_OVER_LIMIT = 1.05


@dataclass(slots=True)
class _Ending:
    run: Run
    end_time: int
    tag: Tag | None
    opened: OpenDecision | None
    request: Request
    kin: Kinship
    limit_bytes: int | None  # This and the next two are counted as `family.limit_bytes` counts.
    held_bytes: int | None
    need_bytes: int | None
    was_cut: bool
    is_evicted: bool


def run_ended(run: Run, time: float, state: EngineState, knowledge: Knowledge, settings: Settings) -> None:
    if run.state in UNFINISHED_STATES:
        return
    ending = _read(run, time, state)
    tag, opened = ending.tag, ending.opened
    has_run = run.start_time is not None or bool(run.elapsed_seconds)
    _end_under_bookings(ending, has_run, state, knowledge, settings)
    if ending.request.disk_bytes and has_run:
        knowledge.learned.disk.add_run(ending.kin, ending.request, run)
    if run.energy_joules and run.state not in INTERRUPTED_STATES:  # Even where no time of it is known.
        knowledge.learned.energy.add_run(ending.request, ending.kin, run)

    if tag and opened and run.state not in REQUEUEABLE_STATES:
        opened.tasks_left -= 1
        if opened.tasks_left <= 0:
            state.ledger.close(tag.decision_id)
        elif opened.slots > opened.tasks_left:
            state.ledger.set_slots(tag.decision_id, opened, opened.tasks_left)


def _read(run: Run, time: float, state: EngineState) -> _Ending:
    tag = find_tag(run.tag)
    opened = state.ledger.claim(tag.decision_id) if tag else None
    request = opened.request if opened else request_of(run, tag)
    asked = request.memory
    limit = held = limit_bytes(asked, request.cpus) if asked and asked.unit_bytes > 0 else None
    if tag and asked and limit:
        if tag.state is TagState.RESCUED and run.requested_memory_bytes and run.state is not State.COMPLETED:
            # A rescue rewrites the tag of both attempts. Only what the first was allocated shows its cut.
            whole_bytes = asked.job_bytes(run.nodes or request.nodes, run.cpus or request.cpus)
            held = min(limit, limit * run.requested_memory_bytes // whole_bytes)
        elif tag.held_unit_bytes:
            held = limit * tag.held_unit_bytes // asked.unit_bytes
    need = need_bytes(run, asked.kind if asked else None)
    is_evicted = bool(tag and _is_evicted(run, tag, held != limit))
    # What stopped it, if anything did. A booking stops only a job that is evicted.
    stopped_at = held if is_evicted else limit
    if stopped_at and (is_evicted or hit_limit(run)):
        need = max(need or 0, round(stopped_at * _OVER_LIMIT))
    was_cut = bool(
        tag and held and limit and held < limit and tag.state not in (TagState.KEPT, TagState.UNDONE)
    )
    end_time = min(run.end_time or int(time), int(state.now))
    kin = opened.kin if opened else kinship(request)
    return _Ending(run, end_time, tag, opened, request, kin, limit, held, need, was_cut, is_evicted)


def _is_evicted(run: Run, tag: Tag, was_booked: bool) -> bool:
    if tag.state is TagState.RESCUED:  # Both attempts of a requeued job may bear this tag.
        return was_booked or run.state is State.REQUEUED
    # It may have finished in the moment between the tag and the kill.
    return tag.state is TagState.EVICTED and run.state is not State.COMPLETED


def count_eviction(decision_id: str, job_id: str, state: EngineState, settings: Settings) -> bool:
    """False if it was counted before."""
    if not state.evictions.is_new(decision_id, job_id):
        return False
    state.counts.cuts += 1
    state.counts.cuts_too_far += 1
    state.ledger.budget.settle(True, state.risk_budget(settings))
    state.evictions.budget.settle(True, settings.sizing.eviction_budget, state.now)
    return True


def _end_under_bookings(
    ending: _Ending, has_run: bool, state: EngineState, knowledge: Knowledge, settings: Settings
) -> None:
    """A job that fails is its own affair: it had all that it asked for."""
    run, tag, request, kin, evictions = ending.run, ending.tag, ending.request, ending.kin, state.evictions
    is_requeued = tag is not None and tag.state is TagState.RESCUED
    if tag and (ending.is_evicted or is_requeued):
        count_eviction(tag.decision_id, run.job_id, state, settings)
    if ending.is_evicted:
        evictions.await_next_try(request, kin, ending.end_time, ending.need_bytes or 0)
        _learn_lower_bound(ending, knowledge, state.now)
        return
    if run.state in INTERRUPTED_STATES or not has_run:
        return
    if ending.was_cut and run.state is State.OUT_OF_MEMORY:
        # Most such jobs went over their request, so this is not counted. But the kernel kills borrowers too.
        evictions.await_next_try(request, kin, ending.end_time, reached_bytes=0)
    elif is_requeued:
        evictions.requeued_job_ended(request, kin)
    elif ending.need_bytes and not hit_limit(run):
        evictions.peak_measured(request, kin, run.submit_time or ending.end_time, ending.need_bytes)
    if tag and not is_requeued:
        _score_booking(ending, state, settings)
    _learn(ending, knowledge, state.now)


def _score_booking(ending: _Ending, state: EngineState, settings: Settings) -> None:
    """A job that was not booked is scored by the booking that it would have had."""
    opened, need, counts = ending.opened, ending.need_bytes, state.counts
    would_be = opened.cut_bytes if opened and opened.admitted else None
    booked = ending.held_bytes if ending.was_cut else would_be
    is_over = bool(need and booked and need > booked)
    if ending.was_cut:
        counts.cuts += 1
        counts.cuts_too_far += is_over
    elif need and booked:
        counts.would_be_cuts += 1
        counts.would_be_too_far += is_over
    if need and ending.limit_bytes and (opened or ending.was_cut):
        state.ledger.budget.settle(is_over, state.risk_budget(settings))
    if ending.was_cut or (opened and opened.enforcing):
        state.evictions.budget.settle(False, settings.sizing.eviction_budget, state.now)


def _learn_lower_bound(ending: _Ending, knowledge: Knowledge, now: float) -> None:
    """A run that we ended shows only that it needed more than it had."""
    need, held, limit = ending.need_bytes, ending.held_bytes, ending.limit_bytes
    if limit and need and held and need >= held:
        knowledge.learn_peak(ending.kin, ending.run, ending.end_time, now, need, limit, None)


def _learn(ending: _Ending, knowledge: Knowledge, now: float) -> None:
    run, request, kin, end_time = ending.run, ending.request, ending.kin, ending.end_time
    if ending.opened:
        features = ending.opened.features
    elif (user := knowledge.learned.record.circles.get(kin.user)) and user.last_end_time > end_time:
        features = Features()  # Old history: what we know now would be a look into its future.
    else:
        outlook = knowledge.prospect(request, kin, end_time, start_times=(), most_risk=0).outlook
        evidence = outlook.evidence if outlook else None
        runtime = knowledge.runtime.features(request, kin, end_time)
        verdict = knowledge.classify(request, kin, knowledge.runtime.estimate(request, runtime), (), end_time)
        features = Features(runtime, verdict, evidence)
    knowledge.learn_run(request, kin, run, end_time, now, features, ending.opened is not None)
    if ending.need_bytes and ending.limit_bytes:
        knowledge.learn_peak(kin, run, end_time, now, ending.need_bytes, ending.limit_bytes, features.memory)

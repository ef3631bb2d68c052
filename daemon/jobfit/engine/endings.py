"""What the end of a run teaches, about jobs and about our own cuts."""

from dataclasses import dataclass

from jobfit.engine.knowledge import Features, Knowledge
from jobfit.engine.ledger import OpenDecision, cut_ramp_key
from jobfit.engine.outcomes import Suspect, suspect_key
from jobfit.engine.requests import request_of
from jobfit.engine.state import EngineState
from jobfit.prediction.family import Kinship, kinship, limit_bytes
from jobfit.prediction.memory.peaks import hit_limit, need_bytes
from jobfit.records.request import Request
from jobfit.records.run import FAILED_STATES, UNFINISHED_STATES, Run, State
from jobfit.tag import Tag, TagState, find_tag

# The job runs again, or on, under the same id.
INTERRUPTED_STATES = frozenset({State.REQUEUED, State.RESIZING})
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


def run_ended(run: Run, time: float, state: EngineState, knowledge: Knowledge, budget: float) -> None:
    if run.state in UNFINISHED_STATES:
        return
    ending = _read(run, time, state)
    tag, opened, need, held = ending.tag, ending.opened, ending.need_bytes, ending.held_bytes
    has_run = run.start_time is not None or bool(run.elapsed_seconds)
    if tag and _failed_under_cut(ending):
        _presume_ours(ending, tag, state, budget)
        if ending.limit_bytes and need and held and need >= held:
            knowledge.learn_peak(ending.kin, run, ending.end_time, state.now, need, ending.limit_bytes, None)
    elif run.state not in INTERRUPTED_STATES:
        if tag and not _judge_rerun(ending, tag, state, budget) and has_run:
            _score(ending, state, budget)
        if has_run:
            _learn(ending, knowledge, state.now)
    if ending.request.disk_bytes and has_run:
        knowledge.learned.disk.add_run(ending.kin, ending.request, run)
    if run.energy_joules and run.state not in INTERRUPTED_STATES:  # Even where no time of it is known.
        knowledge.learned.energy.add_run(ending.request, ending.kin, run)

    if tag and opened and run.state not in INTERRUPTED_STATES:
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
    if held and hit_limit(run):
        need = max(need or 0, round(held * _OVER_LIMIT))
    was_cut = bool(
        tag and held and limit and held < limit and tag.state not in (TagState.KEPT, TagState.UNDONE)
    )
    end_time = run.end_time or int(time)
    kin = opened.kin if opened else kinship(request)
    return _Ending(run, min(end_time, int(state.now)), tag, opened, request, kin, limit, held, need, was_cut)


def _failed_under_cut(ending: _Ending) -> bool:
    run = ending.run
    if run.state is State.REQUEUED:
        # Preemption requeues too. Where nothing here tells the two apart, a Rescued event does.
        return ending.was_cut and (hit_limit(run) or bool(run.exit_code or run.exit_signal))
    return ending.was_cut and run.state in FAILED_STATES


def _presume_ours(ending: _Ending, tag: Tag, state: EngineState, budget: float) -> None:
    key = suspect_key(tag.decision_id, ending.run.job_id)
    suspect = Suspect(ending.kin, cut_ramp_key(ending.kin, ending.opened), ending.held_bytes, state.now)
    state.outcomes.suspect(key, suspect, state.ledger, budget)


def _judge_rerun(ending: _Ending, tag: Tag, state: EngineState, budget: float) -> bool:
    """False if this run is no rerun of a cut job."""
    outcomes, opened = state.outcomes, ending.opened
    key = suspect_key(tag.decision_id, ending.run.job_id)
    if tag.state is TagState.RESCUED:
        # We may have been down for the failure itself.
        failure = Suspect(
            ending.kin, cut_ramp_key(ending.kin, opened), opened.cut_bytes if opened else None, state.now
        )
        outcomes.suspect(key, failure, state.ledger, budget)
    suspect = outcomes.suspects.get(key)
    if suspect is None:
        return tag.state is TagState.RESCUED
    outgrew = bool(ending.need_bytes and suspect.held_bytes and ending.need_bytes > suspect.held_bytes)
    is_ours = outgrew or not (ending.was_cut or ending.run.state in FAILED_STATES)
    outcomes.judge(key, is_ours, ending.need_bytes, state.ledger, budget, state.now)
    return True


def _score(ending: _Ending, state: EngineState, budget: float) -> None:
    run, opened, outcomes = ending.run, ending.opened, state.outcomes
    need, held = ending.need_bytes, ending.held_bytes
    if ending.was_cut and run.state in (State.COMPLETED, None):
        outgrew = need > held * _OVER_LIMIT if need and held else None
        outcomes.cut_held(ending.kin, opened, outgrew, state.ledger, budget, state.now)
    elif not ending.was_cut and opened and need and ending.limit_bytes:
        too_small = opened.cut_bytes is not None and need > opened.cut_bytes
        outcomes.ran_uncut(opened, too_small, run.state is State.COMPLETED, state.ledger, budget, state.now)
    if run.state is State.COMPLETED and run.trusted_elapsed_seconds is not None:
        outcomes.time_run(ending.kin, run.trusted_elapsed_seconds, ending.was_cut, budget, state.now)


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

import random
from dataclasses import replace

import pytest

from jobfit.core import events
from jobfit.core.engine.endings import request_of
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Site
from jobfit.core.tag import Tag, TagState, find_tag
from jobfit.replay.driver import Driver, learn_history, peaks_repeat_requests, replay, with_mode
from jobfit.replay.sample import sample_history
from jobfit.replay.score import PEERS, enforced_bookings, score_memory
from jobfit.settings import Settings
from jobfit.units import GIB
from tests.support.history_files import read_path

SETTINGS = with_mode(Settings(), Mode.ENFORCE)
RUNS = sample_history(1500)


class Recorder(Engine):
    def __init__(self):
        super().__init__(SETTINGS)
        self.journal = []
        self.jobs_over_booking = 0

    def handle(self, event):
        mistakes = self.state.policy.risk.recent_mistakes
        actions = super().handle(event)
        self.jobs_over_booking += self.state.policy.risk.recent_mistakes > mistakes
        self.journal.append((event, decisions(actions)))
        return actions


def decisions(actions):
    return [action for action in actions if isinstance(action, Decision)]


def record(runs):
    engine = Recorder()
    return engine, Driver(engine, SETTINGS).play(runs)


def decided_before(engine, time):
    return [made for event, made in engine.journal if made and event.learned < time]


@pytest.fixture(scope="module")
def played():
    return record(RUNS)


def test_the_sample_has_every_profile_and_jobfit_beats_the_rules_on_it(played):
    engine, jobs = played
    assert {job.profile for job in jobs} == {*PROFILES, None}
    assert engine.status().model_trained_time
    ours = score_memory(jobs)
    assert 0 < ours.over_booking_share <= 0.027  # The budget, and two standard errors.
    for rule in PEERS.values():
        assert ours.won_back_share > score_memory(jobs, rule(jobs, SETTINGS)).won_back_share > 0
    assert max(job.risk or 0 for job in jobs) <= 0.25


def test_the_same_input_gives_the_same_result_in_any_order(played):
    assert replay(reversed(sample_history(1500)), Settings()) == played[1]


def test_the_future_changes_no_earlier_decision(played):
    time, chance = RUNS[1000].submit_time, random.Random(1)

    def scrambled(run):
        if run.end_time + SETTINGS.daemon.accounting_seconds < time:
            return run
        peak, end = chance.randrange(1, 2**37), max(time, run.start_time) + chance.randrange(10**5)
        return replace(
            run,
            peak_memory_bytes=peak,
            peak_node_memory_bytes=peak,
            state=chance.choice([State.FAILED, State.COMPLETED]),
            end_time=end,
            elapsed_seconds=end - run.start_time,
            cpu_seconds=chance.random(),
        )

    known = decided_before(played[0], time)
    assert len(known) > 1000
    assert decided_before(record(RUNS[:1000])[0], time) == known
    changed = record(list(map(scrambled, RUNS)))[0]
    assert decided_before(changed, time) == known
    assert decided_before(changed, float("inf")) != decided_before(played[0], float("inf"))


def test_an_engine_restarted_from_snapshots_decides_as_the_unbroken_one(played):
    engine = Engine(SETTINGS)
    for number, (event, made) in enumerate(played[0].journal):
        if number % 400 == 0:
            engine = load_engine(dump_engine(engine), SETTINGS)
        assert decisions(engine.handle(event)) == made
    assert dump_engine(engine) == dump_engine(played[0])


def test_a_job_over_its_booking_runs_once_and_shows_its_true_peak(played):
    engine, jobs = played
    ended = [event.run for event, _ in engine.journal if isinstance(event, events.Ended)]
    assert len(ended) == len(jobs)
    over = [job for job in jobs if job.is_over_booking]
    assert over
    for job in over:
        (run,) = (run for run in ended if run.job_id == job.run.job_id)
        assert (run.state, run.peak_memory_bytes) == (job.run.state, job.run.peak_memory_bytes)
        assert find_tag(run.tag).is_cut and run.requested_memory_bytes == job.memory_bytes


def test_an_eviction_in_the_history_is_remembered_at_the_first_start():
    last = next(run for run in reversed(RUNS) if run.name.startswith("md_run"))
    asked, now = request_of(last, None), max(run.end_time for run in RUNS)
    tag = str(Tag("f" * 16, asked.memory, 4 * GIB, 0, TagState.EVICTED))
    times = {"submit_time": now, "start_time": now, "end_time": now + 60}
    evicted = replace(last, tag=tag, state=State.OUT_OF_MEMORY, requested_memory_bytes=4 * GIB, **times)
    decision = learn_history([*RUNS, evicted], SETTINGS).preview(asked, now + 600)
    assert decision.grant is None and decision.reasons[-1].rule == "after_eviction"


def test_events_come_in_order_and_leave_nothing_open(played):
    engine = played[0]
    times = [event.learned for event, _ in engine.journal]
    assert times == sorted(times)
    status, policy = engine.status(), engine.state.policy
    assert (status.open_decisions, policy.risk.open_jobs) == (0, 0)
    assert not policy.booked_tasks
    assert engine.jobs_over_booking == score_memory(played[1]).over_booking_jobs


def test_the_first_start_can_book_at_once():
    engine = learn_history(RUNS, SETTINGS)
    now = 2_000_000_000
    engine.handle(events.SiteChanged(now, now, Site()))
    run = next(run for run in RUNS if run.name.startswith("md_run"))
    asked = replace(request_of(run, None), script_digest="abc")
    made = [engine.handle(events.Submitted(now, now, f"{number:016x}", asked))[0] for number in range(30)]
    assert all(decision.resize for decision in made)
    assert made[0].profile == "cpu_bound" and made[0].estimate_seconds
    assert engine.status().model_trained_time


def test_use_that_only_repeats_the_request_yields_no_saving():
    runs = [
        replace(run, peak_memory_bytes=run.requested_memory_bytes, peak_node_memory_bytes=None)
        if number % 10
        else run
        for number, run in enumerate(RUNS[:300])
    ]
    assert peaks_repeat_requests(runs) and not peaks_repeat_requests(RUNS)
    jobs = replay(runs, Settings())
    assert not any(job.is_booked_lower for job in jobs)
    assert score_memory(jobs).won_back_share is None


@pytest.mark.parametrize(
    "missing",
    [
        ["peak_memory_bytes", "peak_node_memory_bytes"],
        ["requested_memory_bytes"],
        ["submit_time", "start_time", "end_time"],
    ],
)
def test_a_history_that_cannot_show_a_saving_shows_none(missing):
    jobs = replay([replace(run, **dict.fromkeys(missing)) for run in RUNS[:300]], Settings())
    assert len(jobs) == 300
    assert not score_memory(jobs).won_back_share


def test_any_field_may_be_missing_or_zero():
    chance = random.Random(0)
    names = [name for name in Run.__slots__ if name not in ("raw_job_id", "job_id", "cluster", "doubted")]

    def holed(run):
        holes = chance.sample(names, 6)
        return replace(
            run, **{n: chance.choice([None, 0]) if type(getattr(run, n)) is int else None for n in holes}
        )

    runs = list(map(holed, RUNS[:800]))
    jobs = replay(runs, Settings())
    assert len(jobs) == 800 and score_memory(jobs).jobs
    assert all(len(rule(jobs, SETTINGS)) == 800 for rule in PEERS.values())
    assert learn_history(runs, SETTINGS).status().runs_learned
    assert replay([], Settings()) == []


@pytest.mark.parametrize(
    "name, goal",
    [
        ("nextflow-rnaseq", 66),
        ("nextflow-mag", 72),
        ("nextflow-eager", 78),
        ("nextflow-iwd", 80),
        ("mason", 66),
    ],
)
def test_real_traces_reach_their_goals(shared, name, goal):
    runs = read_path(shared(f"data/history/{name}.sacct.gz"), SETTINGS.history.time_zone).runs
    jobs = replay(runs, Settings())
    score = score_memory(jobs)
    assert 100 * score.won_back_share >= goal
    assert score.over_booking_share <= 0.04 and score.overdraft_share <= 0.05
    assert score_memory(jobs, enforced_bookings(jobs)).won_back_share >= 0.9 * score.won_back_share

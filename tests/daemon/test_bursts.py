"""When a reply may stand for later jobs, and how those jobs are recorded."""

import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from jobfit.core.engine.engine import Engine
from jobfit.core.events import Ended, Evicted, SiteChanged
from jobfit.core.records.decision import tag_for
from jobfit.core.records.site import STOCK_SITE
from jobfit.core.tag import TagState, find_tag
from jobfit.daemon import bursts
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.daemon.status import Admin
from jobfit.daemon.submissions import Submissions
from jobfit.settings import Settings
from jobfit.v1.admin_pb2 import SetPausedRequest
from jobfit.v1.fit_pb2 import FitRequest, Repeat
from testbed.past import ASKED_MIB, past_runs

JOB = {"user": b"alice", "name": b"sim_1", "script": b"./solve 1", "memory_per_node_mib": ASKED_MIB}
JOB |= {"time_limit_minutes": 60, "carries_request": True, "can_repeat": True}
CONTEXT = Mock(time_remaining=lambda: 0)


class Daemon:
    """All but its socket and its worker. Its monotonic clock moves only when it sleeps."""

    def __init__(self, monkeypatch, **tables):
        self.seconds = 0.0
        clock = SimpleNamespace(monotonic=lambda: self.seconds, sleep=self.sleep)
        monkeypatch.setattr(bursts, "time", clock)
        settings = Settings.model_validate({"policy": {"mode": "enforce"}, **tables})
        self.worker, self.activity = Mock(backlog=0), Activity()
        self.host = EngineHost(settings, self.worker, [].append)
        self.host.engine, now = Engine(settings), time.time()
        self.host.tell(SiteChanged(now, now, STOCK_SITE))
        for run in past_runs("alice", "sim_1"):
            self.host.tell(Ended(run.end_time, now, run))
        self.submissions = Submissions(self.host, self.activity, [].append)

    def sleep(self, seconds):
        self.seconds += seconds

    def fit(self, **fields):
        return self.submissions.Fit(FitRequest(**JOB | fields), CONTEXT)

    def burst(self, **fields):
        return [self.fit(**fields) for _ in range(3 * bursts.MIN_BURST_JOBS)]

    def last_decision(self):
        return self.worker.send.call_args.args[0].decision


@pytest.fixture
def daemon(monkeypatch):
    return Daemon(monkeypatch)


def nth_id(reply, number):
    first = find_tag(reply.tag).decision_id
    return f"{first[:-2]}{(int(first[-2:], 16) + number) % 256:02x}"


def test_a_reply_stands_only_in_a_burst_and_for_no_more_jobs_than_have_had_it(daemon):
    counts = [reply.repeats for reply in daemon.burst()]
    assert not any(counts[: bursts.MIN_BURST_JOBS - 1])
    assert any(counts) and all(count <= number for number, count in enumerate(counts, start=1))
    assert not daemon.fit(user=b"bob").repeats
    daemon.sleep(2)
    assert not daemon.fit().repeats


@pytest.mark.parametrize(
    ("fields", "tables"),
    [
        ({"can_repeat": False}, {}),
        ({"script": b"export JOBFIT=1\n"}, {}),
        ({"user_choice": b"never"}, {}),
        ({"name": b"nf-BOWTIE2 (a)"}, {}),
        ({}, {"patterns": {"notebook_names": ["^sim_7"]}}),
        ({}, {"policy": {"mode": "enforce", "enforce_share": 0.5}}),
    ],
)
def test_none_stands_where_a_digit_a_choice_or_a_draw_could_matter(monkeypatch, fields, tables):
    replies = Daemon(monkeypatch, **tables).burst(**fields)
    assert all(reply.tag and not reply.repeats for reply in replies)


def test_each_repeat_is_recorded_once_as_it_was_applied_and_counts_as_booked(daemon):
    reply, policy = daemon.burst()[-1], daemon.host.engine.state.policy
    assert find_tag(reply.tag).state is TagState.CUT
    booked, submissions = sum(policy.booked_tasks.values()), daemon.activity.submissions
    numbers = (1, 1, 0, reply.repeats + 1, reply.repeats)
    ids = [*(nth_id(reply, number) for number in numbers), "", reply.tag[8:22] + "zz"]
    daemon.submissions.ReportRepeats(iter(Repeat(decision_id=each, name=b"sim_2") for each in ids), CONTEXT)
    decision = daemon.last_decision()
    assert str(tag_for(decision)) == reply.tag.replace(nth_id(reply, 0), nth_id(reply, reply.repeats))
    assert decision.request.name == "sim_2"
    assert (sum(policy.booked_tasks.values()), daemon.activity.submissions) == (booked + 2, submissions + 2)


def test_none_stands_in_a_sweep_whose_jobs_have_peaks_of_their_own(daemon):
    def sweep():
        return [daemon.fit(arguments=b"%d" % number) for number in range(100, 140)]

    first, now = sweep(), time.time()
    assert any(reply.repeats for reply in first)
    for reply, run in zip(first, past_runs("alice", "sim_1", len(first), first_id=1), strict=True):
        daemon.host.tell(Ended(now, now, replace(run, tag=reply.tag)))
    daemon.sleep(2)
    assert not any(reply.repeats for reply in sweep())


def test_a_booking_for_known_arguments_does_not_stand_for_others(daemon):
    reply, now = daemon.fit(arguments=b"100"), time.time()
    (run,) = past_runs("alice", "sim_1", 1, first_id=1)
    daemon.host.tell(Ended(now, now, replace(run, tag=reply.tag)))
    replies = daemon.burst(arguments=b"100")
    assert all(find_tag(reply.tag).is_cut and not reply.repeats for reply in replies)


def test_none_stands_while_an_evicted_sibling_may_come_again(daemon):
    now = time.time()
    daemon.host.tell(Evicted(now, now, nth_id(daemon.fit(name=b"sim_7"), 0), "7"))
    assert not any(reply.repeats for reply in daemon.burst())


def test_a_pause_is_acknowledged_only_once_no_earlier_reply_stands(daemon):
    daemon.host.choices.wait_for_pause = Mock()
    assert daemon.burst()[-1].repeats
    Admin(daemon.host, daemon.activity).SetPaused(SetPausedRequest(paused=True), CONTEXT)
    assert daemon.seconds >= bursts.STANDS_SECONDS
    assert all(find_tag(reply.tag).state is TagState.KEPT for reply in daemon.burst())

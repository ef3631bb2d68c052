import time
from unittest.mock import Mock

import pytest

from jobfit.cli.status import status_lines
from jobfit.core.records.change import Action
from jobfit.core.records.decision import tag_for
from jobfit.core.records.request import Trait
from jobfit.core.records.site import Partition, Site
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.daemon.metrics import Metrics
from jobfit.daemon.status import status_of
from jobfit.daemon.submissions import Submissions
from jobfit.schedulers.tasks import NodesRead
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from jobfit.v1.fit_pb2 import FitRequest
from tests.support.engine_story import Story, request


def host_of(story, **settings):
    host = EngineHost(Settings.model_validate(settings), Mock(backlog=0), [].append)
    host.engine = story.engine
    return host


def shown(host, activity):
    return {" ".join(line.split()) for line in status_lines(status_of(host, activity), time.time())}


def test_bookings_overdrafts_waits_and_evictions_are_in_the_status_and_the_metrics():
    story = Story().teach()
    decision, activity = story.submit(), Activity(start_time=story.now)
    booked = request(memory=decision.resize)
    for peak_bytes in (GIB, booked.memory_bytes + 3 * GIB, None):
        activity.count_ended(story.run(booked, peak_bytes, tag=str(tag_for(decision))), Settings().policy)
    activity.count_ended(story.run(request(), GIB), Settings().policy)
    activity.job_changes.update([Action.MEMORY_WAIT, Action.MEMORY_WAIT, Action.EVICT])
    agents = {"live": 16, "dead": 2}
    activity.nodes = NodesRead(agents=agents, closed_nodes=1, overdraft_bytes=6 * GIB, waiting_jobs=1)
    host = host_of(story)

    assert shown(host, activity) >= {
        "booked 3 runs ended since the start; 1 over booking, 2 waited for memory, 1 evicted",
        "agents 16 live, 2 dead",
        "nodes 6 GiB overdrawn, 1 closed, 1 job waiting for memory",
    }
    value = Metrics(host, activity, list).registry.get_sample_value
    assert [value("jobfit_nodes", {"agent": state}) for state in ("live", "dead", "none")] == [16, 2, 0]
    assert value("jobfit_overdraft_bytes") == 6 * GIB
    assert {value("jobfit_booked_runs_total", {"peak": peak}) for peak in ("within", "over", "unknown")} == {
        1
    }
    assert value("jobfit_booked_run_byte_seconds_total", {"kind": "overdraft"}) == 3 * GIB * HOUR


@pytest.mark.parametrize(
    "policy, where",
    [
        ({"mode": "advise"}, None),
        ({"mode": "advise", "partition_modes": {"trial": "enforce"}}, None),
        ({"mode": "enforce", "partition_modes": {"gpu": "advise"}}, "main"),
        ({"user_modes": {"ada": "enforce"}}, "main, gpu"),
    ],
)
def test_a_missing_agent_is_a_hold_only_where_jobs_would_be_booked(policy, where):
    bare = Partition(agent_fault="n7 has no agent")
    story = Story(Site(partitions={"trial": Partition(), "main": bare, "gpu": bare}))
    holds = {line for line in shown(host_of(story, policy=policy), Activity()) if "[no_agent]" in line}
    assert holds == ({f"not booking in {where}: n7 has no agent [no_agent]"} if where else set())


def test_the_overrides_in_force_are_listed():
    policy = {"partition_modes": {"gpu": "observe", "debug": "enforce"}, "qos_modes": {"urgent": "off"}}
    assert shown(host_of(Story(), policy={**policy, "enforce_share": 0.5}), Activity()) >= {
        "override partition debug: enforce, gpu: observe",
        "override qos urgent: off",
        "override 50% of jobs under enforce mode may be changed",
    }


def test_enforce_says_why_it_books_nothing_or_little():
    story, activity = Story(), Activity()

    def causes(mode="enforce"):
        return [
            cause.rule
            for cause in status_of(host_of(story, policy={"mode": mode}), activity).why_few_bookings
        ]

    def submit(**fields):
        activity.submissions += 1
        activity.count(story.submit(request(**fields)), is_enforced=True)

    assert causes("advise") == []
    assert causes() == ["nothing_learned", "no_submissions"]
    submit()
    story.teach()
    for _ in range(3):
        submit(traits=frozenset({Trait.INTERACTIVE}))
    assert causes() == ["few_booked", "interactive", "no_history"]
    assert "books little 3 of them: it is an interactive job [interactive]" in shown(
        host_of(story, policy={"mode": "enforce"}), activity
    )
    activity.recently_enforced.clear()
    submit()
    assert causes() == []


@pytest.mark.parametrize("is_worker_stuck", [False, True])
def test_nothing_is_booked_that_could_not_be_audited(is_worker_stuck):
    worker, activity = Mock(backlog=0), Activity()
    host = EngineHost(Settings(), worker, [].append)
    host.engine = Story().teach().engine
    submissions, message = Submissions(host, activity, [].append), FitRequest(user=b"ada")
    assert submissions.Fit(message, Mock()).tag
    worker.backlog, host.is_store_behind = (10**6, False) if is_worker_stuck else (0, True)
    assert not submissions.Fit(message, Mock()).tag
    assert worker.send.call_count == activity.passed_through["store_behind"] == 1
    assert "store_behind" in [hold.rule for hold in status_of(host, activity).holds]

"""A reply that stands for later jobs: which jobs get it, and what the daemon is told."""

import threading

import pytest

from jobfit.rpc.channels import SMALL_CALL_OPTIONS
from testbed.isolation import wait_until
from tests.plugins.fitter import DECISION, tag

CUT = tag("n4000:500:t0:cut")
JOB = {"name": "sim_10", "script": "#!/bin/sh\n./solve --seed 10\n", "min_mem_per_node": 4000}


@pytest.fixture
def burst(hook, fitter):
    """The first job has been answered. The hook's clock stands still."""
    hook.call("stop_clock")
    fitter.answer(CUT, "jobfit: booked", repeats=255)
    hook.submit(**JOB)
    return hook


def test_like_jobs_get_the_reply_with_an_id_of_their_own(burst, fitter):
    numbers = [10 + count % 90 for count in range(255)]
    fitter.answer()
    said = [
        burst.submit(**JOB | {"name": f"sim_{number}", "script": f"#!/bin/sh\n./solve --seed {number}\n"})
        for number in numbers
    ]
    ids = [each.pop("admin_comment").removesuffix(":n4000:500:t0:cut") for each in said]
    assert said == [{"min_mem_per_node": "500", "user": "jobfit: booked"}] * 255
    assert (len({DECISION, *ids}), len(fitter.requests)) == (256, 1)
    wait_until(lambda: len(fitter.repeats) == 255, "the reports")
    reported = [(f"jobfit1:{each.decision_id}", each.name.decode()) for each in fitter.repeats]
    assert reported == [(each, f"sim_{number}") for each, number in zip(ids, numbers, strict=True)]
    assert burst.submit(**JOB) == {}
    assert len(fitter.requests) == 2


def test_a_repeats_own_arguments_are_reported(burst, fitter):
    for size in ("10", "20"):
        burst.submit(**JOB, argv={0: "job.sh", 1: "--size", 2: size})
    wait_until(lambda: fitter.repeats, "the report")
    assert (fitter.requests[-1].arguments, fitter.repeats[0].arguments) == (b"--size 10", b"--size 20")


def test_a_repeat_carries_its_request_to_the_node(burst, fitter):
    assert burst.call("request_of", JOB) == {"request": "n4000"}
    assert len(fitter.requests) == 1


def test_a_job_that_differs_in_anything_else_is_asked_about(burst, fitter):
    differences = [
        {"user_id": 1001, "user_name": "bob"},
        *({field: "other"} for field in ("account", "default_account", "partition", "qos", "reservation")),
        *({field: "1"} for field in ("comment", "array_inx", "dependency", "features", "mem_per_tres")),
        *({field: 2} for field in ("min_cpus", "min_nodes", "time_limit", "time_min", "het_job_offset")),
        {"min_mem_per_node": 4001},
        {"shared": 0},
        {"requeue": 1},
        {"cron_job": True},
        {"name": "jupyter_10"},
        {"name": "sim_100"},
        {"argv": {0: "job.sh", 1: "large"}},
        {"script": JOB["script"].replace("solve", "sOlve")},
        {"environment": {"JOBFIT": "0"}},
        {"environment": {"SLURM_JOBFIT_CHOICE": "off"}},
    ]
    for difference in differences:
        burst.call("stop_clock", 1)
        burst.submit(**JOB)
        asked = len(fitter.requests)
        burst.submit(**JOB | difference)
        assert len(fitter.requests) == asked + 1, difference
    burst.submit(**JOB)  # It lacks what the last had.
    assert len(fitter.requests) == asked + 2


def test_it_lasts_half_a_second(burst, fitter):
    burst.call("stop_clock", 0.49)
    burst.submit(**JOB)
    assert len(fitter.requests) == 1
    burst.call("stop_clock", 0.02)
    burst.submit(**JOB)
    assert len(fitter.requests) == 2


def test_a_reply_with_no_repeats_ends_those_of_its_user_alone(burst, fitter):
    fitter.answer()
    burst.submit(user_id=1001, user_name="bob")
    assert burst.submit(**JOB)["min_mem_per_node"] == "500"
    burst.submit(comment="jobfit=never")
    assert burst.submit(**JOB) == {}


def test_no_job_is_changed_unreported_once_the_daemon_has_gone(burst, fitter):
    burst.submit(**JOB)
    fitter.stop()
    assert set(burst.submit(**JOB)) <= {"log"}
    fitter.start()
    for _ in range(2):
        assert burst.submit(**JOB)["min_mem_per_node"] == "500"


def test_a_daemon_that_takes_no_reports_is_asked_each_time_and_loses_none(burst, fitter):
    fitter.stop()
    fitter.takes_repeats, fitter.options = threading.Event(), SMALL_CALL_OPTIONS
    fitter.start()
    job, jobs = JOB | {"name": "x" * 4000}, 200
    for _ in range(jobs):
        assert burst.submit(**job)["min_mem_per_node"] == "500"
    unasked = jobs + 1 - len(fitter.requests)
    assert 0 < unasked < jobs / 2
    fitter.takes_repeats.set()
    wait_until(lambda: len(fitter.repeats) == unasked, "the reports")
    wait_until(
        lambda: burst.submit(**job) and len(fitter.repeats) > unasked + 20, "more than a window of them"
    )

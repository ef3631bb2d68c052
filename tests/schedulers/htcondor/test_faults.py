"""A stream of jobs, while the daemon and the schedds are killed, frozen and restarted."""

import os
import signal
from dataclasses import replace
from unittest import mock

import pytest

from jobfit.core.records.decision import Decision, Mode
from jobfit.schedulers.htcondor.gate import Gate
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.settings import load_settings
from jobfit.units import MIB
from testbed.htcondor import COMPLETED, RUNNING
from testbed.htcondor_daemon import ASKED_MIB, ASKS, fitted, teach
from testbed.isolation import wait_until
from tests.support.htcondor_pools import needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]

SETTINGS = {"policy.mode": "enforce", "htcondor.gate_seconds": 3, "htcondor.timeout_seconds": 600}
WAITS = "requirements = TARGET.NeverMatches is true"


@pytest.fixture(scope="module", params=["23.9", pytest.param("current", marks=pytest.mark.slow)])
def site(request):
    pool = private_pool(kind=request.param, schedds=("ap1", "ap2"))
    with fitted(pool, SETTINGS) as daemon:
        teach(daemon, "alice", "sim", "probe")
        daemon.start().wait_until_cutting()
        yield pool, daemon


def wait_until_fitting(pool, schedd=None):
    job_id = pool.submit(*ASKS, WAITS, name="probe", schedd=schedd)
    wait_until(lambda: pool.value(job_id, "JobfitBooking.Memory > 0", schedd) == "true", "a job to be booked")


def test_a_schedd_that_hangs_holds_up_no_other(site):
    pool, daemon = site
    wait_until_fitting(pool, "ap2")
    pool.send("ap2", signal.SIGSTOP)
    try:
        wait_until_fitting(pool)
        # Not one that runs: the negotiator does wait for a schedd that hangs.
        pool.run("condor_rm", "-all")
        wait_until(lambda: 'ended_jobs_total{tagged="true"} 1.0' in daemon.metrics(), "its end to be read")
        assert not daemon.status().holds
    finally:
        pool.send("ap2", signal.SIGCONT)
    wait_until_fitting(pool, "ap2")


def test_every_job_finishes_whatever_is_killed_frozen_or_restarted(site):
    pool, daemon = site
    job_ids = []

    def submit():
        job_ids.append(pool.submit(*ASKS, name="sim", script="sleep 1"))
        return job_ids[-1]

    submit()
    daemon.send(signal.SIGSTOP)
    assert pool.wait_for(submit())["MemoryProvisioned"] == ASKED_MIB
    submit()
    daemon.send(signal.SIGCONT)
    submit()
    pool.restart("ap1")
    submit()
    wait_until_fitting(pool)
    submit()
    daemon.stop(signal.SIGKILL)
    submit()
    ended = [pool.wait_for(job_id) for job_id in job_ids]
    assert [(ad["JobStatus"], ad["ExitCode"]) for ad in ended] == [(COMPLETED, 0)] * len(job_ids)
    # The tag alone is enough to undo.
    assert daemon.json("undo")["jobs"]
    assert set(pool.run("condor_q", "-all", "-af", "JobfitBooking.Memory").stdout.split()) == {"0"}


def test_a_booking_that_comes_after_the_gate_has_opened_leaves_the_running_job_whole(site):
    pool, daemon = site
    daemon.stop()
    pool.remove_all()
    # It cannot start before the gate has found it.
    job_id = pool.submit(*ASKS, "requirements = MY.MayStart", script="sleep 900")

    def decide_late(arrivals):
        pool.run("condor_qedit", job_id, "MayStart", "true", user="alice")
        pool.wait_for(job_id, RUNNING)
        (new,) = arrivals
        cut = replace(new.request.memory, unit_bytes=128 * MIB)
        known = {"decision_id": new.decision_id, "request": new.request}
        return [Decision(**known, time=0, mode=Mode.ENFORCE, family="", grant=cut, resize=cut)]

    settings = load_settings(daemon.config)
    context = mock.Mock(settings=lambda: settings, decide=decide_late)
    with mock.patch.dict(os.environ, daemon.env), Schedd("ap1@localhost", settings.htcondor) as schedd:
        Gate(schedd, context, on_skipped=mock.Mock()).admit(may_book=lambda: True)
    assert pool.job(job_id)["JobfitDecision"]["AdvisedMemory"] == 128
    assert pool.value(job_id, "JobfitBooking.Memory > 0") != "true"
    pool.remove_all()

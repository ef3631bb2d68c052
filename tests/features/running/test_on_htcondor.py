import os
import signal
import subprocess
import time
from unittest import mock

import polars as pl
import pytest

from jobfit.agent.htcondor.sampled_jobs import SampledJobs
from jobfit.core.records.request import Trait
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import stored_usage
from jobfit.schedulers.htcondor.sampling import HTCondorSampler
from jobfit.settings import Settings
from jobfit.store.database import Store
from testbed.agent import PoolAgent
from testbed.daemon import PrivateDaemon
from testbed.htcondor import HELD, REMOVED, RUNNING
from testbed.isolation import free_port, wait_until
from tests.features.running.live import BUSY, HUNG, PATIENCE_SECONDS, WRITING, ask, quick
from tests.support.htcondor_pools import needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]


@pytest.fixture(scope="module")
def pool():
    with private_pool() as started:
        yield started


def test_a_hung_job_is_held_and_a_busy_and_a_writing_one_are_not(pool, tmp_path):
    hung, *working = (pool.submit("should_transfer_files = YES", script=s) for s in (HUNG, BUSY, WRITING))
    settings = quick(tmp_path / "inbox") | {"daemon.scheduler": "htcondor", "running.action": "hold"}
    with PrivateDaemon(tmp_path, settings, pool.env) as daemon:
        daemon.start(wait=False)
        wait_until(lambda: len(ask(daemon, "audit")) >= 2, "a notice and a hold", PATIENCE_SECONDS)
        changes = [(change["job_id"], change["action"]) for change in ask(daemon, "audit")]
        assert changes == [(hung, "zombie_notify"), (hung, "zombie_hold")]
    assert "jobfit: it stopped making progress" in pool.wait_for(hung, HELD)["HoldReason"]
    assert [pool.job(job_id)["JobStatus"] for job_id in working] == [RUNNING, RUNNING]
    pool.remove_all()


def test_the_agent_finds_a_job_by_the_slot_that_the_schedd_names(pool):
    job_id = pool.submit(script="exec sleep 901")
    with mock.patch.dict(os.environ, pool.env):
        sampler, find_jobs = HTCondorSampler(Settings, RunningSettings), SampledJobs()
        job = wait_until(lambda: next((j for j in sampler.sweep().jobs if j.job == job_id), None), "a sample")
        sampler.close()

        def commands():
            return [
                text for each in find_jobs() if each.name == job.slot for text in each.read_each("cmdline")
            ]

        wait_until(lambda: commands() == [b"sleep\x00901\0"], "its process")
    assert job.hosts == ("localhost",)
    pool.remove_all()


@pytest.fixture
def munge_socket(pool):
    (key := pool.folder / "munge.key").write_bytes(os.urandom(64))
    key.chmod(0o600)
    files = [f"--{kind}-file={pool.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    path = pool.folder / "munge.sock"
    argv = ["munged", "--foreground", "--force", f"--socket={path}", *files]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as munged:
        try:
            wait_until(path.exists, "munged")
            yield path
        finally:
            munged.terminate()


def test_an_agent_s_samples_reach_the_daemon(pool, munge_socket, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    node = {"AGENT_FOLDER": tmp_path / "node", "MAX_WAIT_SECONDS": 60, "SERVER": address}
    node |= {"SAMPLE_SECONDS": 1, "MUNGE_SOCKET": munge_socket}
    conf = pool.write(
        "config.d/20-node.conf", "".join(f"JOBFIT_{key} = {value}\n" for key, value in node.items())
    )
    settings = quick(tmp_path / "inbox") | {"daemon.scheduler": "htcondor", "agent.listen": address}
    settings |= {"agent.sample_seconds": 2, "users.munge_socket": str(munge_socket)}
    scripts = {"writer": f"head -c 3000000 /dev/zero >out; {HUNG}", "sleeper": HUNG}
    ids = {name: pool.submit("should_transfer_files = YES", script=text) for name, text in scripts.items()}

    def written_bytes():
        """Only an agent tells them."""
        with Store.open(daemon.store, create=False) as store:
            usage = stored_usage(store, ())
        return dict(usage.samples.join(usage.jobs, "id").group_by("job").agg(pl.max("written_bytes")).rows())

    def has_both():
        found = written_bytes()
        return (found.get(ids["writer"]) or 0) >= 3e6 and found.get(ids["sleeper"]) is not None

    with PoolAgent(pool).start(), PrivateDaemon(tmp_path, settings, pool.env).start(wait=False) as daemon:
        wait_until(lambda: "ready on" in daemon.log(), "the daemon")
        wait_until(lambda: time.sleep(0.5) or has_both(), "the agent's samples", PATIENCE_SECONDS)
        assert written_bytes()[ids["sleeper"]] < 1e6
    conf.unlink()
    pool.remove_all()


def test_the_use_of_several_gpus_is_for_each(pool):
    pool.submit("+GPUsProvisioned = 4", "+GPUsAverageUsage = 1.0", script=HUNG)
    with mock.patch.dict(os.environ, pool.env):
        sampler = HTCondorSampler(Settings, RunningSettings)
        job = wait_until(lambda: next((j for j in sampler.sweep().jobs if j.gpus), None), "a sample")
        sampler.close()
    assert (job.gpus, job.gpu_utilization) == (4, 0.25)
    pool.remove_all()


def test_an_opt_out_is_read_live_and_a_booked_job_s_limit_is_its_request(pool):
    job_id = pool.submit('+Jobfit = "off"', "+JobfitBooking = [Memory = 128; Request = 4096]", script=HUNG)
    with mock.patch.dict(os.environ, pool.env):
        sampler = HTCondorSampler(Settings, RunningSettings)
        job = wait_until(lambda: next((j for j in sampler.sweep().jobs if j.job == job_id), None), "a sample")
        assert (Trait.OPTED_OUT in job.traits, job.memory_limit_bytes) == (True, 4096 * 2**20)
        sampler.close()
    pool.remove_all()


@pytest.mark.slow
def test_a_restart_is_another_run_and_a_silent_schedd_ends_no_job(pool):
    settings = Settings()
    job_id = pool.submit("request_memory = 256", script=HUNG)
    with mock.patch.dict(os.environ, pool.env):
        sampler = HTCondorSampler(lambda: settings, lambda: settings.running)

        def sampled(condition):
            return wait_until(lambda: next(filter(condition, sampler.sweep().jobs), None), "such a sample")

        first = sampled(lambda job: job.memory_bytes)
        assert (first.job, first.user, first.cpus, first.memory_limit_bytes) == (
            job_id,
            "alice",
            1,
            256 * 2**20,
        )
        # With no staleness allowed, any value that the starter has not just renewed is unknown.
        settings = Settings(running={"stale_seconds": 0})
        assert sampled(lambda job: job.cpu_seconds is None).key == first.key

        pool.run("condor_vacate_job", "-fast", job_id)
        second = sampled(lambda job: job.key != first.key and not job.suspended)
        assert sampler.look_again(first) is None
        assert sampler.stop(first, "cancel")
        assert sampler.stop(second, "cancel") is None
        pool.wait_for(job_id, REMOVED)
        sampler.close()

        pool.send("ap1", signal.SIGSTOP)
        sweep = HTCondorSampler(lambda: Settings(htcondor={"timeout_seconds": 1}), RunningSettings).sweep()
        pool.send("ap1", signal.SIGCONT)
        assert (sweep.unreachable, len(sweep.faults)) == ({first.source}, 1)

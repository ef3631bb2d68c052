import os
import shlex
import shutil
import signal
import time
from unittest import mock

import pytest

from jobfit.agent.slurm.heartbeat import Heartbeat
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.tables import find_watched, stored_usage
from jobfit.schedulers.slurm.sampling import SlurmSampler, parse_steps
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.units import MIB
from testbed.agent import PrivateAgent
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import as_user, free_port, wait_until
from testbed.sampling import build_nvml, set_gpus
from testbed.slurm_conf import NODE
from tests.features.running.live import BUSY, HUNG, PATIENCE_SECONDS, WRITING, ask, quick
from tests.support.booked_jobs import write_node_files
from tests.support.tagged_jobs import new_tag, submit_tagged

GRES_CONF = "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n"


@pytest.fixture(scope="module")
def cluster(start_slurm):
    gres = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000 Gres=gpu:2"
    return start_slurm(
        ("GresTypes=gpu", gres),
        accounting=False,
        prepare=lambda new: (write_node_files(new), new.write("gres.conf", GRES_CONF)),
    )


@pytest.fixture
def sampler(cluster):
    with mock.patch.dict(os.environ, cluster.env):
        yield SlurmSampler(Settings, RunningSettings)
    cluster.cancel_all()


def test_a_hung_task_is_cancelled_and_busy_writing_and_suspended_jobs_are_not(cluster, tmp_path):
    # The last task has the array's own id, so a careless cancel would take its siblings too.
    tasks = f"case $SLURM_ARRAY_TASK_ID in\n1) {BUSY};;\n2) {WRITING};;\n3) {HUNG};;\nesac"
    array = cluster.sbatch("--array=1-3", "-J", "a|b\n$(c)", "-t", "60", script=tasks)
    suspended = cluster.sbatch(script=HUNG)
    cluster.wait_for(suspended, "RUNNING")
    cluster.scontrol("suspend", suspended)
    with PrivateDaemon(tmp_path, quick(tmp_path / "inbox"), cluster.env) as daemon:
        daemon.start(wait=False)
        (suspect,) = wait_until(lambda: ask(daemon, "zombies", "--all"), "a suspect", PATIENCE_SECONDS)
        assert (suspect["job"], suspect["status"], suspect["excuse"]) == (f"{array}_3", "reported", None)
        assert 0.9 < suspect["core_hours_at_stake"] < 1
        assert not (tmp_path / "inbox").exists()

        daemon.configure({"running.action": "cancel"})
        daemon.send(signal.SIGHUP)
        wait_until(
            lambda: 'jobfit_running_actions_total{action="zombie_cancel"} 1' in daemon.metrics(), "a cancel"
        )
        assert [(change["job_id"], change["action"]) for change in ask(daemon, "audit")] == [
            (f"{array}_3", "zombie_notify"),
            (f"{array}_3", "zombie_cancel"),
        ]
        assert "cancelled as a zombie" in daemon.run("audit").stdout
        assert (
            ask(daemon, "phases", "-j", f"{array}_2")["jobs"][0]["phases"][0]["phase"] == "cpu_low/memory_low"
        )
    assert cluster.wait_for(f"{array}_3")["JobState"] == "CANCELLED"
    states = [cluster.job(job_id)["JobState"] for job_id in (f"{array}_1", f"{array}_2", suspended)]
    assert states == ["RUNNING", "RUNNING", "SUSPENDED"]
    cluster.cancel_all()


@pytest.mark.skipif(os.getuid() != 0, reason="only root's reports are taken")
@pytest.mark.usefixtures("sampler")
def test_an_agent_s_samples_show_an_idle_gpu_and_outlast_the_daemon_and_a_crash(cluster, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    write_node_files(cluster, server=address, sample_seconds=1)
    settings = quick(tmp_path / "inbox") | {
        "agent.listen": address,
        "agent.sample_seconds": 1,
        "running.quiet_seconds": 2,
        "users.munge_socket": str(cluster.folder / "munge.sock"),
    }
    set_gpus(tmp_path, "busy 0", "busy 0")

    def stored(read):
        with Store.open(daemon.store, create=False) as store:
            return read(store)

    with (
        mock.patch.dict(cluster.env, build_nvml(tmp_path)),
        PrivateAgent(cluster).start() as agent,
        PrivateDaemon(tmp_path, settings, cluster.env) as daemon,
    ):
        daemon.start(wait=False)
        set_gpus(tmp_path, "crash")
        first = cluster.sbatch(script=HUNG)
        wait_until(lambda: "the sampler has ended, and starts again" in agent.log(), "a new sampler")
        set_gpus(tmp_path, "busy 0", "busy 0")
        wait_until(lambda: "jobfit_running_jobs_from_agents 1" in daemon.metrics(), "its first sample")
        cluster.run("scancel", first)

        job_id = cluster.sbatch("--gres=gpu:2", "-t", "60", script=f"echo $$ >part; mv part pid; exec {HUNG}")
        wait_until((cluster.work / "pid").exists, "the job")
        set_gpus(tmp_path, f"busy 80 {int((cluster.work / 'pid').read_text())}:500", "busy 0")

        def idle():
            return [each for each in ask(daemon, "zombies") if each["idle_gpus"] == 1]

        (suspect,) = wait_until(idle, "the idle GPU", PATIENCE_SECONDS)
        assert (suspect["job"], suspect["kind"], suspect["gpus"]) == (job_id, "idle_gpu", 2)

        daemon.stop()
        watched = stored(lambda store: find_watched(store, ()))[-1]
        start_time = watched.start_time
        away_seconds = time.time() - start_time
        kept = cluster.folder / f"agent/{NODE}.samples"
        wait_until(lambda: len(list(kept.glob("*.running"))) >= 6, "samples to be kept")
        back_seconds = time.time() - start_time
        # It waits for the agents by their interval, which a starved machine makes longer.
        daemon.configure({"agent.sample_seconds": 8})
        daemon.start(wait=False)

        def made_up():
            samples = stored(lambda store: stored_usage(store, ())).samples.filter(id=watched.id)
            return samples.filter(
                samples["elapsed_seconds"].is_between(away_seconds + 1, back_seconds)
            ).to_dicts()

        assert wait_until(made_up, "the missed rounds")[-1]["gpu_memory_bytes"] == 500 * MIB


def test_a_step_that_ends_takes_nothing_from_the_counters(cluster, sampler):
    step = "srun sh -c 'head -c 9000000 /dev/zero >/dev/null; until [ -e go ]; do sleep 0.2; done'"
    cluster.sbatch(script=f"{step}; {HUNG}")

    def sampled(condition):
        return wait_until(lambda: next(filter(condition, sampler.sweep().jobs), None), "such a sample")

    during = sampled(lambda job: (job.io_bytes or 0) > 9e6)
    (cluster.work / "go").touch()
    wait_until(lambda: cluster.run("squeue", "-hs").stdout.count("\n") == 1, "the step to end")
    after = sampled(lambda job: job.steps)
    assert after.io_bytes >= during.io_bytes
    assert after.steps > during.steps
    assert (after.nodes, after.nodes_seen, after.gpu_utilization) == (1, 1, None)


def test_a_hold_requeues_the_job_unless_it_may_not_be_rerun(cluster, sampler):
    ids = [cluster.sbatch(option, script=HUNG) for option in ("--requeue", "--no-requeue")]
    for job_id in ids:
        cluster.wait_for(job_id, "RUNNING")
    plain, final = sampler.sweep().jobs
    assert sampler.stop(plain, "hold") is None
    assert "disabled" in sampler.stop(final, "hold")
    assert cluster.wait_for(ids[0], "PENDING")["Priority"] == "0"
    assert sampler.look_again(plain) is None
    assert sampler.look_again(final).key == final.key


def test_a_booked_jobs_limit_is_its_request_and_it_is_not_taken_for_hung_in_a_shortage(cluster, sampler):
    booked, plain = submit_tagged(cluster, new_tag(), script=HUNG), cluster.sbatch("--mem=700", script=HUNG)
    cluster.scontrol("release", booked)
    for job_id in (booked, plain):
        cluster.wait_for(job_id, "RUNNING")
    for waiting_jobs in (1, 0):
        heartbeat = Heartbeat(int(time.time()) + 3600, "cgroups", 100, waiting_jobs)
        cluster.scontrol("update", "NodeName=node1", f"Comment={heartbeat}")
        found = [(job.memory_limit_bytes >> 20, job.suspended) for job in sampler.sweep().jobs]
        assert found == [(4000, bool(waiting_jobs)), (700, False)]


def test_steps_of_a_kind_that_one_node_cannot_show():
    steps = parse_steps(
        "7.0|n[1-2]|cpu=1-00:00:01,fs/disk=5,gres/gpuutil=80,mem=2048|fs/disk=6\n"
        "7.1|n1||\n8.0|n1|cpu=soon|\ncut sho"
    )
    assert {job_id: list(own) for job_id, own in steps.items()} == {"7": ["0"]}
    step = steps["7"]["0"]
    assert (step.nodes, step.cpu_seconds, step.io_bytes, step.gpu_utilization) == (
        ["n1", "n2"],
        86401,
        11,
        0.8,
    )


@pytest.mark.slow
def test_a_booked_job_is_stopped_like_any_other_and_outcomes_come_from_accounting(start_slurm):
    daemons = []

    def prepare(cluster):
        settings = QUICK | quick(cluster.folder / "inbox") | {"running.action": "cancel"}
        daemons.append(PrivateDaemon.beside(cluster, settings))

    cluster = start_slurm(prepare=prepare)
    with daemons[0] as daemon:
        daemon.start()
        booked = submit_tagged(cluster, new_tag(), "-J", "booked", script=HUNG)
        cluster.scontrol("release", booked)
        plain = cluster.sbatch("-J", "plain", script=HUNG, user="alice")
        for _ in range(2):
            cluster.sbatch("-J", "writing", script=WRITING, user="alice")

        def outcomes():
            with Store.open(daemon.store, create=False) as store:
                ended = {job.job: job for job in find_watched(store, ()) if job.state}
            return ended if len(ended) == 2 else None

        ended = wait_until(outcomes, "two outcomes", PATIENCE_SECONDS)
        assert (ended[plain].state, ended[plain].stop_result) == ("cancelled", "cancelled")
        assert (ended[booked].state, ended[booked].stop_result) == ("cancelled", "cancelled")
        assert ended[plain].flat_seconds >= 18
        assert ask(daemon, "phases", "-j", plain)["jobs"][0]["timeline"]
        assert "Traceback" not in daemon.log()
    cluster.cancel_all()


@pytest.mark.skipif(os.getuid() != 0, reason="needs several users")
def test_an_account_that_sstat_refuses_is_told_why(cluster, sampler, tmp_path):
    cluster.wait_for(cluster.sbatch(script=HUNG, user="alice"), "RUNNING")
    (tmp_path / "sstat").write_text(
        f'#!/bin/sh\nexec {shlex.join(as_user("bob"))} {shutil.which("sstat")} "$@"\n'
    )
    (tmp_path / "sstat").chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{tmp_path}:{os.environ['PATH']}"):
        (fault,) = wait_until(lambda: sampler.sweep().faults, "a refusal")
    assert "only to root and SlurmUser" in fault

"""The agent on a real Slurm that enforces no limit, where it goes by processes. tests/guest has cgroups."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from jobfit.agent.fallback import PATIENCE_SECONDS
from jobfit.core.tag import TagState
from testbed.agent import PrivateAgent
from testbed.slurm import slurm_version
from testbed.slurm_conf import NODE
from tests.support.booked_jobs import (
    NODE_CONF,
    book,
    ended,
    go,
    grow,
    has_waited,
    is_closed,
    log_of,
    reached,
    tag_state,
    wait,
    write_node_files,
)

SMALL_NODE = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=16 RealMemory=1000"


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return start_slurm((*NODE_CONF, SMALL_NODE), accounting=False, prepare=write_node_files)


@pytest.fixture
def agent(cluster):
    write_node_files(cluster)
    with PrivateAgent(cluster).start() as agent:
        yield agent
        cluster.cancel_all()
        if agent.process:
            wait(lambda: not is_closed(cluster, NODE), "the node to open")
        print(agent.log())


def shortage(cluster, name, *options):
    """A borrower that is stopped on its way to 700 MiB, and the job whose memory it needs."""
    lender = cluster.sbatch("--mem=600", script=grow(f"{name}-lender", 550), user="bob")
    reached(cluster, f"{name}-lender.550")
    script = f"echo started; {grow(name, 50, 500, 700)}; echo finished"
    borrower = book(cluster, script, "n900", 200, *options)
    reached(cluster, f"{name}.50")
    go(cluster, f"{name}.50")
    wait(lambda: has_waited(cluster, borrower), "the borrower to wait")
    go(cluster, f"{name}.500", f"{name}.700")
    return lender, borrower


@pytest.mark.parametrize(("request_word", "option"), [("n900", "--mem=900"), ("c450", "--mem-per-cpu=450")])
def test_a_job_sees_what_it_would_without_jobfit(cluster, agent, request_word, option):
    view = "/bin/sh -c 'echo node=$SLURM_MEM_PER_NODE cpu=$SLURM_MEM_PER_CPU'"
    script = f"""
        {view}; srun {view}; srun --export=NONE {view}; srun -n1 --mem=700 {view}
        srun -n1 --mem-per-cpu=333 {view}
        for each in 1 2; do srun -n1 --exact --mem=450 sh -c 'touch $0.$1; until [ -e $0.1 -a -e $0.2 ]; do
            sleep 0.2; done' side$SLURM_JOB_ID $each 2>/dev/null & done; wait
        # In a job that asked per CPU, 26.05 would have this step wait for ever.
        srun --immediate=5 --mem=901 true 2>/dev/null || echo refused
    """
    plain = cluster.sbatch(option, "-n2", script=script, user="alice")
    ended(cluster, plain)
    booked = book(cluster, script, request_word, 67, "-n2")
    assert ended(cluster, booked)["JobState"] == "COMPLETED"
    assert log_of(cluster, booked) == log_of(cluster, plain)
    *views, last = log_of(cluster, booked).splitlines()
    assert (len(views), len(set(views)), last) == (7, 1, "refused")


def test_a_job_that_a_booked_job_submits_is_not_taken_for_booked(cluster, agent):
    inner = f"{cluster.folder}/view; srun --mem=90 {cluster.folder}/view"
    ended(cluster, book(cluster, f"sbatch --wait --mem=100 -o inner.out --wrap='{inner}'"))
    assert (cluster.work / "inner.out").read_text().splitlines() == [
        "node=100 cpu= rss=102400 hard=102400",
        "node=100 cpu= rss=92160 hard=92160",
    ]


@pytest.mark.parametrize(
    ("tag", "logged"),
    [
        ("", "does not bear out"),
        ("jobfit1:00000000000000aa:n1000:100:t0:cut", "does not bear out"),  # Its user has set its memory.
        ("jobfit2:00000000000000aa:n1000:250:t0:cut", "a later jobfit"),
    ],
)
def test_a_claim_that_the_tag_does_not_bear_out_is_dropped(cluster, agent, tag, logged):
    job_id = book(cluster, "sleep 3; srun --mem=0 sh -c 'echo ${SLURM_JOBFIT_BOOKING-none}'", tag=tag)
    ended(cluster, job_id)
    assert log_of(cluster, job_id) == "none\n"
    assert any(f"job {job_id} " in line and logged in line for line in agent.log().splitlines())


def test_a_stranger_on_the_socket_is_logged_and_harms_no_job(cluster, agent):
    path = cluster.folder / f"agent/{NODE}.sock"
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(path))
        assert stranger.recv(100) == b""
    assert f"process {os.getpid()} of uid {os.getuid()}: it is in no job" in agent.log()
    noise = f'use IO::Socket::UNIX; $s = IO::Socket::UNIX->new("{path}"); print $s "x" x 9999; print <$s>'
    job_id = book(cluster, f"perl -e '{noise}'; srun --mem=900 printenv SLURM_MEM_PER_NODE")
    ended(cluster, job_id)
    assert log_of(cluster, job_id) == "1000\n"


def test_a_shortage_closes_the_node_and_is_resolved_by_waiting(cluster, agent):
    cluster.scontrol("update", f"NodeName={NODE}", "Comment=rack 7")
    lender, borrower = shortage(cluster, "patient")
    wait(lambda: is_closed(cluster, NODE), "the node to close")
    newcomer = cluster.sbatch("--mem=50", "--time=1", user="bob")
    wait(lambda: (word := agent.heartbeat()) and word.waiting_jobs, "the heartbeat to tell")
    wait(lambda: cluster.job(borrower)["TimeLimit"] != "00:30:00", "more time")
    assert cluster.job(newcomer)["JobState"] == "PENDING"
    assert not (cluster.work / "patient.700").exists()
    cluster.scontrol("update", f"NodeName={NODE}", "State=DRAIN", "Reason=bad disk")

    go(cluster, "patient-lender.550")
    assert [ended(cluster, job)["JobState"] for job in (lender, borrower)] == ["COMPLETED"] * 2
    assert log_of(cluster, borrower) == "started\nfinished\n"
    wait(lambda: not is_closed(cluster, NODE), "the node to open")
    shown = cluster.scontrol("show", "node", NODE)
    assert "Reason=bad disk" in shown and "DRAIN" in shown and "Comment=rack 7 jobfit-agent1:" in shown
    cluster.scontrol("update", f"NodeName={NODE}", "State=RESUME")
    assert ended(cluster, newcomer)["JobState"] == "COMPLETED"


def test_a_wait_is_bounded_and_the_evicted_job_is_not_rerun(cluster, agent):
    write_node_files(cluster, max_wait_seconds=4)
    wait(lambda: "has changed" in agent.log(), "the agent to read its settings")
    lender, borrower = shortage(cluster, "evicted")
    job = ended(cluster, borrower)
    assert (job["JobState"], job["Restarts"], tag_state(job)) == ("FAILED", "0", TagState.EVICTED)
    assert "jobfit: out of memory: evicted because node1 ran short" in log_of(cluster, borrower)
    assert "finished" not in log_of(cluster, borrower)
    go(cluster, "evicted-lender.550")
    assert ended(cluster, lender)["JobState"] == "COMPLETED"


def test_a_task_that_asked_to_be_requeued_is_booked_in_full_and_keeps_its_log(cluster, agent):
    write_node_files(cluster, max_wait_seconds=4)
    agent.stop()
    agent.start()
    lender, borrower = shortage(cluster, "again", "--requeue", "--array=7", "--output=again-%a.log")
    wait(lambda: tag_state(cluster.job(borrower)) is TagState.RESCUED, "the job to be restored")
    go(cluster, "again-lender.550")
    job = ended(cluster, borrower)
    assert (job["JobState"], job["Restarts"], job["MinMemoryNode"]) == ("COMPLETED", "1", "900M")
    assert "jobfit: out of memory" in (cluster.work / "again-7.log").read_text()
    assert (cluster.work / "again-7.log.rerun").read_text() == "started\nfinished\n"
    assert ended(cluster, lender)["JobState"] == "COMPLETED"


def test_the_first_log_outlasts_a_requeue_that_is_not_answered(cluster, agent, monkeypatch, tmp_path):
    real = shutil.which("scontrol")
    (tmp_path / "scontrol").write_text(
        f'#!/bin/sh\n{real} "$@" || exit\n[ "$1" != requeue ] || exec sleep 99\n'
    )
    (tmp_path / "scontrol").chmod(0o755)
    write_node_files(cluster, max_wait_seconds=4)
    agent.stop()
    with monkeypatch.context() as patch:
        patch.setitem(cluster.env, "PATH", f"{tmp_path}:{cluster.env['PATH']}")
        agent.start()
    lender, borrower = shortage(cluster, "slow", "--requeue", "--output=slow.log", "--error=slow.log")
    # This cluster would start it again within seconds, where a real one takes two minutes.
    cluster.scontrol("update", "PartitionName=main", "State=DOWN")
    try:
        wait(lambda: tag_state(cluster.job(borrower)) is TagState.RESCUED, "the job to be restored")
    finally:
        cluster.scontrol("update", "PartitionName=main", "State=UP")
    go(cluster, "slow-lender.550")
    assert [ended(cluster, job)["JobState"] for job in (lender, borrower)] == ["COMPLETED"] * 2
    assert "no answer" in agent.log()
    first = (cluster.work / ("slow.log" if slurm_version() >= (23, 11) else "slow.log.evicted")).read_text()
    assert first.startswith("started\n") and "finished" not in first
    assert (cluster.work / "slow.log.rerun").read_text() == "started\nfinished\n"


@pytest.mark.parametrize("by", ["successor", "fallback"])
def test_a_stopped_job_that_is_taken_for_a_new_run_is_woken(cluster, agent, by):
    """As when its first step ends while the agent is away."""
    lender, borrower = shortage(cluster, by)
    agent.stop(signal.SIGKILL)
    path = cluster.folder / f"agent/{NODE}.jobs/{borrower}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"run_id": 1}))
    go(cluster, f"{by}-lender.550")
    ended(cluster, lender)
    if by == "successor":
        agent.start()
    assert ended(cluster, borrower)["JobState"] == "COMPLETED"


def test_an_agent_that_starts_again_in_place_lets_go_of_a_starting_task():
    program = """if True:
        import os, subprocess
        from jobfit.agent.service import start_again
        from jobfit.agent.slurm.tasks import ExecTracer

        if "TASK" not in os.environ:
            task = subprocess.Popen(["sleep", "99"])
            os.environ["TASK"] = str(task.pid)
            assert ExecTracer().catch(task.pid, print)
            start_again()
        print(open(f"/proc/{os.environ['TASK']}/status").read())
        os.kill(int(os.environ["TASK"]), 9)
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "\nTracerPid:\t0\n" in ran.stdout


def test_a_restarted_agent_takes_over_a_waiting_job(cluster, agent):
    lender, borrower = shortage(cluster, "restart")
    agent.stop(signal.SIGKILL)
    agent.start()
    time.sleep(3)
    assert not (cluster.work / "restart.700").exists()
    go(cluster, "restart-lender.550")
    assert [ended(cluster, job)["JobState"] for job in (lender, borrower)] == ["COMPLETED"] * 2


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_an_agent_that_does_not_come_back_leaves_no_job_frozen(cluster, agent, fault):
    _, borrower = shortage(cluster, fault.name)
    agent.send(fault)
    assert ended(cluster, borrower)["JobState"] == "COMPLETED"
    assert f"silent for {PATIENCE_SECONDS} s" in agent.log()
    wait(lambda: agent.heartbeat().expiry_time == 0 and not is_closed(cluster, NODE), "the controller's word")
    agent.stop(signal.SIGKILL)
    agent.start()


def test_an_agent_that_fails_at_every_start_leaves_no_job_frozen(cluster, agent):
    _, borrower = shortage(cluster, "loop")
    agent.stop(signal.SIGKILL)
    socket_path = cluster.folder / f"agent/{NODE}.sock"
    socket_path.unlink()
    socket_path.mkdir()  # It cannot listen there.

    def fails_again():
        assert agent.run("run", check=False).returncode == 1
        return (cluster.work / "loop.700").exists()

    wait(fails_again, "the borrower to go on")
    assert ended(cluster, borrower)["JobState"] == "COMPLETED"
    socket_path.rmdir()
    agent.start()


def test_a_job_that_starts_with_no_agent_still_sees_its_request(cluster, agent):
    agent.stop()
    assert agent.heartbeat().expiry_time == 0
    (cluster.folder / f"agent/{NODE}.sock").unlink()
    job_id = book(cluster, "srun --mem=800 printenv SLURM_MEM_PER_NODE")
    assert ended(cluster, job_id)["JobState"] == "COMPLETED"
    assert log_of(cluster, job_id) == "1000\n"


def test_a_jobs_settings_for_perl_do_not_keep_it_from_the_agent(cluster, agent):
    """Only the agent can know that this claim is false."""
    settings = "PERL5OPT=-MMissing PERL_UNICODE=SDA PERLIO=:utf8 LC_ALL=xx_XX"
    script = f"sleep 3; {settings} SLURM_JOBFIT_BOOKING=$SLURM_JOB_ID:n900:100 srun --mem=0 env"
    job_id = cluster.sbatch("--mem=100", script=script, user="alice")
    assert ended(cluster, job_id)["JobState"] == "COMPLETED"
    assert "SLURM_JOBFIT_BOOKING" not in log_of(cluster, job_id)


def test_a_second_agent_is_refused(cluster, agent):
    second = agent.run("run", check=False)
    assert (second.returncode, second.stderr) == (
        1,
        f"jobfit-agent: an agent is already running for {NODE}\n",
    )

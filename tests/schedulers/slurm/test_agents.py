"""The real daemon books low only where real agents run, and follows what they do."""

import signal
from dataclasses import replace

import pytest

from jobfit.core.tag import TagState, put_wait
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm_conf import NODE
from tests.daemon.live import ENFORCE, fit, start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
CONF = (
    f"PartitionName=main Nodes={NODE} Default=YES MaxTime=30-0",
    "PartitionName=both Nodes=ALL MaxTime=30-0",
)
ASKED = f"{ASKED_MIB}M"


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(
        start_slurm, ENFORCE, CONF, more_nodes={"node2": "CPUs=8 RealMemory=64000"}
    )
    teach(daemon, [("alice", name) for name in ("sim", "evicted")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def submit(cluster, *options, name="sim"):
    return cluster.sbatch(f"-J{name}", *OPTIONS, *options, script="sleep 300", user="alice")


def wait_until_booked(cluster, job_id, is_booked=True):
    def is_so():
        job = cluster.job(job_id)
        return (job["MinMemoryNode"] != ASKED) == job["AdminComment"].endswith(":cut") == is_booked

    wait_until(is_so, f"job {job_id} to be {'booked' if is_booked else 'restored'}")


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_waiting_jobs_have_their_requests_while_an_agent_is_gone_even_in_a_pause(site, cluster, end):
    daemon, agent = site[1], cluster.agents["node2"]
    here, anywhere = submit(cluster, "--hold"), submit(cluster, "--hold", "-pboth")
    wait_until_booked(cluster, anywhere)
    daemon.run("pause")
    agent.stop(end)
    try:
        wait_until_booked(cluster, anywhere, False)
        assert tag_of(cluster, here).is_cut
        wait_until(lambda: 'jobfit_nodes{agent="dead"} 1' in daemon.metrics(), "the metric")
        daemon.run("resume")
        later = submit(cluster, "--hold", "-pboth")
        assert not tag_of(cluster, later).is_cut
        wait_until(lambda: "node node2: its agent" in daemon.run("explain", later, check=False).stdout, "why")
    finally:
        daemon.run("resume")
        agent.start()
    for job_id in (anywhere, later):
        wait_until_booked(cluster, job_id)


def test_waiting_jobs_have_their_requests_while_the_configuration_breaks_the_promise(site, cluster):
    job_id, conf = submit(cluster, "--hold"), cluster.conf
    wait_until_booked(cluster, job_id)
    cluster.configure([*conf, "VSizeFactor=110"])
    try:
        wait_until_booked(cluster, job_id, False)
        assert "no_promise" in [hold.rule for hold in site[1].status().holds]
    finally:
        cluster.configure(conf)
    wait_until_booked(cluster, job_id)


def test_a_job_from_a_plugin_that_does_not_pass_its_request_on_is_not_booked(site):
    assert fit(site[1]).tag.endswith(":cut")
    assert fit(site[1], carries_request=False).tag.endswith(":kept")


def test_waits_and_an_eviction_are_audited_once_and_the_requeued_job_gets_its_request(site, cluster):
    """The test writes the tag as an agent would that died before it had restored the job."""
    daemon, job_id = site[1], submit(cluster, name="evicted")
    cluster.wait_for(job_id, "RUNNING")
    tag = tag_of(cluster, job_id)

    def audited():
        changes = daemon.json("audit", "-j", job_id)
        return [(each["action"], each["detail"]) for each in changes if each["action"] != "fit"]

    for seconds in (5, 40):
        cluster.scontrol("update", f"JobId={job_id}", f"AdminComment={put_wait(str(tag), seconds)}")
        waited = ("memory_wait", f"waited {seconds} s for memory")
        wait_until(lambda waited=waited: audited() == [waited], "the wait to be audited")
    evicted = put_wait(str(replace(tag, state=TagState.EVICTED)), 40)
    cluster.scontrol("update", f"JobId={job_id}", f"AdminComment={evicted}")
    wait_until(lambda: len(audited()) == 2, "the eviction to be audited")

    daemon.stop()
    cluster.scontrol("requeuehold", job_id)
    daemon.start()
    wait_until(lambda: len(audited()) >= 3, "the job to be restored")
    assert [action for action, _ in audited()] == ["memory_wait", "evict", "leave"]
    assert (cluster.job(job_id)["MinMemoryNode"], tag_of(cluster, job_id).state) == (ASKED, TagState.RESCUED)

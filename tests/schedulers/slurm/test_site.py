"""What a real controller and its accounting say of themselves."""

import time
from dataclasses import replace

import pytest

from jobfit.agent.slurm.heartbeat import Heartbeat
from jobfit.core.records.queue import Update
from jobfit.core.records.site import Partition
from jobfit.core.tag import TagState
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.agents import read_agents
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.units import DAY, GIB, HOUR, MIB
from testbed.isolation import wait_until
from testbed.slurm import slurm_version
from testbed.slurm_conf import BOOKING_CONF
from tests.support.tagged_jobs import (
    needs_users,
    new_tag,
    per_cpu,
    per_node,
    record_of,
    resized,
    submit_tagged,
    with_plugin,
)

pytestmark = needs_users
CONF = [
    *BOOKING_CONF,
    "AccountingStorageEnforce=limits,qos",
    "MaxMemPerNode=900000",
    "NodeName=node1 NodeAddr=127.0.0.1 CPUs=64 RealMemory=1048576",
    "NodeName=small NodeAddr=127.0.0.2 CPUs=8 RealMemory=16000 MemSpecLimit=1000 State=DOWN",
    "PartitionName=main Nodes=node1 Default=YES MaxTime=INFINITE",
    "PartitionName=mixed Nodes=ALL Hidden=YES DefMemPerNode=3000 MaxMemPerCPU=2000 DefaultTime=90 MaxTime=2-0"
    " OverSubscribe=EXCLUSIVE DefMemPerGPU=8000 QOS=normal TRESBillingWeights=CPU=2,Mem=0.25G",
]


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return with_plugin(start_slurm, CONF[1:])


@pytest.fixture
def scheduler(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    yield Slurm(SlurmSettings())
    if cluster.conf != [line.replace("{folder}", str(cluster.folder)) for line in CONF]:
        cluster.configure(CONF)
    cluster.cancel_all()


def sacctmgr(cluster, line):
    cluster.run("sacctmgr", "--immediate", *line.split())


def test_a_stock_site(scheduler):
    site = scheduler.site()
    assert (site.cluster, site.default_partition, site.promise_faults) == ("testbed", "main", ())
    assert site.version.startswith("{}.{:02}".format(*slurm_version()))
    assert (site.schedules_memory, site.peak_method) == (True, "linux,noshared")
    assert not any([site.federated, site.time_min_is_soft, site.peaks_include_cache])
    assert site.partitions == {
        "main": Partition(
            default_memory=per_cpu(1000),
            max_memory=per_node(900000),
            smallest_node_bytes=1024 * GIB,
            largest_node_bytes=1024 * GIB,
            largest_node_cpus=64,
            agent_fault="node node1: it has no agent",
        ),
        "mixed": Partition(
            default_memory=per_node(3000),
            defaults_to_memory_per_gpu=True,
            max_memory=per_cpu(2000),
            default_time_seconds=90 * 60,
            max_time_seconds=2 * DAY,
            smallest_node_bytes=15000 * MIB,
            largest_node_bytes=1024 * GIB,
            largest_node_cpus=64,
            exclusive=True,
            agent_fault="each of node1, small: it has no agent",
            qos="normal",
            billing_per_cpu=2,
            billing_per_gib=0.25,
        ),
    }


def test_a_site_that_differs(cluster, scheduler):
    changes = ["VSizeFactor=110", "JobAcctGatherParams=UsePss", "PriorityFlags=MAX_TRES"]
    changes += ["PriorityType=priority/multifactor", "SchedulerParameters=time_min_as_soft_limit"]
    cluster.configure([*CONF, *changes])
    site = scheduler.site()
    assert site.billing_is_max
    assert ["VSizeFactor" in fault for fault in site.promise_faults] == [True]
    assert site.peak_method == "linux,usepss"
    assert site.time_min_is_soft == (slurm_version() >= (23, 11))
    for lines in (["SlurmctldParameters=enable_stepmgr", "PrologFlags=Contain"], ["TaskProlog=/bin/true"]):
        cluster.configure([*CONF, *changes, *lines])
        assert not scheduler.site().time_min_is_soft


def test_reservations(cluster, scheduler):
    assert scheduler.site().reservations == ()
    asked = time.time()
    cluster.scontrol(
        "create", "reservation=work", "start=now+1hour", "duration=120", "users=root", "nodes=node1"
    )
    [reservation] = scheduler.site().reservations
    cluster.scontrol("delete", "reservation=work")
    assert asked + HOUR - 2 < reservation.start_time < time.time() + HOUR + 2
    assert reservation.end_time - reservation.start_time == 2 * HOUR


def test_a_node_that_is_closed_for_a_shortage_leaves_the_site_as_it_was(cluster, scheduler):
    before = scheduler.site()
    cluster.scontrol(
        "create", "reservation=jobfit-node1", "start=now", "duration=5", "users=root", "nodes=node1"
    )
    try:
        wait_until(lambda: "RESERVED" in cluster.scontrol("show", "node", "node1"), "the reservation")
        assert [agent.node for agent in read_agents(SlurmSettings()) if agent.is_closed] == ["node1"]
        site = scheduler.site()
        assert (site.reservations, site.destinations["main"]) == ((), before.destinations["main"])
    finally:
        cluster.scontrol("delete", "reservation=jobfit-node1")


def test_heartbeats_are_read_beside_any_other_text(cluster, scheduler):
    live, dead = (Heartbeat(int(time.time()) + seconds, "cgroups", 7, 1) for seconds in (HOUR, -1))
    cases = [
        ("node1", f"rack 4 | MemSpecLimit=1048000\nNodeName=x 雪 {'x' * 300} {live}", "live"),
        ("node1", f"not-{live}", "none"),
        ("node1", str(dead), "dead"),
        ("node1", str(replace(live, sent_time=1)), "dead"),  # The node has booted since.
        ("node1", str(replace(live, state="cgroup_v1")), "faulty"),
        ("node1", str(replace(live, state="from_the_future")), "faulty"),
        ("small", str(dead), "away"),
        ("small", str(replace(dead, state="hard_limit")), "faulty"),
    ]
    # Only the Comment is the agent's.
    cluster.scontrol("update", "NodeName=small", "State=DRAIN", f"Reason=Comment={live} {live}")
    try:
        assert [agent.status for agent in read_agents(SlurmSettings())] == ["none", "none"]
        for node, comment, status in cases:
            cluster.scontrol("update", f"NodeName={node}", f"Comment={comment}")
            (agent,) = (agent for agent in read_agents(SlurmSettings()) if agent.node == node)
            assert (agent.status, agent.fault is None) == (status, status in ("live", "away")), comment
            assert scheduler.site().partitions["main"].largest_node_bytes == 1024 * GIB
        cluster.scontrol("update", "NodeName=node1", f"Comment={live}")
        site = scheduler.site()
        assert site.partitions["main"].agent_fault is None
        assert (
            site.partitions["mixed"].agent_fault
            == "node small: its cgroup.conf makes the booking a hard limit"
        )
        cluster.scontrol("update", "NodeName=node1", f"Comment={Heartbeat(live.expiry_time + 60, 'cgroups')}")
        assert scheduler.site() == site
    finally:
        cluster.scontrol("update", "NodeName=node1,small", "Comment=")


def test_limits_are_found_where_they_are_set_and_where_they_are_inherited(cluster, scheduler):
    for line in (
        "add qos small MaxTRESPerUser=mem=8G MaxWall=600",
        "add qos jobs MaxTRES=mem=1500,billing=2048 MaxTRESMins=mem=2T MinTRES=mem=10",
        "add qos cpus GrpTRES=cpu=8",
        "add account faculty GrpTRES=mem=100G",
        "add account institute parent=faculty MaxWall=300 MaxTRES=mem=5G",
        "add account lab parent=institute",
        "modify user bob set MaxTRESPerNode=mem=1G",
    ):
        sacctmgr(cluster, line)
    site = scheduler.site()
    per_job = {
        "MaxTRES mem": 1500 * MIB,
        "MaxTRES billing": 2048,
        "MaxTRESMins mem": 2048 * GIB,
        "MinTRES mem": 10 * MIB,
    }
    assert site.qos_limits == {"small": {}, "jobs": per_job}
    inherited = {"MaxTRES mem": 5 * GIB}
    assert site.account_limits == {"faculty": {}, "institute": inherited, "lab": inherited}
    assert site.user_limits == {"bob": {"science": {"MaxTRESPerNode mem": GIB}}}
    assert site.shortest_wall_limit_seconds == 5 * HOUR
    assert site.fallback_qos == {"normal"}
    sacctmgr(cluster, "modify user bob set qos=small")
    assert scheduler.site().fallback_qos == {"normal", "small"}

    cluster.configure([line for line in CONF if "Enforce" not in line])
    site = scheduler.site()
    assert (site.qos_limits, site.shortest_wall_limit_seconds) == ({}, None)


def test_no_update_of_ours_lifts_a_limit(cluster, scheduler):
    sacctmgr(cluster, "add qos capped GrpTRES=mem=4500")
    sacctmgr(cluster, "modify user alice set qos+=capped")
    wait_until(lambda: "capped" in cluster.scontrol("show", "assoc_mgr", "flags=qos"), "the new QOS")
    holder = wait_until(
        lambda: cluster.run(
            "sbatch",
            "--parsable",
            "--qos=capped",
            "--mem=2000",
            "--wrap",
            "sleep 200",
            user="alice",
            check=False,
        ).stdout.strip(),
        "alice to have the QOS",
    )
    cluster.wait_for(holder, "RUNNING")
    ours, operators = (
        submit_tagged(cluster, new_tag(), "--qos=capped", script="sleep 200") for _ in range(2)
    )

    for mib in (200, 3000):
        update = resized(record_of(scheduler, ours), mib)
        assert scheduler.update([update]) == [None]
        job = record_of(scheduler, ours)
        assert (job.memory, job.tag) == (per_node(mib), update.tag)
    cluster.scontrol("release", ours)
    wait_until(lambda: cluster.job(ours)["Reason"] == "QOSGrpMemLimit", "the limit to hold the booking back")
    cluster.scontrol("hold", ours)
    restored = job.tag.restored(TagState.UNDONE)
    assert scheduler.update([Update(job, restored)]) == [None]
    job = record_of(scheduler, ours)
    assert (job.memory, job.tag) == (per_node(4000), restored)
    cluster.scontrol("release", ours)
    wait_until(lambda: cluster.job(ours)["Reason"] == "QOSGrpMemLimit", "the limit to hold the job back")

    # This is what a plain update would have done.
    cluster.scontrol("update", f"JobId={operators}", "MinMemoryNode=4000")
    cluster.scontrol("release", operators)
    cluster.wait_for(operators, "RUNNING")
    assert cluster.job(ours)["JobState"] == "PENDING"


def test_an_array_under_a_limit_is_rebooked_as_one_record(cluster, scheduler):
    sacctmgr(cluster, "modify qos normal set MaxTRESPerUser=mem=100G")
    array = submit_tagged(cluster, new_tag(per_cpu(2000)), "--array=1-50", "-c2")
    update = resized(record_of(scheduler, array), 300)
    assert scheduler.update([update]) == [None]
    job = record_of(scheduler, array)
    assert (job.tasks, job.memory, job.tag) == (50, per_cpu(300), update.tag)


def test_nothing_is_guessed_while_slurmdbd_is_down(cluster, scheduler):
    cluster.stop("slurmdbd")
    try:
        with pytest.raises(SchedulerError, match="sacctmgr"):
            scheduler.site()
    finally:
        cluster.start("slurmdbd")

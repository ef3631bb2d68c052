"""What a real controller and its accounting say of themselves."""

import os
import time

import pytest

from jobfit.records.site import Partition
from jobfit.schedulers.interface import SchedulerError, Update
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings.slurm import SlurmSettings
from jobfit.tag import TagState
from jobfit.units import DAY, GIB, HOUR, MIB
from testbed.isolation import add_user, wait_until
from testbed.slurm import slurm_version
from testbed.slurm_conf import PLUGIN_CONF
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
    *PLUGIN_CONF,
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
    return with_plugin(start_slurm, CONF[2:])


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
    assert (site.cluster, site.default_partition, site.rescue_faults) == ("testbed", "main", ())
    assert site.version.startswith("{}.{:02}".format(*slurm_version()))
    assert (site.requeues_by_default, site.schedules_memory, site.peak_method) == (True, True, "linux")
    assert not any([site.federated, site.kills_whole_step, site.time_min_is_soft, site.peaks_include_cache])
    assert site.partitions == {
        "main": Partition(
            default_memory=per_cpu(1000),
            max_memory=per_node(900000),
            smallest_node_bytes=1024 * GIB,
            largest_node_bytes=1024 * GIB,
            largest_node_cpus=64,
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
            qos="normal",
            billing_per_cpu=2,
            billing_per_gib=0.25,
        ),
    }


def test_a_site_that_differs(cluster, scheduler):
    changes = ["JobRequeue=0", "KillOnBadExit=1", "JobAcctGatherParams=UsePss", "PriorityFlags=MAX_TRES"]
    changes += ["PriorityType=priority/multifactor", "SchedulerParameters=time_min_as_soft_limit"]
    cluster.configure([*CONF, *changes])
    site = scheduler.site()
    assert (site.requeues_by_default, site.kills_whole_step, site.billing_is_max) == (False, True, True)
    assert site.peak_method == "linux,usepss"
    assert site.time_min_is_soft == (slurm_version() >= (23, 11))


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


def test_limits_are_found_where_they_are_set_and_where_they_are_inherited(cluster, scheduler):
    for line in (
        "add qos small MaxTRESPerUser=mem=8G MaxWall=600",
        "add qos cpus GrpTRES=cpu=8",
        "add account faculty GrpTRES=mem=100G",
        "add account institute parent=faculty MaxWall=300",
        "add account lab parent=institute",
        "modify user bob set MaxTRESPerNode=mem=1G",
    ):
        sacctmgr(cluster, line)
    site = scheduler.site()
    assert site.memory_limited_qos == {"small"}
    assert site.memory_limited_accounts == {"faculty", "institute", "lab"}
    assert site.memory_limited_users == {"bob"}
    assert site.shortest_wall_limit_seconds == 5 * HOUR
    assert not site.unnamed_qos_may_be_limited
    sacctmgr(cluster, "modify user bob set qos=small")
    assert scheduler.site().unnamed_qos_may_be_limited

    cluster.configure([line for line in CONF if "Enforce" not in line])
    site = scheduler.site()
    assert (site.memory_limited_qos, site.shortest_wall_limit_seconds) == (frozenset(), None)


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

    job = record_of(scheduler, ours)
    assert "limit" in scheduler.update([resized(job, 3000)])[0]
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


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("EpilogSlurmctld=/bin/true", "is not jobfit's"),
        ("JobAcctGatherType=jobacct_gather/none", "does not collect the memory"),
        ("JobAcctGatherFrequency=task=0", "not sampled"),
    ],
)
def test_what_rules_out_a_rescue(cluster, scheduler, line, fault):
    key = line.partition("=")[0]
    cluster.configure([*(each for each in CONF if not each.startswith(key)), line])
    [found] = scheduler.site().rescue_faults
    assert fault in found


def test_an_epilog_for_another_field_rules_out_a_rescue(scheduler):
    [found] = Slurm(SlurmSettings(tag_field="comment")).site().rescue_faults
    assert "looks for the tag in admin_comment" in found


@pytest.mark.parametrize(
    ("name", "mode", "fault"),
    [
        ("jobfit/epilog", 0o644, "not executable"),
        ("jobfit", 0o700, "may not run"),
    ],
)
def test_an_epilog_that_cannot_be_run_rules_out_a_rescue(cluster, scheduler, name, mode, fault):
    (cluster.folder / name).chmod(mode)
    try:
        [found] = scheduler.site().rescue_faults
    finally:
        (cluster.folder / name).chmod(0o755)
    assert fault in found


def test_a_daemon_without_rights_rules_out_a_rescue(cluster, scheduler, monkeypatch):
    # Only the question "who am I?" is answered for bob: he cannot run this interpreter.
    uid = add_user("bob").pw_uid
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    for level, faults in (("None", 1), ("Operator", 1), ("Admin", 0)):
        cluster.run("sacctmgr", "-i", "modify", "user", "bob", "set", f"AdminLevel={level}", check=False)
        assert sum("bob lacks" in fault for fault in scheduler.site().rescue_faults) == faults


def test_a_missed_rescue_is_made_up_for(cluster, scheduler):
    cluster.configure([line for line in CONF if "Epilog" not in line])
    tag = new_tag()
    failed = submit_tagged(cluster, tag, script='test "$SLURM_MEM_PER_NODE" = 4000')
    fine = submit_tagged(cluster, new_tag())
    cluster.scontrol("release", f"{failed},{fine}")
    cluster.wait_for(failed, "FAILED")
    cluster.wait_for(fine, "COMPLETED")
    assert "no EpilogSlurmctld" in scheduler.rescue(record_of(scheduler, failed))

    cluster.configure(CONF)
    assert "has not failed" in scheduler.rescue(record_of(scheduler, fine))
    assert scheduler.rescue(record_of(scheduler, failed)) is None
    assert record_of(scheduler, failed).tag == tag.restored(TagState.RESCUED)
    cluster.wait_for(failed, "COMPLETED")


def test_nothing_is_guessed_while_slurmdbd_is_down(cluster, scheduler):
    cluster.stop("slurmdbd")
    try:
        with pytest.raises(SchedulerError, match="sacctmgr"):
            scheduler.site()
    finally:
        cluster.start("slurmdbd")

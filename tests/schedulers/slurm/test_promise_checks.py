"""What breaks the promise, on a real cluster: for all its jobs, or for those of one partition."""

import os
import time

import pytest

from jobfit.agent.slurm.heartbeat import Heartbeat
from jobfit.schedulers.slurm.checks import promise_checks
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.cluster import agent_checks
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings
from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.isolation import add_user
from testbed.slurm_conf import BOOKING_CONF
from tests.support.tagged_jobs import needs_users

CONF = (*BOOKING_CONF, "PartitionName=trial Nodes=node1 Default=YES", "PartitionName=main Nodes=ALL")


@pytest.fixture(scope="module")
def started(start_slurm):
    return start_slurm(CONF, more_nodes={"node2": "CPUs=8 RealMemory=16000"}, prepare=PrivateDaemon.beside)


@pytest.fixture
def cluster(started, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", started.env["SLURM_CONF"])
    conf = started.conf
    yield started
    if started.conf != conf:
        started.configure(CONF)


def faults(**settings):
    settings = SlurmSettings(**settings)
    found = [check for check in promise_checks(Configuration.read(settings), settings) if check.is_fault]
    assert all(check.mend for check in found)
    return [check.text for check in found]


def agents(**policy):
    settings = Settings.model_validate({"policy": policy})
    return [
        (check.verdict, check.text) for check in agent_checks(Configuration.read(settings.slurm), settings)
    ]


def test_a_cluster_that_is_set_up_has_no_fault(cluster):
    assert faults() == []
    [found] = faults(tag_field="comment")
    assert "look for the tag in admin_comment" in found


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("JobAcctGatherParams=UsePss,OverMemoryKill", "OverMemoryKill would kill"),
        ("VSizeFactor=110", "VSizeFactor would limit"),
        ("TaskProlog=/bin/true", "is not jobfit's"),
        ("TaskProlog=/none", "cannot read the TaskProlog"),
        ("CliFilterPlugins=user_defaults", "lua is not among"),
        ("EpilogSlurmctld={folder}/jobfit/epilog", "of jobfit 0.1.0"),
        ("JobAcctGatherType=jobacct_gather/none", "does not collect the memory"),
        ("JobAcctGatherFrequency=task=0", "not sampled"),
    ],
)
def test_a_line_of_slurm_conf_that_breaks_the_promise(cluster, line, fault):
    key = line.partition("=")[0]
    cluster.write("jobfit/epilog", "#!/bin/sh\n# jobfit-epilog tag_field=admin_comment\n", 0o755)
    cluster.configure([*(each for each in CONF if not each.startswith(key)), line])
    [found] = faults()
    assert fault in found


@pytest.mark.parametrize(
    ("name", "spoil", "fault"),
    [
        ("jobfit/task-prolog", lambda path: path.chmod(0o750), "not every user may run"),
        ("jobfit/srun.lua", lambda path: path.unlink(), "cannot read"),
        (
            "cli_filter.lua",
            lambda path: path.write_text(path.read_text().replace("pcall", "-- pcall")),
            "does not load",
        ),
    ],
)
def test_a_file_that_breaks_the_promise(cluster, name, spoil, fault):
    path = cluster.folder / name
    text, mode = path.read_text(), path.stat().st_mode & 0o777
    spoil(path)
    try:
        [found] = faults()
    finally:
        cluster.write(name, text, mode)
    assert fault in found


@needs_users
def test_a_daemon_without_rights(cluster, monkeypatch):
    # Only the question "who am I?" is answered for bob: he cannot run this interpreter.
    uid = add_user("bob").pw_uid
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    for level, count in (("None", 1), ("Operator", 1), ("Admin", 0)):
        cluster.run("sacctmgr", "-i", "modify", "user", "bob", "set", f"AdminLevel={level}", check=False)
        assert sum("bob lacks" in fault for fault in faults()) == count
    assert any("does not let uid" in fault for fault in faults(tag_field="comment"))


def test_a_trial_on_one_partition(cluster):
    no_agent = "jobs in main keep their full request, because of node node2: it has no agent"
    booked = ("ok", "jobs can be booked in trial: each node has its agent")
    assert [verdict for verdict, _ in agents()] == ["note"]
    assert [verdict for verdict, _ in agents(user_modes={"alice": "enforce"})] == ["fault"]

    with PrivateAgent(cluster).start():
        assert agents(partition_modes={"trial": "enforce"}) == [booked, ("note", no_agent)]
        assert agents(user_modes={"alice": "enforce"}) == [booked, ("note", no_agent)]
        assert agents(mode="enforce") == [booked, ("fault", no_agent)]

        # This machine cannot boot with cgroup v1, so that word is written for its agent.
        cluster.scontrol(
            "update", "NodeName=node2", f"Comment={Heartbeat(int(time.time()) + 600, 'cgroup_v1')}"
        )
        assert agents(mode="enforce")[1][1].endswith("node2: it limits memory by cgroup v1")
    assert ("fault", "jobs in main, trial keep their full request, because of node node1") in [
        (verdict, text.partition(":")[0]) for verdict, text in agents()
    ]
    cluster.scontrol("update", "NodeName=node2", "Comment=")


@pytest.mark.parametrize(("percent", "is_fault"), [("100000.0%", True), ("110.0%", False)])
def test_a_lifted_limit_needs_an_agent_on_every_node(cluster, percent, is_fault):
    # A private cluster cannot use cgroups, so these lines are put before what it prints.
    lines = f"TaskPlugin = task/cgroup\nConstrainRAMSpace = yes\nAllowedRAMSpace = {percent}\n"
    configuration = Configuration.parse(lines + cluster.scontrol("show", "config"))
    found = [check for check in agent_checks(configuration, Settings()) if check.name == "cgroup_conf"]
    assert [check.is_fault and "node2" in check.text for check in found] == [True] * is_fault

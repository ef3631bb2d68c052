"""Faults to inflict on a running site. Each lasts for its `with` block, and checks what the daemon says."""

import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from jobfit.units import DAY
from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.job_stream import SMALL_NODE, SMALL_NODE_MIB, USERS, JobStream
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF, NODE

# One job in twenty is built to outgrow its booking. Under the usual budget the daemon would book far less.
SETTINGS = {
    "policy.mode": "enforce",
    "sizing.risk_budget": 0.15,
    # Nor would it go on booking jobs that fill most of the small node, and outgrow their booking every time.
    "sizing.eviction_budget": 0.05,
    "daemon.accounting_seconds": 2,
    "daemon.refit_seconds": 3,
    "agent.heartbeat_seconds": 3,
}
_PARTITIONS = (
    f"PartitionName=main Nodes={NODE} Default=YES MaxTime=30-0",
    f"PartitionName={SMALL_NODE} Nodes={SMALL_NODE} MaxTime=30-0",
)
_STOPS = ("accounting_stale", "site_unknown", "no_promise", "no_agent")
# A test may not set the machine's clock, and libfaketime breaks Python's sleep.
_FAKE_CLOCK = """
import pathlib, time
real_time = time.time
time.time = lambda: real_time() + int(pathlib.Path({offset!r}).read_text())
"""


@contextmanager
def running_site(jobs_per_second, growing_families, shortages, settings=None):
    """Gives a cluster with `agents`, a daemon whose store has a small disk, and a stream not yet started."""
    small = {SMALL_NODE: f"CPUs=4 RealMemory={SMALL_NODE_MIB}"}
    cluster = PrivateSlurm((*BOOKING_CONF, *_PARTITIONS), users=USERS, more_nodes=small)
    disk = cluster.make_folder("disk")
    daemon = PrivateDaemon.beside(
        cluster, {**SETTINGS, "daemon.store": f"{disk}/jobfit.db", **(settings or {})}
    )
    with ExitStack() as stack:
        stack.enter_context(cluster)
        subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", "size=200m", "disk", disk], check=True)
        stack.callback(subprocess.run, ["umount", "-n", "--lazy", disk])
        cluster.agents = {node: stack.enter_context(PrivateAgent(cluster, node)) for node in (NODE, *small)}
        for agent in cluster.agents.values():
            agent.start()
        stream = JobStream(cluster, daemon, jobs_per_second, growing_families, shortages)
        stack.enter_context(daemon).start(wait=False)
        # It learns at a low priority, so on a busy machine that takes long.
        daemon.wait_for(lambda status: status.ready, "the daemon to learn", timeout_seconds=600)
        wait_for_recovery(daemon)
        yield cluster, daemon, stream


def inflict(fault, cluster, daemon, stream, jobs):
    """While a job waits for memory, and for as long as it takes to submit that many more."""
    stream.during = fault.__name__
    with stream.shortage(cluster.agents[SMALL_NODE]) as finish_borrower, fault(cluster, daemon):
        stream.wait_for_more(jobs)
        if fault in (agents_killed, agents_hung):
            finish_borrower()  # With no agent to end its wait, it must not stay stopped.
    wait_for_recovery(daemon)


def logs(cluster, daemon):
    return daemon.log() + "".join(agent.log() for agent in cluster.agents.values())


def wait_for_recovery(daemon):
    """Until every task has worked since now, and neither the cluster nor a node holds bookings back."""
    since = time.time()

    def is_well(status):
        fresh = {task.name for task in status.tasks if since < task.last_success_time <= time.time()}
        stopped = any(hold.rule in _STOPS for hold in status.holds)
        return status.ready and not stopped and fresh >= {"storage", "accounting", "queue", "feed"}

    daemon.wait_for(is_well, "the daemon to recover")


def _wait_for_complaint(daemon, words):
    daemon.wait_for(lambda status: any(words in task.error for task in status.tasks), f"{words!r} in status")


@contextmanager
def daemon_killed(cluster, daemon):
    daemon.stop(signal.SIGKILL)
    yield
    daemon.start()


@contextmanager
def daemon_frozen(cluster, daemon):
    daemon.send(signal.SIGSTOP)
    yield
    daemon.send(signal.SIGCONT)


def _wait_for_dead_agents(cluster, daemon):
    def has_noticed(status):
        is_held = any(hold.rule == "no_agent" for hold in status.holds)
        return is_held and status.nodes.dead_agents == len(cluster.agents)

    daemon.wait_for(has_noticed, "the daemon to miss the agents")


@contextmanager
def agents_killed(cluster, daemon):
    for agent in cluster.agents.values():
        agent.stop(signal.SIGKILL)
    _wait_for_dead_agents(cluster, daemon)
    yield
    for agent in cluster.agents.values():
        agent.start()


@contextmanager
def agents_hung(cluster, daemon):
    for agent in cluster.agents.values():
        agent.send(signal.SIGSTOP)
    _wait_for_dead_agents(cluster, daemon)
    yield
    for agent in cluster.agents.values():
        agent.send(signal.SIGCONT)


@contextmanager
def agents_restarted(cluster, daemon):
    """As at an upgrade."""
    for agent in cluster.agents.values():
        agent.stop()
        agent.start()
    yield


@contextmanager
def controller_restarted(cluster, daemon):
    # Slurm itself never launches a job that it starts while shutting down.
    cluster.scontrol("update", "PartitionName=main", "State=DOWN")
    time.sleep(1)
    cluster.restart("slurmctld")
    cluster.scontrol("update", "PartitionName=main", "State=UP")
    yield


@contextmanager
def accounting_down(cluster, daemon):
    cluster.stop("slurmdbd")
    _wait_for_complaint(daemon, "sacct")
    yield
    cluster.start("slurmdbd")


@contextmanager
def disk_full(cluster, daemon):
    ballast = Path(daemon.store).with_name("ballast")
    # SQLite reuses its log, so that is emptied first, or the daemon might never need a new block.
    with closing(sqlite3.connect(daemon.store, timeout=60)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass
    _wait_for_complaint(daemon, "disk is full")
    yield
    ballast.unlink()


@contextmanager
def store_locked(cluster, daemon):
    with closing(sqlite3.connect(daemon.store, timeout=60)) as store:
        store.execute("BEGIN EXCLUSIVE")
        _wait_for_complaint(daemon, "is locked")
        yield


@contextmanager
def store_corrupt(cluster, daemon):
    store, backup = Path(daemon.store), cluster.folder / "backup.db"
    backup.unlink(missing_ok=True)
    daemon.run("store", "backup", backup)
    for path in (store, Path(f"{store}-wal")):
        with path.open("r+b") as file:
            file.write(os.urandom(path.stat().st_size))
    yield
    daemon.stop()
    refusal = daemon.run("serve", check=False)
    assert refusal.returncode == 1 and "is corrupt" in refusal.stderr, refusal
    for path in store.parent.glob(f"{store.name}*"):
        path.unlink()
    shutil.move(backup, store)
    daemon.start()


@contextmanager
def model_corrupt(cluster, daemon):
    daemon.stop()
    with closing(sqlite3.connect(daemon.store)) as store, store:
        (snapshot,) = store.execute("SELECT snapshot FROM snapshots").fetchone()
        middle = len(snapshot) // 2
        store.execute(
            "UPDATE snapshots SET snapshot = ?", [snapshot[:middle] + bytes(64) + snapshot[middle + 64 :]]
        )
    complaints = daemon.log().count("stored engine is unusable")
    daemon.start(wait=False)
    yield
    daemon.wait_for(lambda status: status.ready, "the daemon to learn afresh", timeout_seconds=600)
    assert daemon.log().count("stored engine is unusable") == complaints + 1, daemon.log()


@contextmanager
def clock_jumps(cluster, daemon):
    """The daemon's clock goes a day ahead, two days back, and right again."""
    offset = cluster.write("clock", "+0\n")
    (cluster.folder / "fake").mkdir(exist_ok=True)
    cluster.write("fake/sitecustomize.py", _FAKE_CLOCK.format(offset=str(offset)))
    daemon.stop()
    paths = filter(None, (f"{cluster.folder}/fake", os.environ.get("PYTHONPATH")))
    daemon.start(prefix=["env", f"PYTHONPATH={os.pathsep.join(paths)}"])

    def jump(seconds):
        cluster.write("clock.new", f"{seconds:+}\n").rename(offset)

        def has_read_accounting(status):
            times = [task.last_success_time for task in status.tasks if task.name == "accounting"]
            return times and abs(times[0] - time.time() - seconds) < 600

        daemon.wait_for(has_read_accounting, f"accounting to be read {seconds} s off")

    jump(DAY)
    yield
    jump(-DAY)
    jump(0)


@contextmanager
def second_daemon(cluster, daemon):
    folder = cluster.folder / "second"
    folder.mkdir(exist_ok=True)
    with PrivateDaemon(folder, {**SETTINGS, "daemon.store": daemon.store}, cluster.env) as second:
        second.start(wait=False)
        second.wait_for(lambda status: [hold.rule for hold in status.holds] == ["standby"], "standby")
        yield
        assert daemon.status().ready and not second.status().ready


RESTARTING_FAULTS = (daemon_killed, store_corrupt, model_corrupt, clock_jumps)
OTHER_FAULTS = (
    agents_killed,
    daemon_frozen,
    controller_restarted,
    agents_hung,
    accounting_down,
    disk_full,
    agents_restarted,
    store_locked,
    second_daemon,
)

"""A real `jobfit-agent` on a node of a private cluster."""

import signal
import subprocess
import sys
from pathlib import Path

from jobfit.agent.slurm.heartbeat import find_heartbeat
from testbed.isolation import wait_until
from testbed.slurm_conf import NODE

AGENT = str(Path(sys.executable).with_name("jobfit-agent"))


class PrivateAgent:
    """The cluster needs BOOKING_CONF, and the files that `jobfit plugin` writes."""

    def __init__(self, cluster, node=NODE):
        self.cluster = cluster
        self.node = node
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, wait=True):
        before = self.heartbeat() if wait else None
        with (self.cluster.folder / f"agent-{self.node}.log").open("a") as log:
            argv = [AGENT, "run", "--node", self.node]
            self.process = subprocess.Popen(argv, env=self.cluster.env, stdout=log, stderr=log)

        def has_spoken():
            if self.process.poll() is not None:
                raise RuntimeError(f"the agent ended:\n{self.log()}")
            heartbeat = self.heartbeat()
            return heartbeat and heartbeat.expiry_time and heartbeat != before

        if wait:
            wait_until(has_spoken, "the agent's heartbeat")
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self.process:
            self.send(signal_number)
            self.send(signal.SIGCONT)
            self.process.wait(60)
            self.process = None

    def send(self, signal_number):
        self.process.send_signal(signal_number)

    def run(self, *arguments, check=True):
        return self.cluster.run(AGENT, *arguments, "--node", self.node, check=check)

    def heartbeat(self):
        return find_heartbeat(self.cluster.scontrol("show", "node", self.node).replace("Comment=", " "))

    def log(self):
        return (self.cluster.folder / f"agent-{self.node}.log").read_text()


class PoolAgent(PrivateAgent):
    """On the execute node of a private pool, which has the file of `jobfit-agent setup`."""

    def __init__(self, pool):
        super().__init__(pool, "localhost")
        pool.env["JOBFIT_AGENT_SCHEDULER"] = "htcondor"

    def start(self):
        return super().start(wait=False)

    def advertised(self, expression):
        """Evaluated on the partitionable slot, as the collector has it."""
        return self.cluster.run("condor_status", "slot1@localhost", "-af", expression).stdout.strip()

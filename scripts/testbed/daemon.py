"""A real `jobfit serve`, started and stopped as an admin would."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from testbed.isolation import free_port, is_isolated, wait_until

JOBFIT = str(Path(sys.executable).with_name("jobfit"))
# Short rounds, so that tests need not wait long.
QUICK = {"daemon.accounting_seconds": 1, "daemon.refit_seconds": 1, "agent.heartbeat_seconds": 5}


class PrivateDaemon:
    """`settings` are config keys, as {"policy.mode": "enforce"}. With no `env`, it follows no scheduler."""

    def __init__(self, folder, settings=None, env=None):
        self.folder = Path(folder)
        self.config = self.folder / "jobfit.toml"
        self.env = {**(env or os.environ), "JOBFIT_CONFIG": str(self.config)}
        self.settings = {
            "daemon.store": str(self.folder / "jobfit.db"),
            "daemon.socket": str(self.folder / "jobfit.sock"),
            "daemon.metrics": f"127.0.0.1:{free_port()}" if is_isolated() else "",
            "daemon.scheduler": "slurm" if env else "none",
            "agent.folder": str(self.folder / "agent"),
            "running.enabled": False,
            "forecast.enabled": False,
        }
        self.process = None
        self.configure(settings or {})
        self.store = self.settings["daemon.store"]
        self.socket = Path(self.settings["daemon.socket"])

    @classmethod
    def beside(cls, cluster, settings=None):
        """For a PrivateSlurm, whose folder gets the plugin's files."""
        group = {"daemon.socket_group": cluster.slurm_user} if os.getuid() == 0 else {}
        daemon = cls(cluster.folder, {**group, **(settings or {})}, cluster.env)
        daemon.run("plugin", cluster.folder)
        return daemon

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def configure(self, settings):
        """Rewrites the file. A running daemon needs `send(SIGHUP)`."""
        self.settings.update(settings)
        self.config.write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items())
        )

    def start(self, wait=True, prefix=()):
        with (self.folder / "jobfit.log").open("a") as log:
            self.process = subprocess.Popen([*prefix, JOBFIT, "serve"], env=self.env, stdout=log, stderr=log)
        if wait:
            self.wait_for(lambda status: status.ready, "the daemon to be ready")
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self.process is None:
            return None
        self.send(signal_number)
        self.send(signal.SIGCONT)
        code = self.process.wait(60)
        self.process = None
        return code

    def send(self, signal_number):
        self.process.send_signal(signal_number)

    def status(self):
        with Client(self.socket) as client:
            return client.status()

    def wait_for(self, condition, what, timeout_seconds=90):
        """Until `condition(status)` holds."""

        def check():
            if self.process.poll() is not None:
                raise RuntimeError(f"the daemon ended:\n{self.log()}")
            try:
                status = self.status()
            except JobfitError:
                return None
            return status if condition(status) else None

        return wait_until(check, what, timeout_seconds)

    def wait_until_learned(self):
        """A first start on a long history is ready twice: with its latest runs, and then with all."""
        wait_until(lambda: "ready on" in self.log(), "the daemon to be ready")
        if "learned meanwhile" in self.log():
            wait_until(lambda: "ready on" in self.log().partition("history is learned")[2], "the rest", 3600)
        return self

    def wait_until_cutting(self):
        return self.wait_for(lambda status: status.ready and not status.holds, "nothing to hold cuts back")

    def run(self, *arguments, check=True):
        """A jobfit command, under this daemon's configuration."""
        result = subprocess.run([JOBFIT, *map(str, arguments)], env=self.env, capture_output=True, text=True)
        if check and result.returncode:
            raise RuntimeError(f"jobfit {arguments[0]} failed: {result.stdout}{result.stderr}")
        return result

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.settings['daemon.metrics']}/metrics", timeout=30) as response:
            return response.read().decode()

    def log(self):
        return (self.folder / "jobfit.log").read_text()

    def process_ids(self):
        """The daemon's own, then its descendants'."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        found = [self.process.pid]
        for known in found:
            found.extend(child for child, parent in parents.items() if parent == known)
        return found

    def cpu_seconds(self):
        """Of all its processes, those that have ended too."""
        ticks = 0
        for process_id in self.process_ids():
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self, lasting_only=False):
        """Of all its processes, with shared pages counted once. Those that train or fold are not lasting."""
        total = 0
        for process_id in self.process_ids():
            with contextlib.suppress(OSError, TypeError):
                if lasting_only and os.getpriority(os.PRIO_PROCESS, process_id) > os.nice(0):
                    continue
                total += int(
                    re.search(r"Pss: +(\d+)", Path(f"/proc/{process_id}/smaps_rollup").read_text())[1]
                )
        return total * 1024

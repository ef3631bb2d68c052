"""A real Slurm cluster, in a temporary folder. It runs only under `scripts/isolated`."""

import functools
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.isolation import add_user, free_port, wait_until
from testbed.servers import PrivateServers
from testbed.slurm_conf import NODE, mariadb_options, node_lines, slurm_conf, slurmdbd_conf

ENDED_STATES = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "DEADLINE")


@functools.cache
def slurm_version() -> tuple[int, int]:
    printed = subprocess.run(["slurmd", "-V"], capture_output=True, text=True, check=True).stdout
    year, month = re.findall(r"\d+", printed)[:2]
    return int(year), int(month)


def has_auth_slurm() -> bool:
    """From 25.05, sackd can serve a socket that only one cluster's commands find."""
    library = Path(shutil.which("slurmd") or "/").resolve().parents[1] / "lib"
    plugins = (*library.glob("slurm/auth_slurm.so"), *library.glob("*/slurm-wlm/auth_slurm.so"))
    return slurm_version() >= (25, 5) and bool(plugins) and os.getuid() == 0


def hog(mib: int, seconds: float = 3) -> str:
    """A shell command that holds this much memory, for long enough that accounting sees it."""
    return f"perl -e 'vec($held, {mib} * 1048576 - 1, 8) = 1; select undef, undef, undef, {seconds}'"


class PrivateSlurm(PrivateServers):
    """Use it as `with PrivateSlurm() as cluster:`.

    `conf` lines replace the defaults of the same key, and `{folder}` in them is the cluster's folder. Files
    such as job_submit.lua go into `folder`, between making the cluster and starting it. A `user` of None is
    whoever runs this, who is an administrator. `more_nodes` has the slurm.conf fields of each node beside
    the first, by name. Without `munge` it has auth/slurm, and a sackd.
    """

    quick_signal = signal.SIGKILL

    def __init__(
        self,
        conf: Sequence[str] = (),
        *,
        users: Sequence[str] = ("alice", "bob"),
        accounting: bool = True,
        name: str = "testbed",
        more_nodes: Mapping[str, str] | None = None,
        munge: bool = True,
    ) -> None:
        self.name = name if munge else f"{name}{free_port()}"  # sackd's socket is found by it.
        self._authority = "munged" if munge else "sackd"
        self.users = tuple(users)
        self.accounting = accounting
        self._own_user = pwd.getpwuid(os.getuid()).pw_name
        self.slurm_user = "slurm" if os.getuid() == 0 else self._own_user
        self._more_nodes = dict(more_nodes or {})
        self._node_of = {"slurmd": NODE} | {f"slurmd-{node}": node for node in self._more_nodes}
        database = ("mariadb", "slurmdbd") if accounting else ()
        super().__init__("slurm-", (self._authority, *database, "slurmctld", *self._node_of))
        self.ports = {daemon: free_port() for daemon in self.daemons if daemon != self._authority}
        self._has_associations = False
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("SLURM", "SBATCH"))
        }
        self.env = inherited | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        if not munge:
            self.env["SLURM_SACK_SOCKET"] = f"/run/slurm-{self.name}/sack.socket"
        for user in (self.slurm_user, *users):
            add_user(user)
        self._lay_out()
        self.configure(conf)

    def _lay_out(self) -> None:
        self.make_folder("spool")
        shutil.chown(self.make_folder("state"), self.slurm_user)
        self.write("munge.key", os.urandom(64).hex(), 0o600)
        shutil.chown(self.write("slurm.key", os.urandom(64).hex(), 0o600), self.slurm_user)
        if slurm_version() >= (23, 11):
            self.write("cgroup.conf", "CgroupPlugin=disabled\n")
        if self.accounting:
            text = slurmdbd_conf(self.folder, self.ports, self.slurm_user, self._auth_lines()[:2])
            shutil.chown(self.write("slurmdbd.conf", text, 0o600), self.slurm_user)

    def _auth_lines(self) -> list[str]:
        if self._authority == "munged":
            return ["AuthType=auth/munge", f"AuthInfo=socket={self.folder}/munge.sock,cred_expire=5"]
        # The sockets of Slurm's other daemons have fixed names, where every other test would find them.
        return ["AuthType=auth/slurm", "AuthInfo=disable_sack,cred_expire=5", "CredType=cred/slurm"]

    def configure(self, conf: Sequence[str]) -> None:
        """Write slurm.conf anew, and restart the daemons that have read it."""
        self.conf = [line.replace("{folder}", str(self.folder)) for line in conf]
        auth = [] if self._authority == "munged" else self._auth_lines()
        lines = [*auth, *node_lines(self.folder, self._more_nodes, self.ports), *self.conf]
        text = slurm_conf(self.folder, self.name, self.ports, self.slurm_user, self._own_user, lines)
        self.write("slurm.conf", text)
        for daemon in ("slurmctld", *self._node_of):
            if daemon in self.processes:
                self.restart(daemon)

    def close(self) -> None:
        try:
            if all(self.is_running(daemon) for daemon in (self._authority, "slurmctld", "slurmd")):
                self.cancel_all()
        finally:
            super().close()

    def start(self, daemon: str) -> None:
        if daemon == "mariadb" and not (self.folder / "mariadb").exists():
            self._make_database()
        user = self.slurm_user if daemon in ("sackd", "slurmdbd", "slurmctld") else None
        self._launch(daemon, self._command_line(daemon), user, self.env, self.folder / f"{daemon}.log")
        self._wait_for_start(daemon, lambda: self._answers(daemon))
        if daemon == "slurmdbd" and not self._has_associations:
            self._add_associations()

    def restart(self, daemon: str) -> None:
        self.stop(daemon)
        self.start(daemon)

    def log(self, daemon: str = "slurmctld") -> str:
        return (self.folder / f"{daemon}.log").read_text(errors="replace")

    def _make_database(self) -> None:
        self.make_folder("mariadb-tmp", 0o777)
        self.run("mariadb-install-db", *mariadb_options(self.folder, self._own_user), "--skip-test-db")
        # slurmdbd would make its database after a failed connection, whose handle it then uses again.
        # Debian 13's libmariadb fails every query on such a handle.
        (self.folder / "mariadb/slurm_acct_db").mkdir()

    def _add_associations(self) -> None:
        self.run("sacctmgr", "-i", "add", "cluster", self.name)
        self.run("sacctmgr", "-i", "add", "account", "science")
        if self.users:
            self.run("sacctmgr", "-i", "add", "user", ",".join(self.users), "account=science")
        self._has_associations = True

    def _command_line(self, daemon: str) -> list[str]:
        folder = self.folder
        if daemon == "munged":
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            return ["munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files]
        if daemon == "sackd":
            folder = Path(self.env["SLURM_SACK_SOCKET"]).parent
            folder.mkdir(exist_ok=True)
            shutil.chown(folder, self.slurm_user)
            return ["env", f"RUNTIME_DIRECTORY={folder}", "sackd", "-D", "--disable-reconfig"]
        if daemon == "mariadb":
            where = ["--bind-address=127.0.0.1", f"--port={self.ports[daemon]}", f"--socket={folder}/db.sock"]
            return ["mariadbd", *mariadb_options(folder, self._own_user), *where, "--skip-grant-tables"]
        if node := self._node_of.get(daemon):
            return ["slurmd", "-D", "-N", node]
        return [daemon, "-D"]

    def _answers(self, daemon: str) -> bool:
        if daemon == "munged":
            return self.run("munge", "-n", "-S", self.folder / "munge.sock", check=False).returncode == 0
        if daemon == "sackd":
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(self.env["SLURM_SACK_SOCKET"]) == 0
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.ports[daemon])) != 0:
                return False
        if daemon == "mariadb":
            return True
        if node := self._node_of.get(daemon):
            state = self.run("sinfo", "-h", "-n", node, "-o", "%T").stdout
            return "unknown" not in state and "*" not in state
        question = ["sacctmgr", "show", "cluster"] if daemon == "slurmdbd" else ["sinfo"]
        return self.run(*question, check=False).returncode == 0

    def sbatch(
        self,
        *options: str,
        script: str = "true",
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Submit a script and give the job's id. Its output goes to `work`."""
        text = script if script.startswith("#!") else f"#!/bin/sh\n{script}\n"
        return self.run("sbatch", "--parsable", *options, user=user, stdin=text, env=env).stdout.strip()

    def scontrol(self, *arguments: str, user: str | None = None) -> str:
        return self.run("scontrol", *arguments, user=user).stdout

    def job(self, job_id: str) -> dict[str, str]:
        """The fields of `scontrol show job`, for the first record of that id."""
        fields: dict[str, str] = {}
        for line in self.scontrol("show", "job", job_id).strip().split("\n\n")[0].splitlines():
            key, _, value = line.strip().partition("=")
            if key.endswith("Comment"):
                fields[key] = value
            else:
                fields.update(re.findall(r"(\S+?)=(\S*)", line))
        return fields

    def sacct(self, job_id: str, fields: str, *options: str) -> list[dict[str, str]]:
        """A row for each attempt and step. `-X` leaves out the steps."""
        argv = ["sacct", "-DPn", "--delimiter=\x1f", "--noconvert", "-j", job_id, "-o", fields, *options]
        rows = self.run(*argv).stdout.splitlines()
        return [dict(zip(fields.split(","), row.split("\x1f"), strict=True)) for row in rows]

    def wait_for(self, job_id: str, *states: str, timeout_seconds: float = 120) -> dict[str, str]:
        """The job's fields, once it is in one of these states, or else once it has ended."""

        def reached() -> dict[str, str] | None:
            job = self.job(job_id)
            return job if job["JobState"] in (states or ENDED_STATES) else None

        try:
            return wait_until(reached, f"job {job_id} to be {' or '.join(states) or 'over'}", timeout_seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self.job(job_id)}\n{self.log_tail('slurmctld')}") from None

    def cancel_all(self) -> None:
        def is_empty() -> bool:
            job_ids = self.run("squeue", "-ah", "-o", "%F").stdout.split()
            if job_ids:
                self.run("scancel", *set(job_ids), check=False)
            return not job_ids

        wait_until(is_empty, "the queue to empty")

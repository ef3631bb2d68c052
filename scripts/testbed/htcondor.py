"""A real HTCondor pool of one machine, in a temporary folder. It runs only under `scripts/isolated`."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.htcondor_conf import condor_config, schedd_config
from testbed.isolation import add_user, free_port, wait_until
from testbed.servers import PrivateServers

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
Ad = dict[str, Any]


@dataclass(frozen=True, order=True)
class Release:
    version: tuple[int, ...]
    folder: Path

    def __str__(self) -> str:
        return ".".join(map(str, self.version))


def releases() -> list[Release]:
    """Those that `scripts/get-htcondor` has unpacked, oldest first."""
    cache = Path(os.environ.get("JOBFIT_HTCONDOR") or f"/var/tmp/jobfit-htcondor-{os.getuid()}")
    files = cache.glob("[!.]*/version")
    return sorted(Release(tuple(map(int, file.read_text().split("."))), file.parent) for file in files)


class PrivatePool(PrivateServers):
    """Use it as `with PrivatePool(releases()[-1]) as pool:`.

    `conf` lines and the files in `config_dir` outrank the defaults. A schedd is known to the pool as
    NAME@localhost, and a `schedd` of None is the first. A `user` of None is whoever runs this, who is an
    administrator; root cannot submit. Without `execute`, jobs only wait.
    """

    quick_signal = signal.SIGQUIT

    def __init__(
        self,
        release: Release,
        conf: Sequence[str] = (),
        *,
        schedds: Sequence[str] = ("ap1",),
        execute: bool = True,
        quick: bool = True,
    ) -> None:
        super().__init__("pool-", ("collector", *schedds, *(("startd", "negotiator") if execute else ())))
        self.release = release
        self.schedds = tuple(schedds)
        self._owner = add_user("condor") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
        self._port = free_port()
        self.config_dir = self.make_folder("config.d")
        self.env = {key: value for key, value in os.environ.items() if "CONDOR" not in key.upper()} | {
            "CONDOR_CONFIG": str(self.folder / f"{self.schedds[0]}.config"),
            "CONDOR_IDS": f"{self._owner.pw_uid}.{self._owner.pw_gid}",
            "PATH": f"{release.folder}/usr/bin:{release.folder}/usr/sbin:{os.environ['PATH']}",
        }
        self._lay_out(quick)
        self.write("config.d/10-test.conf", "".join(f"{line}\n" for line in conf))

    def _lay_out(self, quick: bool) -> None:
        self.make_folder("keys")
        self.make_folder("tokens")
        for name in ("log", "spool", "execute", *self.schedds):
            shutil.chown(self.make_folder(name), self._owner.pw_uid, self._owner.pw_gid)
        self.write("keys/POOL", os.urandom(32).hex(), 0o600)
        text = condor_config(self.release.folder, self.folder, self._port, self._owner.pw_name, quick)
        self.write("condor_config", text)
        for name in self.schedds:
            self.write(f"{name}.config", schedd_config(self.folder, name))

    def start(self, daemon: str) -> None:
        kind = "schedd" if daemon in self.schedds else daemon
        config = self.folder / (f"{daemon}.config" if kind == "schedd" else "condor_config")
        port = self._port if kind == "collector" else free_port()
        argv, env = [f"condor_{kind}", "-f", "-p", str(port)], self.env | {"CONDOR_CONFIG": str(config)}
        self._launch(daemon, argv, None, env, self.folder / f"log/{daemon}.out")
        self._wait_for_start(daemon, lambda: self._answers(kind, port))

    def _answers(self, kind: str, port: int) -> bool:
        if kind in ("startd", "negotiator"):
            return True  # Jobs wait for these.
        found = self.run("condor_status", "-schedd", "-af", "MyAddress", check=False)
        return found.returncode == 0 if kind == "collector" else f":{port}" in found.stdout

    def restart(self, daemon: str) -> None:
        self.stop(daemon, self.quick_signal)
        self.start(daemon)

    def log(self, daemon: str) -> str:
        own_name = "StartLog" if daemon == "startd" else f"{daemon.capitalize()}Log"
        logs = [f"{daemon}.out", f"{daemon}.log", own_name]
        paths = [self.folder / "log" / log for log in logs]
        return "".join(path.read_text(errors="replace") for path in paths if path.exists())

    def run(
        self,
        *argv: str | Path,
        user: str | None = None,
        schedd: str | None = None,
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        config = {"CONDOR_CONFIG": str(self.folder / f"{schedd or self.schedds[0]}.config")}
        return super().run(*argv, user=user, stdin=stdin, env=config | dict(env or {}), check=check)

    def enrol(self, user: str) -> dict[str, str]:
        """Give a user a record on each schedd, and a token. Gives the environment in which to be that user.

        Current bindings refuse the FS method of a 23.9 schedd, whose `condor_qusers -add` adds nobody.
        """
        for schedd in self.schedds:
            if self.release.version >= (24,):
                self.run("condor_qusers", "-add", f"{user}@localhost", schedd=schedd)
            else:
                self.run("condor_rm", self.submit("hold = true", user=user, schedd=schedd), schedd=schedd)
        token = self.run("condor_token_create", "-identity", f"{user}@localhost").stdout
        env = self.env | {"_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}
        # A token counts only in a file of one's own, and root looks in another folder than users do.
        for kind, owner in (("DIRECTORY", add_user(user).pw_uid), ("SYSTEM_DIRECTORY", os.getuid())):
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            for path in (self.write(str(folder / "token"), token, 0o600), folder):
                os.chown(path, owner, -1)
            env[f"_CONDOR_SEC_TOKEN_{kind}"] = str(folder)
        return env

    def script(self, commands: str, name: str = "job") -> Path:
        """An executable of this name that runs these shell commands.

        It lasts a second at least. A claim's age is in whole seconds, so even with CLAIM_WORKLIFE = 0 a
        quicker job may hand its slot on to one of another size.
        """
        folder = Path(tempfile.mkdtemp(dir=self.work))
        folder.chmod(0o755)
        return self.write(str(folder / name), f"#!/bin/sh\n/bin/sleep 1\n{commands}\n", 0o755)

    def submit(
        self,
        *lines: str,
        script: str = "true",
        name: str = "job",
        count: int = 1,
        user: str = "alice",
        schedd: str | None = None,
    ) -> str:
        """Submit a cluster with these lines in its submit file, and give its first job's id, as 7.0."""
        text = "\n".join([f"executable = {self.script(script, name)}", *lines, f"queue {count}", ""])
        printed = self.run("condor_submit", "-terse", "-", user=user, schedd=schedd, stdin=text).stdout
        return printed.split()[0]

    def ads(self, *selection: str, schedd: str | None = None, tool: str = "condor_q") -> list[Ad]:
        """As `-json` prints them, so an expression is the text /Expr(...)/."""
        everyone = ["-allusers"] if tool == "condor_q" else []
        printed = self.run(tool, *everyone, *selection, "-json", schedd=schedd).stdout
        return json.loads(printed.strip() or "[]", strict=False)

    def job(self, job_id: str, schedd: str | None = None) -> Ad:
        """From the queue, or else from the history. Empty if it is in neither."""
        found = self.ads(job_id, schedd=schedd) or self.ads(job_id, schedd=schedd, tool="condor_history")
        return found[0] if found else {}

    def value(self, job_id: str, expression: str, schedd: str | None = None) -> str:
        """An expression evaluated on a queued job, as `condor_q -af` prints it."""
        return self.run("condor_q", job_id, "-af", expression, schedd=schedd).stdout.strip()

    def wait_for(
        self, job_id: str, *statuses: int, schedd: str | None = None, timeout_seconds: float = 120
    ) -> Ad:
        """The job's ad, once it has one of these statuses, or else once it has ended."""

        def reached() -> Ad | None:
            ad = self.job(job_id, schedd)
            return ad if ad.get("JobStatus") in (statuses or (REMOVED, COMPLETED)) else None

        try:
            return wait_until(reached, f"job {job_id} to be {statuses or 'over'}", timeout_seconds)
        except TimeoutError as error:
            log = self.log_tail(schedd or self.schedds[0])
            raise TimeoutError(f"{error}: {self.job(job_id, schedd)}\n{log}") from None

    def remove_all(self) -> None:
        for schedd in self.schedds:
            self.run("condor_rm", "-all", schedd=schedd, check=False)
        wait_until(lambda: not any(self.ads(schedd=name) for name in self.schedds), "the queues to empty")

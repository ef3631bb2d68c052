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
from typing import Any, Self

from testbed.htcondor_conf import condor_config, schedd_config
from testbed.isolation import add_user, free_port, private_folder, wait_until
from testbed.slurm import _LAUNCHER, CommandFailed, as_user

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


class PrivatePool:
    """`with PrivatePool(releases()[-1]) as pool:` starts it, and at the end stops it and removes its folder.

    `conf` lines and the files in `config_dir` outrank the defaults. A schedd is known to the pool as
    NAME@localhost, and a `schedd` of None is the first. A `user` of None is whoever runs this, who is an
    administrator; root cannot submit. Without `execute`, jobs only wait.
    """

    def __init__(
        self,
        release: Release,
        conf: Sequence[str] = (),
        *,
        schedds: Sequence[str] = ("ap1",),
        execute: bool = True,
        quick: bool = True,
    ) -> None:
        private_folder()
        self.release = release
        self.schedds = tuple(schedds)
        self.daemons = ("collector", *self.schedds, *(("startd", "negotiator") if execute else ()))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._owner = add_user("condor") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
        self._port = free_port()
        # Not under pytest's folder, which other users cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="pool-", dir="/tmp"))
        self.work = self.folder / "work"
        self.config_dir = self.folder / "config.d"
        self.env = {key: value for key, value in os.environ.items() if "CONDOR" not in key.upper()} | {
            "CONDOR_CONFIG": str(self.folder / f"{self.schedds[0]}.config"),
            "CONDOR_IDS": f"{self._owner.pw_uid}.{self._owner.pw_gid}",
            "PATH": f"{release.folder}/usr/bin:{release.folder}/usr/sbin:{os.environ['PATH']}",
        }
        self._lay_out(quick)
        self.write("config.d/10-test.conf", "".join(f"{line}\n" for line in conf))

    def _lay_out(self, quick: bool) -> None:
        for name in (".", "config.d", "keys", "tokens", "log", "spool", "execute", "work", *self.schedds):
            (self.folder / name).mkdir(exist_ok=True)
            (self.folder / name).chmod(0o777 if name == "work" else 0o755)
        for name in ("log", "spool", "execute", *self.schedds):
            shutil.chown(self.folder / name, self._owner.pw_uid, self._owner.pw_gid)
        self.write("keys/POOL", os.urandom(32).hex(), 0o600)
        text = condor_config(self.release.folder, self.folder, self._port, self._owner.pw_name, quick)
        self.write("condor_config", text)
        for name in self.schedds:
            self.write(f"{name}.config", schedd_config(self.folder, name))

    def write(self, name: str, text: str, mode: int = 0o644) -> Path:
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    def __enter__(self) -> Self:
        try:
            for daemon in self.daemons:
                self.start(daemon)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for daemon in reversed(self.daemons):
            self.stop(daemon, signal.SIGQUIT)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, daemon: str) -> None:
        """Start one of `daemons`, and wait until the pool knows of it."""
        kind = "schedd" if daemon in self.schedds else daemon
        config = self.folder / (f"{daemon}.config" if kind == "schedd" else "condor_config")
        port = self._port if kind == "collector" else free_port()
        with (self.folder / f"log/{daemon}.out").open("ab") as output:
            process = self.processes[daemon] = _LAUNCHER.submit(
                subprocess.Popen,
                ["setpriv", "--pdeathsig=QUIT", f"condor_{kind}", "-f", "-p", str(port)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self.env | {"CONDOR_CONFIG": str(config)},
                start_new_session=True,
            ).result()

        def is_up() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{daemon} did not start:\n{self.log(daemon)[-3000:]}")
            if kind in ("startd", "negotiator"):
                return True  # Jobs wait for these.
            found = self.run("condor_status", "-schedd", "-af", "MyAddress", check=False)
            return found.returncode == 0 if kind == "collector" else f":{port}" in found.stdout

        try:
            wait_until(is_up, f"{daemon} to start")
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log(daemon)[-3000:]}") from None

    def stop(self, daemon: str, signal_number: int = signal.SIGTERM) -> None:
        if process := self.processes.pop(daemon, None):
            process.send_signal(signal_number)
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def restart(self, daemon: str) -> None:
        self.stop(daemon, signal.SIGQUIT)
        self.start(daemon)

    def send(self, daemon: str, signal_number: int) -> None:
        self.processes[daemon].send_signal(signal_number)

    def log(self, daemon: str | None = None) -> str:
        name = daemon or self.schedds[0]
        logs = [f"{name}.out", f"{name}.log", {"startd": "StartLog"}.get(name, f"{name.capitalize()}Log")]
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
        """Run any command against this pool, in `work`."""
        config = {"CONDOR_CONFIG": str(self.folder / f"{schedd or self.schedds[0]}.config")}
        result = subprocess.run(
            [*as_user(user), *argv],
            input=stdin or "",
            capture_output=True,
            errors="surrogateescape",
            cwd=self.work,
            env=self.env | config | dict(env or {}),
            timeout=180,
            check=False,
        )
        if check and result.returncode != 0:
            raise CommandFailed(f"{argv} exited {result.returncode}: {result.stderr}{result.stdout}")
        return result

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
        """An executable of this name that runs these shell commands."""
        folder = Path(tempfile.mkdtemp(dir=self.work))
        folder.chmod(0o755)
        return self.write(str(folder / name), f"#!/bin/sh\n{commands}\n", 0o755)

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
            raise TimeoutError(f"{error}: {self.job(job_id, schedd)}\n{self.log(schedd)[-2000:]}") from None

    def remove_all(self) -> None:
        for schedd in self.schedds:
            self.run("condor_rm", "-all", schedd=schedd, check=False)
        wait_until(lambda: not any(self.ads(schedd=name) for name in self.schedds), "the queues to empty")

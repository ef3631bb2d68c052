"""A real PostgreSQL server in a temporary folder. It listens on a Unix socket there, and nowhere else."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from testbed.isolation import wait_until


class PrivatePostgresql:
    def __init__(self):
        self.psycopg = pytest.importorskip("psycopg")
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        if not found[-1]:
            pytest.skip("PostgreSQL's server is not installed")
        self._programs = Path(found[-1]).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="postgresql-", dir="/tmp"))
        self._numbers = itertools.count()
        self._as_owner = ["setpriv", "--pdeathsig=QUIT"]
        if os.getuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._as_owner += ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        options = ["--no-sync", "--auth=trust", "--username=jobfit", "--encoding=UTF8", "--locale=C"]
        argv = [*self._as_owner, self._programs / "initdb", *options, self.folder / "data"]
        subprocess.run(argv, cwd=self.folder, check=True, capture_output=True)
        self.start()

    def start(self):
        options = ["-D", self.folder / "data", "-k", self.folder, "-c", "listen_addresses=", "-F"]
        with (self.folder / "log").open("ab") as log:
            argv = [*self._as_owner, self._programs / "postgres", *options]
            self._process = subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log)
        is_ready = [self._programs / "pg_isready", "--quiet", "--host", self.folder, "--username=jobfit"]
        wait_until(lambda: subprocess.run(is_ready).returncode == 0, "PostgreSQL to start")

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def url(self, database):
        return f"postgresql://jobfit@/{database}?host={self.folder}"

    def new_database(self):
        name = f"store{next(self._numbers)}"
        with self.psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

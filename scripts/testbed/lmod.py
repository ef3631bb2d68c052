"""Real Lmod with the hook, and a node's and a collector's rsyslogd, which need `scripts/isolated`."""

import grp
import os
import re
import signal
import subprocess
from pathlib import Path

from testbed.isolation import as_user, free_port, wait_until

ROOT = Path(__file__).resolve().parents[2]
LMOD = "/usr/share/lmod/lmod/libexec/lmod"


def _run(*argv):
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True)


class PrivateLmod:
    """A module tree and the hook, in a folder that every user can read. `options` are lmod/install's."""

    def __init__(self, folder, *options):
        self.tree = Path(folder, "modulefiles")
        self.hook = Path(folder, "hook")
        self.tree.mkdir(parents=True)
        self.install(*options)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "MODULEPATH": str(self.tree),
            "LMOD_PACKAGE_PATH": str(self.hook),
        }
        # What a job script needs before it can say `module load`.
        self.prelude = f'module() {{ eval "$({LMOD} sh "$@")"; }}\n'

    def install(self, *options):
        _run(ROOT / "lmod/install", *options, self.hook)

    def set_deadline(self, milliseconds):
        config = self.hook / "config.lua"
        config.write_text(config.read_text().replace("milliseconds = 40,", f"milliseconds = {milliseconds},"))

    def add(self, full_name, body=""):
        path = self.tree / f"{full_name}.lua"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(body)
        return path

    def run(self, *arguments, user=None, env=None):
        """One command. Its standard output is what the shell would evaluate."""
        argv = [*as_user(user), LMOD, "sh", *arguments]
        return subprocess.run(argv, env=self.env | (env or {}), capture_output=True, timeout=120, check=False)


class PrivateSyslog:
    """The files of rsyslog/, with only their paths, host, port and group changed."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.socket = self.folder / "log.sock"
        self.log = self.folder / "log/modules.log"
        self.port = free_port()
        self.processes = {}
        _run(ROOT / "rsyslog/make-certificates", self.folder / "relp")
        for role in ("node", "collector"):
            (self.folder / role).mkdir()
            site = (
                f'global(workDirectory="{self.folder / role}")\nmodule(load="imuxsock" sysSock.use="off")\n'
            )
            (self.folder / f"{role}.conf").write_text(site + self._adapted(f"{role}.conf"))

    def _adapted(self, name):
        text = (ROOT / "rsyslog" / name).read_text()
        changes = {
            "/run/jobfit-modules/log": self.socket,
            "/var/log/jobfit/modules.log": self.log,
            "/etc/jobfit/relp": self.folder / "relp",
            "jobfit-collector.invalid": "127.0.0.1",
            "9819": self.port,
            'fileGroup="jobfit"': f'fileGroup="{grp.getgrgid(os.getgid()).gr_name}"',
            'resumeInterval="5"': 'resumeInterval="1"',
        }
        return re.sub("|".join(map(re.escape, changes)), lambda found: str(changes[found[0]]), text)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for role in list(self.processes):
            self.stop(role, signal.SIGKILL)

    def start(self, role):
        if role == "node":
            self.socket.unlink(missing_ok=True)
        argv = ["rsyslogd", "-n", "-iNONE", "-f", self.folder / f"{role}.conf"]
        with (self.folder / f"{role}.out").open("ab") as output:
            self.processes[role] = subprocess.Popen(argv, stdout=output, stderr=output)
        wait_until(self.socket.exists if role == "node" else self._is_listening, f"the {role}'s rsyslogd")

    def _is_listening(self):
        rows = (line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines())
        return any(row[1].endswith(f":{self.port:04X}") and row[3] == "0A" for row in rows)

    def stop(self, role, signal_number=signal.SIGTERM):
        process = self.processes.pop(role)
        process.send_signal(signal_number)
        process.send_signal(signal.SIGCONT)
        process.wait(60)

    def rotate(self):
        """As the daily logrotate would. There is no systemd here to signal the collector."""
        signal_it = f"kill -HUP {self.processes['collector'].pid}"
        text = self._adapted("logrotate.conf").replace(
            "systemctl kill --signal=HUP rsyslog.service", signal_it
        )
        (self.folder / "logrotate.conf").write_text(text)
        _run(
            "logrotate", "--force", "--state", self.folder / "logrotate.state", self.folder / "logrotate.conf"
        )
        descriptors = Path(f"/proc/{self.processes['collector'].pid}/fd")
        wait_until(
            lambda: not any(str(self.log) in os.path.realpath(each) for each in descriptors.iterdir()),
            "the collector to close its log",
        )

    def lines(self):
        return self.log.read_bytes().splitlines() if self.log.exists() else []

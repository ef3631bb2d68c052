"""A clean Debian with Slurm and Lmod, in namespaces of its own, on which packages are built and tried.

It needs root. The base is made once, in /var/tmp or under $JOBFIT_ROOTS; each machine is a layer over it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from testbed.isolation import wait_until

_SITE = "systemd dbus iproute2 ca-certificates munge mariadb-server slurmctld slurmd slurmdbd slurm-client"
# Fetched and not installed, so that apt must find them through the packages' own dependencies.
_WANTED_LATER = "python3 libgomp1 lua-posix lmod man-db bash-completion"
_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}

# As a container manager does it: no devices, and no way to change the kernel's settings.
_ENTER = """
cd "$1"
mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root
cd root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys 2>/dev/null || true
mount -t tmpfs -o mode=755 dev dev
for name in null zero full random urandom tty; do cp -a /dev/$name dev; done
mkdir dev/pts dev/shm
ln -s /proc/self/fd dev/fd
ln -s pts/ptmx dev/ptmx
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
pivot_root . mnt
umount --lazy /mnt
shift 2
[ "$1" = sleep ] || mount -t cgroup2 cgroup2 /sys/fs/cgroup
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_read,-audit_control "$@"
"""


def base_root(suite):
    root = Path(os.environ.get("JOBFIT_ROOTS", "/var/tmp"), f"jobfit-site-{suite}")
    if (root / "made").exists():
        return root
    subprocess.run(["debootstrap", "--variant=minbase", suite, root], check=True, capture_output=True)
    # A machine that reaches its registries through a proxy trusts the proxy's certificate.
    if (certificates := Path("/usr/local/share/ca-certificates")).is_dir():
        shutil.copytree(certificates, root / certificates.relative_to("/"), dirs_exist_ok=True)
    later = _WANTED_LATER if suite == "bookworm" else f"{_WANTED_LATER} condor"  # Debian 12 has none.
    script = f"""
        echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/quick
        echo 'APT::Install-Recommends false; APT::Get::Assume-Yes true;' >/etc/apt/apt.conf.d/quick
        printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod 755 /usr/sbin/policy-rc.d
        mount -t proc proc /proc
        apt-get update; apt-get install {_SITE}; apt-get clean; apt-get install --download-only {later}
        systemctl disable slurmctld slurmd slurmdbd
        rm /usr/sbin/policy-rc.d; touch /made"""
    alone = ["unshare", "--mount", "--pid", "--fork", "chroot", root]
    subprocess.run([*alone, "sh", "-euc", script], check=True, env=os.environ | _ENV)
    return root


class Debian:
    """With `booted`, systemd runs it and it has only loopback. Else it idles, on this machine's network."""

    def __init__(self, suite, *, booted):
        self._base = base_root(suite)
        self._booted = booted
        self._folder = Path(tempfile.mkdtemp(prefix="jobfit-layer-", dir=self._base.parent))
        self._cgroup = None

    def __enter__(self):
        for name in ("upper", "work", "root"):
            (self._folder / name).mkdir(mode=0o755)
        argv = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--kill-child"]
        init = ["sleep", "infinity"]
        if self._booted:
            self._cgroup = _own_cgroup() / self._folder.name
            self._cgroup.mkdir()
            join = ["sh", "-euc", 'echo $$ >"$0/cgroup.procs"; exec "$@"', self._cgroup]
            argv, init = [*join, *argv, "--net", "--cgroup"], ["/lib/systemd/systemd"]
        enter = ["sh", "-euc", _ENTER, "-", self._folder, self._base]
        self._process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *argv, *enter, *init],
            env=_ENV | {"container": "jobfit-test"},
            stdin=subprocess.DEVNULL,
        )
        try:
            self._init = wait_until(lambda: self._child_named(Path(init[0]).name), "the machine to start")
            if self._booted:
                wait_until(lambda: self.succeeds("systemctl is-active multi-user.target"), "it to boot", 300)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        if cgroup := self._cgroup:
            wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "it to end")
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()
        shutil.rmtree(self._folder)

    def _child_named(self, name):
        found = subprocess.run(["pgrep", "-xP", str(self._process.pid), name], capture_output=True, text=True)
        return found.stdout.strip()

    def path(self, inside):
        """For this process to read or write. An absolute link in it would lead out of the machine."""
        return Path(f"/proc/{self._init}/root{inside}")

    def run(self, script, *, check=True):
        """What a shell script of root's printed, with its errors."""
        result = self._run(script)
        if check and result.returncode:
            raise RuntimeError(f"`{script}` exited {result.returncode}:\n{result.stdout}")
        return result.stdout

    def succeeds(self, script):
        return self._run(script).returncode == 0

    def _run(self, script):
        # Proxies and pip's settings are the caller's.
        inherited = {} if self._booted else os.environ
        return subprocess.run(
            ["nsenter", "--target", self._init, "--all", "sh", "-ec", f"cd /root\n{script}"],
            env={**inherited, **_ENV},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def _own_cgroup():
    """In the unified hierarchy, which is all that systemd needs."""
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True)
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(mounts.stdout.split()[0] + own)

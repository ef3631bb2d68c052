"""The packages on a clean Debian, as docs/install.md has it. The tests are one story, and run in order.

    sudo .venv/bin/pytest -m slow tests/packaging/test_install.py

It builds the checkout's HEAD, and needs the network for that; the machine that installs has none.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from jobfit.core.tag import REHEARSAL_ID
from testbed.debian import Debian
from testbed.isolation import is_isolated, wait_until
from testbed.slurm import hog
from testbed.slurm_conf import slurm_conf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(os.getuid() != 0 or is_isolated(), reason="it needs root, and the network"),
]

CHECKOUT = Path(__file__).resolve().parents[2]
SUITE = os.environ.get("JOBFIT_SUITE", "trixie")
POOL = """\
use ROLE : Personal
use FEATURE : PartitionableSlot
NETWORK_INTERFACE = 127.0.0.1
BASE_CGROUP =
CLAIM_WORKLIFE = 0
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 2
"""


def build(folder):
    """Two releases of the debs, and the rpms with what rpm says of them."""
    with Debian(SUITE, booted=False) as builder, tempfile.TemporaryDirectory() as clone:
        subprocess.run(["git", "clone", "-q", CHECKOUT, clone], check=True)
        shutil.copytree(clone, builder.path("/root/source"))
        builder.run("""
            apt-get -qq update; apt-get -qq install python3-venv rpm
            cd source; packaging/build --fast; packaging/build --fast --release 2 deb
            for rpm in dist/*.rpm; do rpm -qp --requires --scripts --list $rpm >$rpm.txt; done""")
        shutil.copytree(builder.path("/root/source/dist"), folder, dirs_exist_ok=True)


def start_slurm(site):
    """By Debian's own units, and in Debian's own folders."""
    ports = {"slurmctld": 6817, "slurmd": 6818, "slurmdbd": 6819}
    own = [
        "JobAcctGatherParams=NoShared",
        "AuthInfo=cred_expire=5",
        "StateSaveLocation=/var/lib/slurm/slurmctld",
    ]
    has_cgroups = site.succeeds("grep -w memory /sys/fs/cgroup/cgroup.controllers | grep -qw cpuset")
    own += ["ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup"] if has_cgroups else []
    conf = slurm_conf(Path("/var/lib/slurm"), "site", ports, "slurm", "root", own)
    conf = re.sub(r"(?m)^(AccountingStoragePass|\w+PidFile)=.*\n", "", conf)
    # The agent finds its node by the host's name.
    conf = conf.replace("NodeAddr=", f"NodeHostname={site.run('hostname -s').strip()} NodeAddr=")
    site.path("/etc/slurm/slurm.conf").write_text(conf + "SlurmctldPidFile=/run/slurmctld/pid\n")
    site.run("""
        cd /etc/slurm
        echo "127.0.0.1 localhost $(hostname) $(hostname -s)" >/etc/hosts; ip address add 127.0.0.2/8 dev lo
        # 22.05 cannot turn cgroups off, but its v1 plugin does nothing until it is used.
        echo CgroupPlugin=$(slurmd -V | grep -q ' 22' && echo cgroup/v1 || echo disabled) >cgroup.conf
        echo SLURMD_OPTIONS=-Nnode1 >/etc/default/slurmd
        printf '%s\\n' DbdHost=localhost SlurmUser=slurm StorageType=accounting_storage/mysql \\
            StorageUser=slurm StoragePass=slurm PidFile=/run/slurmdbd/pid >slurmdbd.conf
        chown slurm slurmdbd.conf; chmod 600 slurmdbd.conf
        mariadb -e "create database slurm_acct_db; grant all on *.* to slurm@localhost identified by 'slurm'"
        useradd -m -s /bin/bash alice
        systemctl daemon-reload; systemctl start slurmdbd""")
    if has_cgroups:
        site.path("/etc/slurm/cgroup.conf").write_text("ConstrainRAMSpace=yes\n")
    wait_until(lambda: site.succeeds("sacctmgr show cluster"), "slurmdbd", 300)
    site.run("sacctmgr -i add cluster site; systemctl start slurmctld slurmd")
    wait_until(lambda: "idle\n" in site.run("sinfo -ho %T", check=False), "the node", 300)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """$JOBFIT_PACKAGES names a folder in which to keep them for the next run."""
    folder = Path(os.environ.get("JOBFIT_PACKAGES") or tmp_path_factory.mktemp("packages"))
    if not any(folder.glob("*.deb")):
        build(folder)
    return folder


@pytest.fixture(scope="module")
def site(packages):
    with Debian(SUITE, booted=True) as machine:
        shutil.copytree(packages, machine.path("/srv/dist"))
        start_slurm(machine)
        yield machine


def as_alice(site, command):
    return site.run(f"runuser -l alice <<'END'\nset -e\n{command}\nEND")


def submit(site, mib):
    printed = as_alice(site, f"sbatch --parsable -J sim --mem=4000 -t 60 <<'JOB'\n#!/bin/sh\n{hog(mib)}\nJOB")
    return printed.split()[-1], printed


def attempts(site, job_id):
    wait_until(lambda: job_id not in site.run("squeue -ho %i").split(), f"job {job_id} to end", 300)

    def states():
        found = site.run(f"sacct -DXnP -o state -j {job_id}").split()
        return found if found[-1:] in (["COMPLETED"], ["FAILED"]) else None

    return wait_until(states, "accounting")


def status(site):
    return json.loads(site.run("jobfit status --wait --json"))


def unit(site, key, name="jobfit"):
    return site.run(f"systemctl show {name} --value -p {key}").strip()


def wait_for_new_agent(site, before):
    def is_back():
        return unit(site, "MainPID", "jobfit-agent") not in (before, "0") and site.succeeds(
            "systemctl is-active jobfit-agent"
        )

    wait_until(is_back, "another agent")


@contextlib.contextmanager
def overdrawn_job(site):
    """It runs over its booking meanwhile, and must then complete a step that does so too."""
    wait_until(lambda: not status(site)["holds"], "it to enforce", 300)
    site.run("rm -f ~alice/holding ~alice/go")
    hold = 'vec($held, 600 * 1048576, 8) = 1; open F, ">holding"; sleep 1 until -e "go"'
    script = f"#!/bin/sh -e\nperl -e '{hold}'\nsrun --mem=4000 {hog(600)}"
    options = "--parsable --hold -J sim --mem=4000 -t 60"
    job_id = as_alice(site, f"sbatch {options} <<'JOB'\n{script}\nJOB").split()[-1]
    # What the daemon would book depends on the tests before this one.
    tag = f"jobfit1:{REHEARSAL_ID}:n4000:200:t0:cut"
    site.run(
        f"scontrol update JobId={job_id} MinMemoryNode=200 AdminComment={tag}; scontrol release {job_id}"
    )
    wait_until(lambda: site.succeeds("test -e ~alice/holding"), "the job to go over its booking", 300)
    yield
    site.run("touch ~alice/go")
    assert attempts(site, job_id) == ["COMPLETED"]


def test_the_rpms_hold_what_the_debs_do(packages):
    for name, pattern in (("jobfit", "jobfit-[0-9]*.txt"), ("jobfit-node", "jobfit-node-*.txt")):
        (about_rpm,), (deb,) = packages.glob(pattern), packages.glob(f"{name}_*-1[~_]*.deb")
        listed = subprocess.run(["dpkg-deb", "-c", deb], capture_output=True, text=True, check=True).stdout
        files = set(re.findall(r"(?m)^[-lh].*? \.(/.*?)(?: -> .*| link to .*)?$", listed))
        lacking = files - set(about_rpm.read_text().splitlines())
        assert len(files) > 10
        assert {Path(path).name for path in lacking} <= {"copyright", "_jobfit"}  # Each has its own place.
    assert "/usr/lib/jobfit-agent/jobfit/agent/main.py" in files
    assert deb.stat().st_size < 60 * 10**6
    assert all(word in about_rpm.read_text() for word in ("python3 >= 3.11", "lua-posix", "remove_agent"))
    about_daemon = next(packages.glob("jobfit-[0-9]*.txt")).read_text()
    assert all(word in about_daemon for word in ("/usr/bin/python3.", "libgomp", "useradd", "stop_for_good"))
    assert not re.search(r"site-packages/(torch|dask|sklearn)/", about_daemon)


def test_installing_needs_no_network_and_starts_nothing(site):
    printed = site.run("apt-get install /srv/dist/*-1[~_]*.deb")
    assert "jobfit setup slurm" in printed
    for name in ("jobfit", "jobfit-agent"):
        assert (unit(site, "ActiveState", name), unit(site, "UnitFileState", name)) == (
            "inactive",
            "disabled",
        )
        assert site.run(f"systemd-analyze verify --man=no {name}.service") == ""
    assert not site.succeeds("grep -rlF /root/source /usr/lib/jobfit /usr/share/jobfit /usr/bin/jobfit")
    site.run("mkdir /tmp/module; echo 'raise SystemExit(9)' >/tmp/module/typer.py")
    assert "[policy]" in site.run("PYTHONPATH=/tmp/module jobfit config")
    site.run("cd /tmp/module; cp typer.py argparse.py; PYTHONPATH=/tmp/module jobfit-agent --help")


def test_from_setup_to_a_job_that_goes_over_its_booking(site):
    site.run("""/usr/lib/jobfit/bin/python - >history.sacct <<'END'
import time
print("JobID|User|JobName|Partition|State|Submit|Start|End|Timelimit|NNodes|AllocCPUS|ReqMem|MaxRSS|ExitCode")
for number in range(60):
    start = int(time.time()) - 3600 * (61 - number)
    times = f"COMPLETED|{start}|{start}|{start + 600}"
    print(f"{9000 + number}|alice|sim|main|{times}|01:00:00|1|1|4000M||0:0")
    print(f"{9000 + number}.batch||batch||{times}||1|1||{100 + number % 5}M|0:0")
END""")
    site.run("jobfit import history.sacct; jobfit import --slurm -S now-2days")
    print(site.run("jobfit setup slurm --apply"))
    assert (unit(site, "ActiveState"), unit(site, "User")) == ("active", "jobfit")
    # The tests share their machine.
    site.run("printf '[plugin]\\ndeadline_milliseconds = 3000\\n' >>/etc/jobfit/jobfit.toml")
    site.run("jobfit setup slurm --files-copied --apply; systemctl restart slurmctld")
    wait_until(lambda: site.succeeds("scontrol reconfigure"), "slurmctld")
    print(site.run("jobfit-agent setup --apply; systemctl restart slurmd"))
    wait_until(lambda: site.succeeds("jobfit doctor"), "doctor to find no fault", 300)
    print(site.run("jobfit doctor --rehearse"))

    site.run("""sed -i 's/^mode = .*/mode = "enforce"/' /etc/jobfit/jobfit.toml; systemctl reload jobfit""")
    wait_until(lambda: (now := status(site))["mode"] == "enforce" and not now["holds"], "it to enforce", 300)
    job_id, printed = submit(site, 900)
    assert "jobfit: booked" in printed
    assert attempts(site, job_id) == ["COMPLETED"]
    print(printed, site.run(f"jobfit explain {job_id}; jobfit report; jobfit status"))


def test_an_agent_that_is_killed_or_hangs_is_replaced_under_a_running_job(site):
    with overdrawn_job(site):
        for name in ("KILL", "STOP"):
            before = unit(site, "MainPID", "jobfit-agent")
            site.run(f"systemctl kill --kill-who=main --signal={name} jobfit-agent")
            wait_for_new_agent(site, before)


def test_the_watchdog_replaces_a_daemon_that_runs_but_does_not_answer(site):
    site.run("printf '[Service]\\nWatchdogSec=12\\n' >/etc/systemd/system/jobfit.service.d/quick.conf")
    site.run("systemctl daemon-reload; systemctl restart jobfit; rm /run/jobfit/jobfit.sock")
    wait_until(lambda: unit(site, "NRestarts") != "0" and unit(site, "ActiveState") == "active", "a restart")
    assert "Fit does not answer" in site.run("journalctl -u jobfit")
    assert status(site)["ready"]
    site.run("rm /etc/systemd/system/jobfit.service.d/quick.conf; systemctl daemon-reload")


def test_as_slurm_user_the_daemon_also_watches_running_jobs(site):
    site.run("jobfit setup slurm --daemon-user slurm --apply")
    assert unit(site, "User") == "slurm"
    assert status(site)["runs_learned"] >= 60

    job_id = as_alice(site, "sbatch --parsable -J idle --wrap='sleep 600'").split()[-1]
    wait_until(lambda: "R" in site.run(f"squeue -ho %t -j {job_id}"), "the job to start")
    # Its first round comes once the agents have had the time to report.
    site.run("sed -i '/^.agent.$/a sample_seconds = 1' /etc/jobfit/jobfit.toml")
    site.run("jobfit setup slurm --apply; systemctl restart jobfit")

    def sampling():
        tasks = [task for task in status(site)["tasks"] if task["name"] == "sampling"]
        return tasks[0] if tasks else None

    assert not wait_until(sampling, "the first round")["error"]
    site.run(f"scancel {job_id}")


def test_the_node_package_reports_a_module_load(site):
    site.run("""
        apt-get install lmod
        mkdir -p /srv/modules/gromacs; echo 'setenv("GMX", "1")' >/srv/modules/gromacs/2025.lua""")
    print(site.run("jobfit setup lmod --apply"))
    site.run("sed -i 's/= 40,/= 3000,/' /etc/jobfit/lmod.lua")
    wait_until(lambda: "jobfit: ok daemon" in as_alice(site, "JOBFIT=doctor module list"), "the listener")
    as_alice(site, "module use /srv/modules; module load gromacs")
    wait_until(lambda: "gromacs" in site.run("jobfit modules"), "the load to be stored")
    wait_until(lambda: site.succeeds("bash -lc 'jobfit doctor'"), "doctor to find no fault")


def test_an_upgrade_keeps_the_configuration_the_data_and_a_running_job(site):
    kept = "cat /etc/jobfit/jobfit.toml /etc/jobfit/lmod.lua; jobfit audit; jobfit jobs -j 9000"
    with overdrawn_job(site):
        before, process, agent = site.run(kept), unit(site, "MainPID"), unit(site, "MainPID", "jobfit-agent")
        site.run("apt-get install /srv/dist/*-2[~_]*.deb")
        assert site.run(kept) == before
        wait_for_new_agent(site, agent)
    assert unit(site, "MainPID") not in (process, "0")
    assert status(site)["runs_learned"] >= 60
    assert "Nothing needs to change" in site.run("jobfit setup slurm")
    assert site.run("dpkg --verify jobfit jobfit-node | grep -v ' c /etc/'", check=False) == ""


def test_after_removal_slurm_and_lmod_work_as_before(site):
    wait_until(lambda: not status(site)["holds"], "it to enforce", 300)
    options = "--parsable --hold -J sim --mem=4000 -t 60"
    waiting = as_alice(site, f"sbatch {options} <<'JOB'\n#!/bin/sh\n{hog(900)}\nJOB").split()[-1]
    print(site.run("jobfit undo; apt-get purge jobfit-node; systemctl restart slurmd"))
    assert not site.succeeds("systemctl is-active jobfit-agent")
    assert "jobfit-agent" not in site.run("scontrol show node; cat /etc/slurm/cgroup.conf")
    site.run("jobfit setup slurm --remove --apply; systemctl restart slurmctld")
    wait_until(lambda: site.succeeds("scontrol reconfigure"), "slurmctld")
    site.run("rm -r /etc/slurm/jobfit /etc/slurm/*.lua; apt-get purge --autoremove jobfit")
    assert site.run("ls -d /usr/lib/jobfit* /usr/share/jobfit /run/jobfit 2>/dev/null", check=False) == ""
    assert site.run("stat -c %U /var/lib/jobfit/jobfit.db") == "jobfit\n"

    site.run(f"scontrol release {waiting}")
    assert attempts(site, waiting) == ["COMPLETED"]
    job_id, said = submit(site, 10)
    assert (said.strip(), attempts(site, job_id)) == (job_id, ["COMPLETED"])
    assert as_alice(site, "module use /srv/modules; module load gromacs; echo $GMX") == "1\n"


@pytest.mark.skipif(SUITE == "bookworm", reason="Debian 12 has no HTCondor")
def test_a_new_install_serves_htcondor(site):
    site.run(
        "systemctl stop slurmd slurmctld slurmdbd mariadb; apt-get install condor /srv/dist/jobfit_*-2~*"
    )
    site.path("/etc/condor/config.d/10-pool.conf").write_text(POOL)
    site.run("systemctl restart condor")
    wait_until(lambda: site.succeeds("condor_q; condor_status -schedd | grep ."), "the schedd", 300)
    site.run("jobfit setup htcondor --apply; condor_reconfig -schedd")
    site.run("jobfit resume")  # The store has kept the pause of `jobfit undo`.
    wait_until(lambda: site.succeeds("jobfit doctor") and not status(site)["holds"], "no fault", 300)
    # Its node has no agent, so no job is booked there.
    assert "nothing to rehearse" in site.run("cd /; runuser -u jobfit -- jobfit doctor --rehearse || true")

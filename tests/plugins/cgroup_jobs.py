"""Runs inside the guest: cut jobs under real cgroup v2 limits. It prints what became of each, as JSON."""

import json
import subprocess
import sys
import time
from pathlib import Path

from jobfit.settings import load_settings
from jobfit.setup.plugin_files import write_plugin_files
from testbed.isolation import wait_until
from testbed.slurm import ENDED_STATES, PrivateSlurm, hog
from tests.plugins.cut_jobs import runs, submit

CONF = [
    "ProctrackType=proctrack/cgroup",
    "TaskPlugin=task/cgroup",
    "JobAcctGatherType=jobacct_gather/cgroup",
    "JobAcctGatherParams=DisableGPUAcct",  # Anything but OverMemoryKill.
    "EpilogSlurmctld={folder}/jobfit/epilog",
    "MessageTimeout=100",
    "AuthInfo=socket={folder}/munge.sock,cred_expire=30",
    "MinJobAge=3600",
    "BatchStartTimeout=600",
    "JobAcctGatherFrequency=task=3",
    "SchedulerParameters=sched_interval=10",
]
CGROUP_CONF = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
HOG = hog(300, 4)
SCRIPTS = {
    "script": f"exec {HOG}",
    "child": f"{HOG}; exit 0",
    "step": f"srun {HOG}; exit 0",
    "step, then another failure": f"srun {HOG} || srun false; exit 0",
    "jvm": "java -XX:MaxRAM=${SLURM_MEM_PER_NODE}m -XX:+UseSerialGC -Xint -cp /tmp/classes Holder",
    "page cache": "dd if=/dev/zero of=/tmp/disk/large bs=1M count=400 oflag=dsync; sleep 8",
}


def outcome(cluster, job_id):
    # Under emulation each look costs seconds of CPU, which the jobs need.
    while (job := cluster.job(job_id))["JobState"] not in ENDED_STATES:
        time.sleep(20)

    def accounted():
        rows = cluster.sacct(job_id, "JobID,State,ExitCode,MaxRSS")
        return [row for row in rows if row["JobID"] == job_id][-1]["State"] == job["JobState"] and rows

    rows = wait_until(accounted, "accounting")
    return {
        "state": job["JobState"],
        "runs": runs(cluster, job_id),
        "note": job["AdminComment"],
        "sacct": rows,
    }


def main():
    cgroups = Path("/sys/fs/cgroup")
    (cgroups / "system.slice").mkdir()
    for folder in (cgroups, cgroups / "system.slice"):
        # Slurm 22.05 overlooks the last controller in the list, so that must be one which it does not need.
        (folder / "cgroup.subtree_control").write_text("+cpu +cpuset +memory +pids")
    cluster = PrivateSlurm(CONF)
    cluster.write("cgroup.conf", CGROUP_CONF)
    write_plugin_files(cluster.folder, load_settings())
    # The controller's and the node's logs go to the guest's console, which a failed test shows.
    logs = [cluster.folder / f"{name}.log" for name in ("slurmctld", "slurmd", "slurmstepd")]
    subprocess.Popen(["tail", "-qF", *logs], stdout=sys.stderr, stderr=subprocess.DEVNULL)
    with cluster:
        cluster.run("cp", "-r", "--no-preserve=mode", "/mnt/classes", "/tmp")
        jobs = {name: submit(cluster, script, tag="n1000:250:t0:cut") for name, script in SCRIPTS.items()}
        outcomes = {name: outcome(cluster, job_id) for name, job_id in jobs.items()}
    print(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main()

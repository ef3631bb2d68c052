import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from testbed.isolation import SCRIPT, wait_until
from testbed.slurm import hog


def test_a_users_job_runs_and_is_accounted(slurm):
    job_id = slurm.sbatch("--mem=200", script=hog(50), user="alice")
    assert slurm.wait_for(job_id)["JobState"] == "COMPLETED"
    peak = wait_until(lambda: slurm.sacct(job_id, "MaxRSS")[-1]["MaxRSS"], "the job's peak")
    assert 50 <= int(peak) / 2**20 < 100


def test_only_loopback_is_there_and_the_hosts_users_are_untouched(slurm):
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"]
    adding = "echo 'made-up:x:43210:100::/:/bin/sh' >>/etc/passwd; id -u made-up"
    assert subprocess.check_output([SCRIPT, "sh", "-c", adding], text=True) == "43210\n"
    assert "made-up" not in Path("/etc/passwd").read_text()


def is_up(interface):
    [link] = json.loads(subprocess.check_output(["ip", "-json", "link", "show", interface]))
    return "UP" in link["flags"]


@pytest.mark.slurm
@pytest.mark.skipif(os.getuid() != 0, reason="the whole suite is running without root")
def test_a_cluster_runs_without_root_under_a_made_up_name():
    program = """if True:
        from testbed.slurm import PrivateSlurm
        with PrivateSlurm(accounting=False) as cluster:
            job = cluster.wait_for(cluster.sbatch())
            print(job["UserId"], job["JobState"])
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.copytree(SCRIPT.parent, folder, dirs_exist_ok=True)
        Path(folder).chmod(0o755)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        result = subprocess.run(
            [*nobody, f"{folder}/isolated", "--as", "user013", "/usr/bin/python3", "-c", program],
            cwd=folder,
            env={"PATH": "/usr/bin:/bin"},
            capture_output=True,
            text=True,
        )
    if result.returncode == 125:
        pytest.skip(result.stderr)
    assert result.stdout == "user013(65534) COMPLETED\n", result.stderr

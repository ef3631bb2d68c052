"""Beside Jobstats, whose controller epilog waits, then overwrites a job's AdminComment in accounting."""

import pytest

from jobfit.core.tag import find_tag
from testbed.isolation import wait_until
from testbed.past import OPTIONS, teach
from testbed.slurm import hog
from tests.daemon.live import ENFORCE, start_cluster
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
# Jobstats itself needs a Prometheus with its exporters. This is what it stores for a job too short to sample.
STAND_IN = """#!/bin/sh
export SLURM_CONF={folder}/slurm.conf PATH={path}
sleep 2
sacctmgr -i update job where jobid="$SLURM_JOB_ID" set AdminComment=JS1:Short
echo "$SLURM_JOB_ID" >> {folder}/work/jobstats-ran
"""


@pytest.fixture(scope="module", params=["comment", pytest.param("admin_comment", marks=pytest.mark.slow)])
def site(request, start_slurm):
    cluster, daemon = start_cluster(start_slurm, {**ENFORCE, "slurm.tag_field": request.param})
    epilog = cluster.write(
        "jobstats", STAND_IN.format(folder=cluster.folder, path=cluster.env["PATH"]), 0o755
    )
    cluster.configure([*cluster.conf, f"EpilogSlurmctld={epilog}"])
    teach(daemon, [("alice", "plain"), ("alice", "grows")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon, {"comment": "Comment", "admin_comment": "AdminComment"}[request.param]


def summaries(cluster, job_id):
    # The sacctmgr of 22.05 stores in lower case.
    return [row["AdminComment"].lower() for row in cluster.sacct(job_id, "AdminComment", "-X")]


def test_its_summary_is_left_whole_and_booked_jobs_are_still_counted(site):
    cluster, daemon, field = site
    plain, grows = (
        cluster.sbatch("--hold", f"-J{name}", "--comment=mine", *OPTIONS, script=hog(mib), user="alice")
        for name, mib in (("plain", 40), ("grows", 700))
    )
    waiting = cluster.job(plain)
    assert find_tag(waiting[field]).is_cut
    assert waiting["Comment"].startswith("mine")
    # Jobstats fills gaps only in jobs whose AdminComment is empty.
    assert ("AdminComment" not in waiting) == (field == "Comment")
    cluster.scontrol("release", f"{plain},{grows}")

    assert find_tag(cluster.wait_for(grows, "COMPLETED")[field]).is_cut
    ran = cluster.work / "jobstats-ran"
    wait_until(
        lambda: ran.exists() and sorted(ran.read_text().split()) == sorted([plain, grows]), "every epilog"
    )
    assert summaries(cluster, plain) == summaries(cluster, grows) == ["js1:short"]

    def counted():
        total = daemon.json("report")["total"]
        return (total["jobs_cut"], total["rescues"]) == (2, 0)

    wait_until(counted, "the report to count both jobs")
    faults = daemon.run("doctor", check=False).stdout
    assert ("Jobstats writes AdminComment" in faults) == (field == "AdminComment")

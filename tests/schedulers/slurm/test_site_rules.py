"""The real daemon beside a site's own submit and modify rules."""

import json

import pytest

from jobfit.core.tag import TagState, find_tag
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from tests.daemon.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
RULES = """
function slurm_job_submit(job, partitions, uid)
    if job.name == "forbidden" then
        slurm.log_user("site: not that one")
        return slurm.ERROR
    end
    if job.min_mem_per_node == 1 then job.min_mem_per_node = 4000 end
    job.admin_comment = '{"project": "deep sea"}'
    slurm.log_user("site: welcome")
    return slurm.SUCCESS
end

function slurm_job_modify(update, job, partitions, uid)
    local sets_memory = update.min_mem_per_node or update.min_mem_per_cpu
    if sets_memory and (uid == job.user_id or job.name == "frozen") then
        return slurm.ESLURM_ACCESS_DENIED
    end
    return slurm.SUCCESS
end
"""


@pytest.fixture(scope="module")
def site(start_slurm):
    cluster, daemon = start_cluster(start_slurm, conf=["AccountingStorageEnforce=limits"])
    cluster.run("sacctmgr", "-i", "modify", "user", "bob", "set", "GrpTRES=mem=100G")
    script = cluster.folder / "job_submit.lua"
    loader = "".join(line for line in script.read_text().splitlines(True) if "jobfit_loaded" in line)
    script.write_text(RULES + loader)
    cluster.restart("slurmctld")
    teach(daemon, [("alice", "plain"), ("alice", "frozen"), ("bob", "plain")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def site_comment(cluster, job_id):
    return json.loads(cluster.job(job_id)["AdminComment"])


def test_the_sites_rejection_stands_and_the_daemon_is_not_asked(site):
    cluster, daemon = site
    asked = daemon.status().submissions
    result = cluster.run("sbatch", "-Jforbidden", *OPTIONS, "--wrap=true", user="alice", check=False)
    assert (result.returncode, "site: not that one" in result.stderr) == (1, True)
    assert daemon.status().submissions == asked


def test_the_request_as_the_site_left_it_is_the_original(site):
    cluster, _ = site
    options = ("--parsable", "--hold", "-Jplain", "--mem=1", "--time=60", "--wrap=true")
    result = cluster.run("sbatch", *options, user="alice")
    assert "site: welcome" in result.stderr
    assert "jobfit: " in result.stderr
    comment = site_comment(cluster, result.stdout.strip())
    tag = find_tag(comment["jobfit"])
    assert (comment["project"], tag.state, tag.original.unit_bytes >> 20) == ("deep sea", "cut", ASKED_MIB)


def test_the_sites_modify_rule_binds_users_and_jobfit_alike(site):
    cluster, daemon = site
    plain, frozen = (
        cluster.sbatch("--hold", f"-J{name}", *OPTIONS, user="alice") for name in ("plain", "frozen")
    )
    before = cluster.job(frozen)
    assert cluster.run(
        "scontrol", "update", f"JobId={plain}", "MinMemoryNode=9", user="alice", check=False
    ).returncode
    cluster.scontrol("update", f"JobId={plain},{frozen}", "Comment=jobfit=off", user="alice")

    wait_until(lambda: cluster.job(plain)["MinMemoryNode"] == f"{ASKED_MIB}M", "the re-fit")
    assert site_comment(cluster, plain)["project"] == "deep sea"
    wait_until(lambda: f"job {frozen} was left as it is" in daemon.log(), "the refusal")
    after = cluster.job(frozen)
    assert (after["MinMemoryNode"], after["AdminComment"]) == (
        before["MinMemoryNode"],
        before["AdminComment"],
    )
    cluster.cancel_all()


def test_a_job_under_a_limit_gets_its_request_back_where_users_may_not_change_memory(site):
    cluster, _ = site
    job_id = cluster.sbatch("--hold", "-Jplain", *OPTIONS, user="bob")
    assert tag_of(cluster, job_id).is_cut
    cluster.scontrol("update", f"JobId={job_id}", "Comment=jobfit=off", user="bob")
    wait_until(lambda: tag_of(cluster, job_id).state is TagState.UNDONE, "the job to be restored")
    assert cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M"

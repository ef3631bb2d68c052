"""The rescue epilog on a real cluster, with no daemon at all."""

import json
import shutil

import pytest

from jobfit.settings import load_settings
from jobfit.setup.plugin_files import write_plugin_files
from jobfit.tag import find_tag
from testbed.isolation import wait_until
from testbed.slurm import hog
from tests.plugins.cut_jobs import (
    FAIL_IF_CUT,
    IS_CUT,
    ending,
    runs,
    submit,
    submit_held,
    until_file,
    wait_for_file,
)
from tests.plugins.stories import Stories

CONF = [
    "JobSubmitPlugins=lua",
    "EpilogSlurmctld={folder}/forgetful-epilog",
    "MailProg={folder}/mail",
    "AccountingStorageEnforce=limits,qos",
    "PriorityType=priority/multifactor",
    "PriorityWeightAge=100000",
    "PriorityMaxAge=1:00:00",
    "Licenses=seat:1",
    "MinJobAge=900",
]
SITE_RULES = """
function slurm_job_submit() return slurm.SUCCESS end
function slurm_job_modify(update, job, partitions, uid)
    local is_locked = job.name == "locked" and uid == job.user_id and update.min_mem_per_node
    local is_frozen = job.name == "frozen" and job.restart_cnt > 0
    return (is_locked or is_frozen) and slurm.ESLURM_ACCESS_DENIED or slurm.SUCCESS
end
"""
stories = Stories()


def install(cluster):
    folder, work = cluster.folder, cluster.work
    show_job = f"SLURM_CONF={folder}/slurm.conf {shutil.which('scontrol')} show job $SLURM_JOB_ID"
    site_epilog = f'#!/bin/sh\n[ "$SLURM_JOB_NAME" != watched ] || {show_job} >>{work}/site-$SLURM_JOB_ID\n'
    overrides = {
        "daemon.socket": folder / "missing.sock",
        "plugin.site_epilog": str(cluster.write("site epilog", site_epilog, 0o755)),
    }
    files = write_plugin_files(folder, load_settings(None, overrides))
    files.submit_script.write_text(SITE_RULES + files.loader_lines)
    cluster.write(
        "forgetful-epilog", f'#!/bin/sh\n[ "$SLURM_JOB_NAME" = missed ] || exec {files.epilog}\n', 0o755
    )
    cluster.write("mail", f'#!/bin/sh\necho "$*" >>{work}/mail\n', 0o755)


@pytest.fixture(scope="module")
def started(request, start_slurm):
    yield from stories.start(request, start_slurm(CONF, prepare=install))


def rescue_missed(cluster, job_id):
    return cluster.run(
        cluster.folder / "jobfit/epilog", "--missed", job_id, check=False, env={"SQUEUE_USERS": "bob"}
    )


@stories.add
def a_killed_job_is_rerun_as_requested_and_says_so(cluster):
    job_id = submit(
        cluster, f"echo with $SLURM_MEM_PER_NODE; {hog(100, 4)}", "--time-min=50", tag="n400:50:t50:cut"
    )
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    job = cluster.job(job_id)
    assert (job["MinMemoryNode"], job["TimeMin"]) == ("400M", "N/A")
    assert (
        ":n400:400:t0:rescued (jobfit had cut it to 50 MiB per node and it was killed by"
        in job["AdminComment"]
    )
    assert (cluster.work / f"slurm-{job_id}.out").read_text() == "with 400\n"

    def attempts():
        rows = cluster.sacct(job_id, "State,ExitCode,AllocTRES,AdminComment", "-X")
        return rows[-1]["State"] == "COMPLETED" and rows

    first, second = wait_until(attempts, "accounting")
    assert (first["State"], first["ExitCode"], "mem=50M" in first["AllocTRES"]) == ("REQUEUED", "0:9", True)
    assert ("mem=400M" in second["AllocTRES"], find_tag(second["AdminComment"]).state) == (True, "rescued")


@stories.add
def dependents_never_notice(cluster):
    job_id = submit_held(cluster, FAIL_IF_CUT)
    after_ok = cluster.sbatch(f"--dependency=afterok:{job_id}", user="alice")
    after_any = cluster.sbatch(
        f"--dependency=afterany:{job_id}", script=f"test $(wc -l <runs-{job_id}) = 2", user="alice"
    )
    after_failure = cluster.sbatch(
        f"--dependency=afternotok:{job_id}", "--kill-on-invalid-dep=yes", user="alice"
    )
    cluster.scontrol("release", job_id)
    states = [ending(cluster, dependent)[0] for dependent in (after_ok, after_any, after_failure)]
    assert states == ["COMPLETED", "COMPLETED", "CANCELLED"]


@stories.add
def a_job_that_fails_anyway_is_rerun_only_once(cluster):
    job_id = submit_held(cluster, "exit 3")
    after_failure = cluster.sbatch(f"--dependency=afternotok:{job_id}", user="alice")
    cluster.scontrol("release", job_id)
    assert ending(cluster, job_id) == ("FAILED", 2)
    assert "it exited with code 3" in cluster.job(job_id)["AdminComment"]
    assert ending(cluster, after_failure)[0] == "COMPLETED"


@stories.add
def memory_per_cpu_stays_per_cpu_and_json_stays_json(cluster):
    site = {"path": "a|b & \\1 $(x) `y` %s 'é' a+=b"}
    field = json.dumps({**site, "jobfit": "TAG"}, ensure_ascii=False, indent=1)
    job_id = submit(
        cluster, '[ "$SLURM_MEM_PER_CPU" = 2048 ]', "-c2", "-Jx|y\n1|", tag="c2048:1024:t0:cut", field=field
    )
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    after = json.loads(cluster.run("squeue", "-h", "-tall", "-j", job_id, "-O", "admin_comment:").stdout)
    assert (find_tag(after.pop("jobfit")).state, after) == ("rescued", site)


@stories.add
def a_job_that_times_out_is_rerun(cluster):
    job_id = submit(cluster, f"if {IS_CUT}; then sleep 600; fi")
    wait_for_file(cluster, f"runs-{job_id}")
    cluster.scontrol("update", f"JobId={job_id}", "EndTime=now+2")
    wait_until(lambda: "ran out of time" in cluster.job(job_id)["AdminComment"], "the rescue", 180)
    assert cluster.job(job_id)["MinMemoryNode"] == "400M"
    wait_until(lambda: runs(cluster, job_id) == 2, "the rerun")


@stories.add
def a_killed_step_counts_though_the_script_exits_0(cluster):
    job_id = submit(cluster, f"srun {hog(100, 4)}; srun true; exit 0")
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    assert "had a step that failed" in cluster.job(job_id)["AdminComment"]


@stories.add
def a_cancelled_job_is_left_alone(cluster):
    script = "srun false; touch ready-$SLURM_JOB_ID; exec sleep 600"
    cancelled, signalled = submit(cluster, script), submit(cluster, script)
    for job_id, options in ((cancelled, []), (signalled, ["--batch", "--signal=TERM"])):
        wait_for_file(cluster, f"ready-{job_id}")
        cluster.run("scancel", *options, job_id, user="alice")
    assert (ending(cluster, cancelled), ending(cluster, signalled)) == (("CANCELLED", 1), ("FAILED", 1))
    assert "has not failed" in rescue_missed(cluster, cancelled).stderr


@stories.add
def only_a_failed_job_that_still_has_our_cut_is_rerun(cluster):
    changed = submit_held(cluster, "false")
    cluster.scontrol("update", f"JobId={changed}", "MinMemoryNode=900", user="alice")
    cluster.scontrol("release", changed)
    tags = ("n400:50:t0:retry", "n400:400:t0:kept", "n400:800:t0:kept", "n400:400:t0:undone")
    failing = [
        changed,
        submit(cluster, "false", field="JS1:abc"),
        *(submit(cluster, "false", tag=tag) for tag in tags),
    ]
    assert ending(cluster, submit(cluster, "srun true")) == ("COMPLETED", 1)
    assert [ending(cluster, job_id) for job_id in failing] == [("FAILED", 1)] * len(failing)


@stories.add
def the_last_task_of_an_array_is_rerun_without_its_siblings(cluster):
    script = (
        f"case $SLURM_ARRAY_TASK_ID in 2) {until_file('array-done')} ;; 3) sleep 3; {FAIL_IF_CUT} ;; esac"
    )
    array = submit_held(cluster, script, "--array=1-3")
    after_task = cluster.sbatch(f"--dependency=afterok:{array}_3", user="alice")
    after_each = cluster.sbatch(f"--dependency=aftercorr:{array}", "--array=3", user="alice")
    cluster.scontrol("release", array)
    assert ending(cluster, f"{array}_3") == ("COMPLETED", 2)
    assert cluster.job(f"{array}_3")["JobId"] == array
    sibling = cluster.job(f"{array}_2")
    assert (sibling["JobState"], find_tag(sibling["AdminComment"]).state) == ("RUNNING", "cut")
    (cluster.work / "array-done").touch()
    assert [ending(cluster, f"{array}_{task}") for task in (1, 2)] == [("COMPLETED", 1)] * 2
    assert [ending(cluster, job_id)[0] for job_id in (after_task, after_each)] == ["COMPLETED"] * 2


@stories.add
def a_dependent_of_a_whole_array_is_lost_which_is_why_such_an_array_is_never_cut(cluster):
    array = submit_held(cluster, f"[ $SLURM_ARRAY_TASK_ID = 2 ] || {FAIL_IF_CUT}", "--array=1-2")
    dependent = cluster.sbatch(f"--dependency=afterok:{array}", "--kill-on-invalid-dep=yes", user="alice")
    cluster.scontrol("release", array)
    assert ending(cluster, f"{array}_1") == ("COMPLETED", 2)
    assert ending(cluster, dependent)[0] == "CANCELLED"


@stories.add
def a_job_requeued_by_someone_else_gets_its_request_back_and_its_old_failure_is_forgotten(cluster):
    job_id = submit(cluster, f"if {IS_CUT}; then srun false; touch ready-$SLURM_JOB_ID; sleep 600; fi")
    wait_for_file(cluster, f"ready-{job_id}")
    cluster.scontrol("requeue", job_id)
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    assert ":n400:400:t0:undone (" in cluster.job(job_id)["AdminComment"]


@stories.add
def a_job_that_was_requeued_with_its_cut_is_still_rescued(cluster):
    script = f'[ "$SLURM_RESTART_COUNT" ] || sleep 600; {FAIL_IF_CUT}'
    job_id = submit(cluster, script, "-Jmissed")
    wait_for_file(cluster, f"runs-{job_id}")
    cluster.scontrol("requeuehold", job_id)
    cluster.wait_for(job_id, "PENDING", "REQUEUE_HOLD")
    cluster.scontrol("update", f"JobId={job_id}", "JobName=noticed")
    cluster.scontrol("release", job_id)
    assert ending(cluster, job_id) == ("COMPLETED", 3)


@stories.add
def the_rerun_keeps_its_place_in_the_queue(cluster):
    job_id = submit(cluster, f"{until_file('queue-ready')}; {FAIL_IF_CUT}", "-Lseat")
    wait_for_file(cluster, f"runs-{job_id}")
    blocker = cluster.sbatch("-Lseat", script="sleep 600")
    later = cluster.sbatch("-Lseat", script="sleep 600", user="bob")
    wait_until(lambda: cluster.job(later)["Reason"] == "Licenses", "the later job to be waiting")
    (cluster.work / "queue-ready").touch()

    def is_eligible_again():
        job = cluster.job(job_id)
        return job["JobState"] == "PENDING" and job["AccrueTime"] != "Unknown" and job["Reason"] == "Licenses"

    wait_until(is_eligible_again, "the rerun to be waiting")
    # One of the two now has the seat. The other has been eligible for longer than the rerun.
    [waiting] = [other for other in (blocker, later) if cluster.job(other)["JobState"] == "PENDING"]
    for aged in (waiting, job_id):  # Any update makes the controller work the priority out anew.
        cluster.scontrol("update", f"JobId={aged}", "JobName=aged")
    rerun, other = cluster.job(job_id), cluster.job(waiting)
    assert rerun["AccrueTime"] > other["AccrueTime"]
    assert int(rerun["Priority"]) > int(other["Priority"]), (rerun, other)
    cluster.run("scancel", blocker, later)


@stories.add
def neither_a_rescue_nor_a_refit_lifts_a_qos_limit(cluster):
    cluster.run("sacctmgr", "-i", "add", "qos", "small", "MaxTRESPerJob=mem=300")
    cluster.run(
        "sacctmgr", "-i", "add", "user", "bob", "account=science", "partition=main", "qos=normal,small"
    )
    wait_until(
        lambda: (
            cluster.run(
                "sbatch", "--test-only", "--qos=small", "--mem=1", "--wrap=true", user="bob", check=False
            ).returncode
            == 0
        ),
        "the QOS",
    )
    job_id = submit(cluster, FAIL_IF_CUT, "--qos=small", user="bob")
    wait_until(lambda: cluster.job(job_id)["Reason"] == "QOSMaxMemoryPerJob", "the limit to hold the rerun")
    assert runs(cluster, job_id) == 1

    refitted = submit_held(cluster, "true", tag="n400:350:t0:cut", user="bob")
    tag = cluster.job(refitted)["AdminComment"].replace(":350:", ":320:")
    cluster.scontrol("update", f"JobId={refitted}", "MinMemoryNode=320", f"AdminComment={tag}")
    cluster.scontrol(
        "update",
        f"JobId={refitted}",
        "QOS=small",
        user="bob",
    )
    cluster.scontrol("release", refitted)
    wait_until(
        lambda: cluster.job(refitted)["Reason"] == "QOSMaxMemoryPerJob", "the limit to hold the moved job"
    )


@stories.add
def the_sites_epilog_runs_after_the_rescue_and_for_every_job(cluster):
    job_id = submit(cluster, FAIL_IF_CUT, "-Jwatched")
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    seen = (cluster.work / f"site-{job_id}").read_text()
    assert (seen.count("JobName=watched"), seen.count(":rescued")) == (2, 2)


@stories.add
def a_site_that_forbids_users_to_change_memory_still_gets_its_rescue(cluster):
    assert ending(cluster, submit(cluster, FAIL_IF_CUT, "-Jlocked")) == ("COMPLETED", 2)


@stories.add
def a_job_that_cannot_be_restored_is_not_requeued_for_ever(cluster):
    assert ending(cluster, submit(cluster, FAIL_IF_CUT, "-Jfrozen")) == ("FAILED", 4)


@stories.add
def a_missed_rescue_can_be_made_up_once_but_too_late_for_dependents(cluster):
    job_id = submit(cluster, f"{until_file('missed-ready')}; {FAIL_IF_CUT}", "-Jmissed", "--array=7") + "_7"
    wait_for_file(cluster, f"runs-{job_id}")
    assert "has not failed (RUNNING)" in rescue_missed(cluster, job_id).stderr
    dependent = cluster.sbatch(f"--dependency=afterok:{job_id}", "--kill-on-invalid-dep=yes", user="alice")
    (cluster.work / "missed-ready").touch()
    assert ending(cluster, job_id) == ("FAILED", 1)
    assert ending(cluster, dependent)[0] == "CANCELLED"
    assert "does not list it" in rescue_missed(cluster, job_id.removesuffix("_7")).stderr
    assert [rescue_missed(cluster, job_id).returncode for _ in range(2)] == [0, 1]
    assert ending(cluster, job_id) == ("COMPLETED", 2)


@stories.add
def a_rescue_that_cannot_be_made_says_why(cluster):
    job_id = submit(cluster, "false", "--no-requeue")
    assert ending(cluster, job_id) == ("FAILED", 1)
    assert find_tag(cluster.job(job_id)["AdminComment"]).state == "cut"
    causes = {
        job_id: "cannot requeue it",
        "999999": "Invalid job id",
        "1,2": "not the id",
        "1_[1-2]": "not the id",
    }
    for asked, cause in causes.items():
        result = rescue_missed(cluster, asked)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


@stories.add
def a_rescue_costs_a_fail_mail(cluster):
    job_id = submit(cluster, FAIL_IF_CUT, "--mail-type=FAIL", "-Jmailed")
    assert ending(cluster, job_id) == ("COMPLETED", 2)
    wait_for_file(cluster, "mail")
    assert "Name=mailed Failed" in (cluster.work / "mail").read_text()


@stories.add
def a_rerun_can_miss_its_deadline_which_is_why_such_a_job_is_never_cut(cluster):
    job_id = submit(cluster, f"{until_file('deadline-ready')}; {FAIL_IF_CUT}", "--deadline=now+2hours")
    wait_for_file(cluster, f"runs-{job_id}")
    cluster.scontrol("update", f"JobId={job_id}", "TimeLimit=180")
    (cluster.work / "deadline-ready").touch()
    assert ending(cluster, job_id) == ("DEADLINE", 1)


@pytest.mark.parametrize("story", stories)
def test_that(started, story):
    started[story].result()

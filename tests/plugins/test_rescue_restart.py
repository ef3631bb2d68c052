"""The rescue with its tag in `comment`, and with slurmctld killing the epilog at each point of its work."""

import shutil
from pathlib import Path

from jobfit.settings import load_settings
from jobfit.setup.plugin_files import write_plugin_files
from tests.plugins.cut_jobs import FAIL_IF_CUT, ending, submit, submit_held, wait_for_file

CONF = ["JobSubmitPlugins=lua", "EpilogSlurmctld={folder}/jobfit/epilog", "PriorityType=priority/multifactor"]
# A job's name says which call of its rescue never returns, the first time that it is made.
HANGING_COMMAND = """#!/bin/sh
case "${{0##*/}} $*" in *"$SLURM_JOB_NAME"*) mkdir {work}/hung-$SLURM_JOB_ID 2>/dev/null && sleep 200 ;; esac
echo "${{0##*/}}: error: an option in slurm.conf is defunct" >&2
exec {commands}/"${{0##*/}}" "$@"
"""


def install(cluster):
    for command in ("scontrol", "squeue", "sacct"):
        text = HANGING_COMMAND.format(work=cluster.work, commands=Path(shutil.which(command)).parent)
        cluster.write(command, text, 0o755)
    overrides = {
        "daemon.socket": cluster.folder / "missing.sock",
        "plugin.scontrol": str(cluster.folder / "scontrol"),
        "slurm.tag_field": "comment",
    }
    write_plugin_files(cluster.folder, load_settings(None, overrides))


def test_each_job_is_rerun_exactly_once_and_none_is_left_held(start_slurm):
    cluster = start_slurm(CONF, accounting=False, prepare=install)
    points = ("squeue", "requeue", "MinMemoryNode=", "Comment=")
    failing = [
        submit(cluster, FAIL_IF_CUT, f"-J{point}", key="Comment", field="mine TAG") for point in points
    ]
    cancelled = submit(cluster, "sleep 600", "-Jsqueue", key="Comment")
    wait_for_file(cluster, f"runs-{cancelled}")
    cluster.run("scancel", cancelled)
    for job_id in (*failing, cancelled):
        wait_for_file(cluster, f"hung-{job_id}")

    # Slurm refuses to cancel a job while its epilog runs, so a user must cancel the rerun.
    cluster.run("scancel", failing[1], user="alice", check=False)
    assert {cluster.job(job_id)["JobState"] for job_id in failing} == {"COMPLETING"}

    cluster.restart("slurmctld")

    assert [ending(cluster, job_id) for job_id in failing] == [("COMPLETED", 2)] * len(points)
    assert ending(cluster, cancelled) == ("CANCELLED", 1)
    for job_id in failing:
        comment = cluster.job(job_id)["Comment"]
        assert comment.startswith("mine jobfit1:") and ":n400:400:t0:rescued" in comment


def test_a_comment_cannot_pass_for_the_controllers_word(start_slurm):
    """The last task's epilog is shown its siblings too, and their comments are their owner's to write."""
    cluster = start_slurm(CONF, accounting=False, prepare=install)
    array = submit_held(
        cluster, f"[ $SLURM_ARRAY_TASK_ID = 1 ] || {FAIL_IF_CUT}", "--array=1-2", key="Comment"
    )
    row = f"\n{array}_2|{array}|FAILED|256|0|0|0|50M|0:00|-99999|0|0|None|"
    cluster.scontrol("update", f"JobId={array}", f"Comment={row}", user="alice")
    cluster.scontrol("release", array)
    assert ending(cluster, f"{array}_2") == ("COMPLETED", 2)
    assert int(cluster.job(f"{array}_2")["Nice"]) > -10

"""slurmctld stops, and so kills the epilog, at each point of a rescue. The tag is in `comment` here."""

from jobfit.settings import load_settings
from jobfit.setup.plugin_files import write_plugin_files
from tests.plugins.cut_jobs import FAIL_IF_CUT, ending, submit, wait_for_file

# A job's name says which call of its rescue never returns, the first time that it is made.
HANGING_COMMAND = """#!/bin/sh
case "${{0##*/}} $*" in *"$SLURM_JOB_NAME"*) mkdir {work}/hung-$SLURM_JOB_ID 2>/dev/null && sleep 200 ;; esac
exec /usr/bin/"${{0##*/}}" "$@"
"""


def install(cluster):
    for command in ("scontrol", "squeue", "sacct"):
        cluster.write(command, HANGING_COMMAND.format(work=cluster.work), 0o755)
    overrides = {
        "daemon.socket": cluster.folder / "missing.sock",
        "plugin.scontrol": str(cluster.folder / "scontrol"),
        "slurm.tag_field": "comment",
    }
    write_plugin_files(cluster.folder, load_settings(None, overrides))


def test_each_job_is_rerun_exactly_once_and_none_is_left_held(start_slurm):
    conf = ["JobSubmitPlugins=lua", "EpilogSlurmctld={folder}/jobfit/epilog"]
    cluster = start_slurm(conf, accounting=False, prepare=install)
    points = ("squeue", "requeue", "MinMemoryNode=", "Comment=")
    failing = [
        submit(cluster, FAIL_IF_CUT, f"-J{point}", key="Comment", field="mine TAG") for point in points
    ]
    cancelled = submit(cluster, "sleep 600", "-Jsqueue", key="Comment")
    wait_for_file(cluster, f"runs-{cancelled}")
    cluster.run("scancel", cancelled)
    for job_id in (*failing, cancelled):
        wait_for_file(cluster, f"hung-{job_id}")

    cluster.restart("slurmctld")

    assert [ending(cluster, job_id) for job_id in failing] == [("COMPLETED", 2)] * len(points)
    assert ending(cluster, cancelled) == ("CANCELLED", 1)
    for job_id in failing:
        comment = cluster.job(job_id)["Comment"]
        assert comment.startswith("mine jobfit1:") and ":n400:400:t0:rescued" in comment

"""Accounting on a real Slurm: followed, imported, and dumped in every format."""

import json
import time
from dataclasses import replace

import pytest

from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.accounting import ended_runs
from jobfit.schedulers.slurm.follow import catch_up
from jobfit.schedulers.slurm.formats.sacct_columns import SACCT_COMMAND
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.settings import load_settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, ended_since, find_runs
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.slurm import hog, slurm_version
from tests.support.history_files import jobfit, read_content, read_path

SETTINGS = load_settings(None, {"history.first_read_days": 0.1})
TAG = "jobfit1:3fa9c0d2e1b44a07:n65536:8192:t0:cut"
FORGERY = "x|y\n999|999|testbed|root|\x1f;|;\udcff"


@pytest.fixture(scope="module")
def cluster(start_slurm):
    cluster = start_slurm(
        ["JobCompType=jobcomp/filetxt", "JobCompLoc={folder}/state/jobcomp", "KillWait=4"],
        more_nodes=dict.fromkeys(("node2", "node3"), "CPUs=1 RealMemory=1000 Weight=9"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
        yield cluster


@pytest.fixture
def store(tmp_path):
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as opened:
        yield opened


def follow_until(store, job_ids):
    """What the daemon would be told, each run as it stood when first known to have ended."""
    told, cursor = [], 0

    def has_all():
        nonlocal cursor
        catch_up(store, Slurm(SETTINGS.slurm), "testbed", int(time.time()), SETTINGS)
        runs, cursor = ended_since(store, "testbed", cursor, 1000)
        told.extend(runs)
        return all([run.job_id for run in told].count(job) >= job_ids.count(job) for job in job_ids)

    wait_until(has_all, f"accounting of {job_ids}")
    assert len({(run.raw_job_id, run.submit_time) for run in told}) == len(told)
    return [run for run in told if run.job_id in job_ids]


@pytest.fixture(scope="module")
def jobs(cluster):
    """Jobs of many kinds, all over, by a name for each."""
    steps = f"srun -n2 --mem=400 {hog(60)}; perl -e '1 while (times)[0] < 1'; sleep 2"
    ids = {
        "steps": cluster.sbatch(
            "-n2", "--mem=500", "-t5", f"--comment=note {TAG}", script=steps, user="alice"
        ),
        "failed": cluster.sbatch("--mem-per-cpu=200", "-c2", script=f"{hog(100)}; exit 3", user="bob"),
        "array": cluster.sbatch("--array=0-1", "--mem=100"),
        "held": cluster.sbatch("--hold", "--array=1-5"),
        "requeued": cluster.sbatch(
            script='[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
        ),
    }
    cluster.run("scancel", ids["held"])
    wait_until(lambda: not cluster.run("squeue", "-h").stdout, "the jobs to end")
    shown = [ids["steps"], ids["failed"], f"{ids['array']}_0", f"{ids['array']}_1", *[ids["requeued"]] * 2]
    with Store.scratch() as scratch:
        follow_until(scratch, shown)
        return ids, find_runs(scratch, RunFilter())


def test_live_runs(jobs):
    ids, runs = jobs
    by_id = {run.job_id: run for run in runs}
    steps, failed = by_id[ids["steps"]], by_id[ids["failed"]]
    assert (steps.user, steps.cpus, steps.tasks, steps.time_limit_seconds) == ("alice", 2, 2, 300)
    assert 120 * MIB < steps.peak_memory_bytes < 170 * MIB
    assert steps.cpu_seconds >= 1
    assert (steps.comment, steps.tag) == ("note", None)
    assert (failed.state, failed.exit_code, failed.requested_memory_bytes) == ("failed", 3, 400 * MIB)
    assert [run.state for run in runs if run.job_id == ids["requeued"]] == ["requeued", "completed"]
    assert by_id[f"{ids['held']}_[1-5]"].start_time is None


def test_a_window_of_one_second_gives_a_job_with_all_its_steps(jobs):
    for run in jobs[1]:
        assert run in list(ended_runs(run.end_time, run.end_time, SETTINGS.slurm))


SAME_EVERYWHERE = ("user", "name", "state", "submit_time", "end_time", "cpus", "requested_memory_bytes")


def facts(runs, names):
    return sorted(
        ([run.job_id, *(getattr(run, name) for name in names)] for run in runs if "[" not in run.job_id),
        key=str,
    )


def test_the_command_that_we_print_gives_what_the_daemon_sees(cluster, jobs, tmp_path):
    read = read_content(tmp_path, cluster.run("sh", "-c", SACCT_COMMAND).stdout)
    assert (read.problems, read.notes) == ([], [])
    untagged = [replace(run, tag=None) for run in read.runs]
    # Without --state, sacct leaves out jobs that were never eligible.
    assert [run for run in jobs[1] if run.start_time and run not in untagged] == []


@pytest.mark.parametrize("options", ["--json", "-P -o ALL", "-p -o ALL --delimiter=;", "-o ALL"])
def test_other_dumps_agree(cluster, jobs, tmp_path, options):
    ids = ",".join(jobs[0].values())
    dump = cluster.run("sacct", "-D", "-j", ids, *options.split()).stdout
    read = read_content(tmp_path, dump, zone="local")
    names = (*SAME_EVERYWHERE, "elapsed_seconds", "time_limit_seconds", "peak_memory_bytes")
    names += () if options == "--json" and slurm_version() < (23, 2) else ("exit_code",)
    names += () if options == "-o ALL" else ("cpu_seconds",)
    assert facts(read.runs, names) == [
        [
            pytest.approx(value, rel=0.01, abs=0.01)
            if name in ("peak_memory_bytes", "cpu_seconds") and value
            else value
            for name, value in zip(("", *names), row, strict=True)
        ]
        for row in facts(jobs[1], names)
    ]


def test_the_completion_log_agrees(cluster, jobs):
    read = read_path(cluster.folder / "state/jobcomp", zone="local")
    assert read.problems == []
    assert [
        row for row in facts(jobs[1], SAME_EVERYWHERE) if row not in facts(read.runs, SAME_EVERYWHERE)
    ] == []


def test_a_bare_dump_and_a_live_import_do_not_double(cluster, jobs, tmp_path):
    (tmp_path / "dump").write_text(
        cluster.run("sacct", "-aDP", "-j", ",".join(jobs[0].values()), "-o", "JobID,User,State,Submit").stdout
    )
    store = ["--store", tmp_path / "db", "--json"]
    assert json.loads(jobfit("import", tmp_path / "dump", *store))["new"] == len(jobs[1])
    assert json.loads(jobfit("import", "--slurm", "-S", "now-1day", *store))["updated"] == len(jobs[1])
    assert len(json.loads(jobfit("jobs", "-M", "testbed", "-j", ",".join(jobs[0].values()), *store))) == len(
        jobs[1]
    )


def test_a_name_cannot_forge_or_break_a_row(cluster, store):
    """These jobs are also so short that their ends reach accounting before their names."""
    job_id = cluster.sbatch("-J", FORGERY.replace("\udcff", ""), "--comment", "a|\nb", user="alice")
    (run,) = follow_until(store, [job_id])
    assert (run.user, run.name, run.comment) == ("alice", FORGERY.replace("\udcff", ""), "a|\nb")
    job_id = cluster.sbatch("-J", FORGERY, user="alice")
    (run,) = follow_until(store, [job_id])
    assert run.name.startswith(FORGERY[:-1])
    assert find_runs(store, RunFilter(job_ids=("999",))) == []


def test_a_run_is_not_over_until_its_steps_have_reported(cluster, store):
    ready = cluster.work / "holding"
    stubborn = f"trap '' TERM; {hog(80, 90)} & sleep 3; touch {ready}; wait"
    job_id = cluster.sbatch("--mem=200", script=stubborn)
    wait_until(ready.exists, "the job to hold its memory")
    cluster.run("scancel", job_id)
    (run,) = follow_until(store, [job_id])
    assert run.state == "cancelled"
    assert run.peak_memory_bytes > 80 * MIB


def test_a_job_that_was_resized_twice_is_one_run_with_all_its_steps(cluster, store):
    shrink = "".join(f"sleep 2; scontrol update job $SLURM_JOB_ID NumNodes={nodes}; " for nodes in (2, 1))
    # The controller may hear of a step's end after srun has, and a resize before that would lose its usage.
    settle = r"while squeue -hs -j $SLURM_JOB_ID -o %i | grep -q '\.0'; do sleep 0.2; done"
    script = f"srun -N1 -n1 {hog(80, 6)}; {settle}; {shrink} sleep 2"
    (earlier,) = follow_until(store, [cluster.sbatch()])
    job_id = cluster.sbatch("-N3", "--mem=300", script=script)
    (run,) = follow_until(store, [job_id])
    states = cluster.run("sacct", "-DXnP", "-j", job_id, "-o", "State").stdout.split()
    assert states == ["RESIZING", "RESIZING", "COMPLETED"]
    assert (run.state, run.nodes, run.elapsed_seconds) == ("completed", 3, run.end_time - run.start_time)
    assert run.peak_memory_bytes > 80 * MIB
    (again,) = (
        each for each in ended_runs(run.end_time, run.end_time, SETTINGS.slurm) if each.job_id == job_id
    )
    assert (again.submit_time, again.start_time) == (run.submit_time, run.start_time)
    # Beside an earlier job, all its rows are in the window. Their ids reach sacct in no fixed order.
    for _ in range(10):
        runs = ended_runs(earlier.end_time, run.end_time, SETTINGS.slurm)
        assert [each.peak_memory_bytes for each in runs if each.job_id == job_id] == [run.peak_memory_bytes]


def test_jobs_that_ended_while_slurmdbd_was_down_are_not_lost(cluster, store):
    follow_until(store, [cluster.sbatch()])
    cluster.stop("slurmdbd")
    job_id = cluster.sbatch()
    cluster.wait_for(job_id)
    with pytest.raises(SchedulerError):
        list(ended_runs(0, int(time.time()), SETTINGS.slurm))
    # The controller keeps the record back, while slurmdbd answers and days seem to pass.
    cluster.stop("slurmctld")
    cluster.start("slurmdbd")
    later = int(time.time()) + 2 * 86400
    assert catch_up(store, Slurm(SETTINGS.slurm), "testbed", later, SETTINGS) == later
    assert find_runs(store, RunFilter(job_ids=(job_id,))) == []
    cluster.start("slurmctld")

    def arrived():
        catch_up(store, Slurm(SETTINGS.slurm), "testbed", later, SETTINGS)
        return find_runs(store, RunFilter(job_ids=(job_id,)))

    assert [run.state for run in wait_until(arrived, "the queued record")] == ["completed"]

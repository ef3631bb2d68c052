"""Reading and changing jobs on a real cluster. Slurm's commands and pyslurm must give the same results."""

import json
import time
from dataclasses import replace

import pytest

from jobfit.core.records.queue import Update
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.tag import TagState
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm import pyslurm_client
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from testbed.isolation import wait_until
from testbed.slurm import slurm_version
from tests.support.tagged_jobs import (
    needs_users,
    new_tag,
    per_cpu,
    per_node,
    record_of,
    records_of,
    resized,
    stopped,
    submit_tagged,
    with_plugin,
)

pytestmark = needs_users
AWKWARD_TEXTS = [
    "two words",
    'say "hi" and \'bye',
    "x MinMemoryNode=1 Priority=9",
    "x\nupdate JobId=1 Comment=forged\n",
    "tab\there \x1b[2J \x03",
    "|1|1|root|PENDING|\n1|2|",
    "%s $(true) `true` \\",
    "naïve 雪",
    "latin \udce9",
]


@pytest.fixture(scope="module")
def cluster(start_slurm):
    conf = ["SchedulerParameters=time_min_as_soft_limit,bf_interval=2,sched_interval=1,batch_sched_delay=0"]
    return with_plugin(start_slurm, [*conf, "TaskProlog={folder}/jobfit/task-prolog"])


@pytest.fixture(params=["commands", "pyslurm"])
def connect(request, cluster, monkeypatch, caplog):
    if request.param == "pyslurm" and (why := pyslurm_client.mismatch("{}.{:02}".format(*slurm_version()))):
        pytest.skip(why)
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    yield lambda **settings: Slurm(
        SlurmSettings(client=request.param, **{"updates_per_second": 500} | settings)
    )
    cluster.cancel_all()
    # Or else the commands would pass these tests in pyslurm's name.
    assert not [r for r in caplog.get_records("call") if "UnicodeDecodeError" not in r.getMessage()]


@pytest.fixture
def scheduler(connect):
    return connect()


def test_a_waiting_job_is_read_in_full(cluster, scheduler):
    tag = new_tag(per_cpu(2000), held_mib=384, minutes=7)
    job_id = submit_tagged(cluster, tag, "-c4")
    job = record_of(scheduler, job_id)
    assert (job.job_id, job.array_job_id, job.tasks, job.user) == (job_id, None, 1, "alice")
    assert (job.state, job.priority, job.memory) == (State.PENDING, 0, per_cpu(384))
    assert (job.time_min_minutes, job.time_limit_minutes) == (7, 60)
    assert (job.tag, job.tag_field) == (tag, str(tag))
    assert (job.account, job.qos, job.partition) == ("science", "normal", "main")


@pytest.mark.parametrize(
    ("options", "memory"),
    [
        (["--mem=1536", "-c3"], per_node(1536)),
        (["--mem-per-cpu=1536", "-n3"], per_cpu(1536)),
        (["--mem=1048575", "-c2"], per_node(1048575)),
        (["-c2"], per_cpu(1000)),
        (["--mem=0"], None),
    ],
)
def test_memory_has_its_kind(cluster, scheduler, options, memory):
    job = record_of(scheduler, cluster.sbatch("--hold", *options))
    assert (job.memory, job.tag, job.tag_field, job.time_min_minutes) == (memory, None, "", 0)


def test_traits(cluster, scheduler):
    cluster.scontrol(
        "create", "reservation=later", "start=now+1day", "duration=60", "users=alice", "nodes=all"
    )
    expected = {
        "--comment=jobfit=offer": set(),
        "--comment=see jobfit=off": {Trait.OPTED_OUT},
        "--deadline=now+2days": {Trait.DEADLINE},
        "--no-requeue": set(),
        "--reservation=later": {Trait.RESERVATION},
        "--exclusive": {Trait.EXCLUSIVE},
    }
    ids = {option: cluster.sbatch("--hold", "--time=5", option, user="alice") for option in expected}
    traits = {job.job_id: job.traits for job in scheduler.queue()}
    cluster.cancel_all()
    cluster.scontrol("delete", "reservation=later")
    assert {option: traits[job_id] for option, job_id in ids.items()} == expected


def test_a_single_cpu_job_has_the_kind_of_its_tag(cluster, scheduler):
    for original in (per_cpu(4000), per_node(4000)):
        job = record_of(scheduler, submit_tagged(cluster, new_tag(original)))
        assert job.memory == job.tag.held


def test_running_and_ended_jobs_are_listed(cluster, scheduler):
    running, failed = cluster.sbatch("-c2", script="sleep 100"), cluster.sbatch(script="exit 3")
    cluster.wait_for(running, "RUNNING")
    cluster.wait_for(failed, "FAILED")
    assert (record_of(scheduler, running).state, record_of(scheduler, running).memory) == (
        State.RUNNING,
        per_cpu(1000),
    )
    assert record_of(scheduler, failed).state is State.FAILED


def test_the_callers_preferences_hide_nothing(cluster, scheduler, monkeypatch):
    job_id = cluster.sbatch("--hold", user="alice")
    for name, value in {"SQUEUE_USERS": "bob", "SQUEUE_FORMAT": "%i", "SQUEUE_PRIORITY": "1"}.items():
        monkeypatch.setenv(name, value)
    assert record_of(scheduler, job_id).user == "alice"


@pytest.mark.parametrize(("setting", "field"), [("admin_comment", "AdminComment"), ("comment", "Comment")])
def test_others_text_survives_an_update_and_injects_nothing(cluster, connect, setting, field):
    scheduler = connect(tag_field=setting)
    known = len(scheduler.queue())
    for text in AWKWARD_TEXTS:
        job_id = submit_tagged(cluster, new_tag(), f"--job-name={text}", field=field, beside=f"{text} ")
        update = resized(record_of(scheduler, job_id), 700)
        assert scheduler.update([update]) == [None]
        job = record_of(scheduler, job_id)
        assert (job.tag_field, job.memory, job.priority) == (f"{text} {update.tag}", per_node(700), 0)
        # Text that is not UTF-8 would otherwise keep pyslurm from every later test.
        cluster.scontrol("update", f"JobId={job_id}", f"{field}=x")
    assert len(scheduler.queue()) == known + len(AWKWARD_TEXTS)


def test_json_in_the_field_stays_json(cluster, scheduler):
    tag = new_tag()
    job_id = submit_tagged(cluster, tag)
    cluster.scontrol(
        "update", f"JobId={job_id}", "AdminComment=" + json.dumps({"a": "b c", "jobfit": str(tag)})
    )
    update = resized(record_of(scheduler, job_id), 700)
    assert scheduler.update([update]) == [None]
    assert json.loads(record_of(scheduler, job_id).tag_field) == {"a": "b c", "jobfit": str(update.tag)}


def test_each_update_of_a_batch_has_its_own_result(cluster, scheduler):
    tags = [new_tag(), new_tag(), new_tag(per_cpu(4000))]
    ids = [submit_tagged(cluster, tag, "-c2") for tag in tags]
    updates = [resized(record_of(scheduler, job_id), 800) for job_id in ids]
    cluster.run("scancel", ids[1])
    first, second, third = scheduler.update(updates)
    assert (first, third) == (None, None)
    assert "already finished" in second
    assert [record_of(scheduler, job_id).memory for job_id in ids] == [
        per_node(800),
        per_node(500),
        per_cpu(800),
    ]
    assert cluster.job(ids[2])["MinMemoryCPU"] == "800M"


def test_a_job_that_starts_in_mid_change_is_untouched_with_a_true_tag(cluster, scheduler):
    tag = new_tag()
    job_id = submit_tagged(cluster, tag, script="sleep 100")
    update = resized(record_of(scheduler, job_id), 200)
    cluster.scontrol("release", job_id)
    cluster.wait_for(job_id, "RUNNING")
    assert scheduler.update([update]) != [None]
    job = record_of(scheduler, job_id)
    assert (job.tag, job.memory) == (tag, per_node(500))


def test_a_change_that_the_user_makes_in_mid_change_stands(cluster, scheduler):
    tag = new_tag()
    job_id = submit_tagged(cluster, tag)
    update = resized(record_of(scheduler, job_id), 200)
    cluster.scontrol("update", f"JobId={job_id}", "MinMemoryNode=900", user="alice")
    assert scheduler.update([update]) != [None]
    assert record_of(scheduler, job_id).memory == per_node(900)


def test_a_change_of_kind_is_a_change(cluster, scheduler):
    job_id = submit_tagged(cluster, new_tag(), "-c4")
    cluster.scontrol("update", f"JobId={job_id}", "MinMemoryCPU=500", user="alice")
    job = record_of(scheduler, job_id)
    assert job.memory == per_cpu(500)
    assert scheduler.update([resized(job, 200)]) != [None]


def test_an_arrays_remainder_stays_one_record_and_running_tasks_are_not_touched(cluster, scheduler):
    tag = new_tag()
    array = submit_tagged(cluster, tag, "--array=0-3,8-14:2%1", script="sleep 100")
    stale = record_of(scheduler, array)
    assert (stale.job_id, stale.tasks) == (f"{array}_[0-3,8,10,12,14]", 8)
    cluster.scontrol("release", array)
    wait_until(lambda: f"{array}_0" in records_of(scheduler, array), "a task to start")
    update = resized(stale, 200)
    assert scheduler.update([update]) == [None]
    found = {key: (job.tasks, job.memory, job.tag) for key, job in records_of(scheduler, array).items()}
    assert found == {
        f"{array}_0": (1, per_node(500), tag),
        f"{array}_[1-3,8,10,12,14]": (7, per_node(200), update.tag),
    }


def test_a_task_with_a_record_of_its_own_is_not_taken_for_part_of_the_remainder(cluster, scheduler):
    array = submit_tagged(cluster, new_tag(), "--array=1-5")
    cluster.scontrol("update", f"JobId={array}_2", "MinMemoryNode=900", user="alice")
    assert scheduler.update([resized(records_of(scheduler, array)[f"{array}_[1,3-5]"], 200)]) == [None]
    found = {key: job.memory for key, job in records_of(scheduler, array).items()}
    assert found == {f"{array}_2": per_node(900), f"{array}_[1,3-5]": per_node(200)}


def test_the_last_task_is_not_addressed_by_the_arrays_id(cluster, scheduler):
    array = submit_tagged(cluster, new_tag(), "--array=1-2")
    cluster.scontrol("update", f"JobId={array}_1", "Nice=1")
    assert scheduler.update([resized(records_of(scheduler, array)[f"{array}_2"], 200)]) == [None]
    found = {key: job.memory for key, job in records_of(scheduler, array).items()}
    assert found == {f"{array}_1": per_node(500), f"{array}_2": per_node(200)}


def test_an_update_of_tasks_that_have_all_gone_is_refused(cluster, scheduler):
    array = submit_tagged(cluster, new_tag(), "--array=1-3", script="sleep 100")
    update = resized(record_of(scheduler, array), 200)
    cluster.scontrol("release", array)
    cluster.wait_for(f"{array}_3", "RUNNING")
    assert scheduler.update([update]) != [None]


def test_time_min_is_cleared_and_is_set_only_where_it_is_soft(cluster, scheduler):
    job_id = submit_tagged(cluster, new_tag(minutes=10))
    job = record_of(scheduler, job_id)
    assert scheduler.update([Update(job, replace(job.tag, soft_limit_minutes=0))]) == [None]
    job = record_of(scheduler, job_id)
    assert (job.time_min_minutes, job.tag.soft_limit_minutes) == (0, 0)

    wanted = [Update(job, replace(job.tag, soft_limit_minutes=minutes)) for minutes in (20, 61)]
    results = scheduler.update(wanted)
    job = record_of(scheduler, job_id)
    is_soft = slurm_version() >= (23, 11)
    assert [result is None for result in results] == [is_soft, False]
    assert (job.time_min_minutes, job.tag.soft_limit_minutes) == ((20, 20) if is_soft else (0, 0))
    assert job.time_limit_minutes == 60


def test_no_time_min_gets_a_job_past_its_partitions_limit(cluster, scheduler):
    job = record_of(scheduler, submit_tagged(cluster, new_tag(), "--time=31-0"))
    assert scheduler.update([Update(job, replace(job.tag, soft_limit_minutes=20))]) != [None]
    assert record_of(scheduler, job.job_id).time_min_minutes == 0


def test_the_users_own_time_min_stands(cluster, scheduler):
    job_id = submit_tagged(cluster, new_tag(), "--time-min=5")
    job = record_of(scheduler, job_id)
    assert scheduler.update([Update(job, job.tag.restored(TagState.UNDONE))]) == [None]
    job = record_of(scheduler, job_id)
    assert (job.time_min_minutes, job.memory) == (5, per_node(4000))


def test_updates_keep_to_their_rate(cluster, connect):
    scheduler = connect(updates_per_second=4)
    ids = {submit_tagged(cluster, new_tag()) for _ in range(5)}
    updates = [resized(job, 300) for job in scheduler.queue() if job.job_id in ids]
    started = time.monotonic()
    assert scheduler.update(updates) == [None] * 5
    assert time.monotonic() - started >= 1


def test_a_controller_that_hangs_is_an_error(cluster, connect):
    scheduler = connect(timeout_seconds=1)
    with stopped(cluster.processes["slurmctld"]), pytest.raises(SchedulerError, match="did not answer"):
        scheduler.queue()

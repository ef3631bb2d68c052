"""The schedd's own configuration, with no daemon. An administrator writes the grant in its place."""

import pytest

from jobfit.core.records.run import State
from jobfit.core.tag import TagState, find_tag
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.jobs import decision_prefix
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs, find_runs
from testbed.htcondor import COMPLETED, HELD
from testbed.isolation import wait_until
from testbed.slurm import hog
from tests.support.history_files import read_path
from tests.support.htcondor_pools import KINDS, needs_users, private_pool

pytestmark = [pytest.mark.htcondor, needs_users]

CONF = [
    "JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
    "SYSTEM_PERIODIC_HOLD = JobStatus == 2 && DiskUsage > RequestDisk && IsWatchedForDisk is true",
]
GRANT = "[Memory = 128; MemoryFrom = 256]"
DISK_GRANT = "[Disk = 1024; DiskFrom = 102400]"
HELD_UNCUT = "JobStatus == 5 && MemoryProvisioned == 256"
HAS_ALL = "grep -q '^Memory = 256' $_CONDOR_MACHINE_AD"


def until_stopped(mib, unless):
    """Holds memory until it is stopped for that, so that no sample can miss it."""
    return f"{unless} || {hog(mib, 200)}"


# Each with its script, its submit lines, and the grant.
JOBS = {
    "fits": ("true", [], GRANT),
    "outgrows": (until_stopped(150, HAS_ALL), [], GRANT),
    "fails_when_cut": (HAS_ALL, [], GRANT),
    "always_fails": ("exit 3", [], GRANT),
    "holds_itself": (HAS_ALL, ["on_exit_hold = ExitCode != 0"], GRANT),
    "leaves_no_output": (
        f"{HAS_ALL} && touch o",
        ["should_transfer_files = yes", "transfer_output_files = o"],
        GRANT,
    ),
    "too_large": (hog(280, 200), [], GRANT),
    "fills_disk": (
        "grep -qE '^Disk = [0-9]{6}' $_CONDOR_MACHINE_AD && exit 0; head -c 5M /dev/zero > f; sleep 200",
        ["request_disk = 102400", "should_transfer_files = yes", "+IsWatchedForDisk = true"],
        DISK_GRANT,
    ),
    "retries": (
        until_stopped(280, "grep -q '^Memory = 512' $_CONDOR_MACHINE_AD"),
        ["retry_request_memory = 512"],
        GRANT,
    ),
    "follows_usage": (
        until_stopped(150, HAS_ALL),
        ["request_memory = MemoryUsage > 0 is true ? 100 : 256"],
        GRANT,
    ),
    "was_held": (HAS_ALL, ["hold = true", "requirements = MY.MayStart"], GRANT),
    "uncut_fails": ("exit 3", [], "[]"),
}


@pytest.fixture(scope="module", params=KINDS)
def site(request):
    pool = private_pool(CONF, kind=request.param)
    settings = Settings.model_validate({"policy": {"mode": "enforce"}, "htcondor": {"gate_seconds": 300}})
    pool.write(f"config.d/{FILE_NAME}", plugin_text(settings))
    with pool:
        job_ids = {}
        for name, (script, lines, grant) in JOBS.items():
            if name == "retries" and request.param == "23.9":
                continue
            job_id = job_ids[name] = pool.submit("request_memory = 256", *lines, script=script, name=name)
            prefix = decision_prefix(Ad.from_json({"Owner": "alice", "ClusterId": int(float(job_id))}))
            decision = f'[Id = "{prefix}{len(job_ids):012}"; RequestedMemory = 256]'
            pool.run("condor_qedit", job_id, f"JobfitDecision={decision}", f"JobfitGrant={grant}")
        for command in ("condor_release", "condor_hold", "condor_release"):
            pool.run(command, job_ids["was_held"], user="alice")
        pool.run("condor_qedit", job_ids["was_held"], "MayStart=true")
        yield pool, job_ids


@pytest.mark.parametrize(
    ("name", "runs", "exit_code", "last_mib"),
    [
        ("fits", 1, 0, 128),
        ("uncut_fails", 1, 3, 256),
        ("always_fails", 2, 3, 256),
        ("outgrows", 2, 0, 256),
        ("fails_when_cut", 2, 0, 256),
        ("holds_itself", 2, 0, 256),
        ("leaves_no_output", 2, 0, 256),
        ("follows_usage", 2, 0, 256),
        ("was_held", 2, 0, 256),
        ("fills_disk", 2, 0, 256),
        ("retries", 3, 0, 512),
    ],
)
def test_a_cut_job_that_fails_is_rerun_once_as_first_requested(site, name, runs, exit_code, last_mib):
    pool, job_ids = site
    if name not in job_ids:
        pytest.skip("23.9 has no retry_request_memory")
    ad = pool.wait_for(job_ids[name], COMPLETED)
    assert (ad["ExitCode"], ad["MemoryProvisioned"]) == (exit_code, last_mib)
    # A machine may evict a job for its memory just before it would have held it, which adds a start.
    assert (
        ad["NumJobStarts"] >= runs
        if name in ("outgrows", "retries", "follows_usage")
        else ad["NumJobStarts"] == runs
    )


def test_a_job_too_large_for_its_own_request_stays_held(site):
    pool, job_ids = site
    job_id = job_ids["too_large"]
    wait_until(lambda: pool.value(job_id, HELD_UNCUT) == "true", "its second hold")
    release = pool.run("condor_config_val", "SYSTEM_PERIODIC_RELEASE_JOBFIT").stdout.strip()
    assert pool.value(job_id, f"({release}) is true") == "false"
    assert pool.job(job_id)["JobStatus"] == HELD


def gist(run):
    return run.state, find_tag(run.tag).state, run.requested_memory_bytes >> 20


def test_every_form_of_history_tells_the_same_story(site, tmp_path):
    pool, job_ids = site
    wait_until(lambda: pool.value(job_ids["too_large"], HELD_UNCUT) == "true", "its second hold")
    pool.run("condor_rm", job_ids["too_large"])
    wait_until(lambda: len(pool.ads(tool="condor_history")) == len(job_ids), "the history")
    for form in ("long", "json", "jsonl"):
        (tmp_path / form).write_text(pool.run("condor_history", f"-{form}").stdout)
    problems = []

    def read(path):
        found = read_path(path)
        problems.extend(found.problems)
        return sorted(found.runs, key=lambda run: (run.name, run.start_time or 0, run.attempt))

    history, epochs = read(pool.folder / "ap1/history"), read(pool.folder / "ap1/epoch_history")
    assert history == read(tmp_path / "long") == read(tmp_path / "json") == read(tmp_path / "jsonl")
    assert not problems
    cut_run = (State.REQUEUED, TagState.RESCUED, 128)
    rescued = [cut_run, (State.COMPLETED, TagState.RESCUED, 256)]
    stories = dict.fromkeys(
        ("fails_when_cut", "holds_itself", "leaves_no_output", "was_held", "outgrows"), rescued
    )
    stories |= {
        "fits": [(State.COMPLETED, TagState.CUT, 128)],
        "uncut_fails": [(State.FAILED, TagState.KEPT, 256)],
        "always_fails": [cut_run, (State.FAILED, TagState.RESCUED, 256)],
        "too_large": [cut_run, (State.OUT_OF_MEMORY, TagState.RESCUED, 256)],
    }
    for name, story in stories.items():
        assert [gist(run) for run in history if run.name == name] == story, name
        # The epochs also hold each eviction, and each start that a machine refused.
        *earlier, last = (gist(run) for run in epochs if run.name == name)
        assert last == story[-1], name
        assert set(story[:-1]) <= set(earlier), name
        assert {state for state, _, _ in earlier} <= {State.REQUEUED, State.OUT_OF_MEMORY}, name
    with Store.open(str(tmp_path / "jobfit.db"), create=True) as store:
        add_runs(store, epochs)
        assert add_runs(store, history).new == 0
        assert len(find_runs(store, RunFilter())) == len(epochs)

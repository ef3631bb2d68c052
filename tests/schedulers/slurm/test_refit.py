"""The real daemon re-fits waiting jobs on a real cluster."""

import functools
import shutil

import pytest

from jobfit.core.tag import TagState
from jobfit.schedulers.slurm.scheduler import Slurm
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import hog
from tests.daemon.live import ENFORCE, start_cluster, tag_of
from tests.support.tagged_jobs import needs_users, per_node, record_of, records_of

pytestmark = needs_users
# Starts the job named in a file just before the daemon's next batch of updates, which has no arguments.
SCONTROL = """#!/bin/sh
if [ $# = 0 ] && [ -e {folder}/start-first ]; then
    job=$(cat {folder}/start-first)
    {real} release "$job"
    until [ "$(squeue -h -j "$job" -o %T)" = RUNNING ]; do sleep 0.1; done
    rm {folder}/start-first
    trap 'touch {folder}/update-sent' EXIT
    {real}
    exit
fi
exec {real} "$@"
"""


@pytest.fixture(scope="module")
def site(start_slurm):
    settings = {**ENFORCE, "slurm.client": "commands"}
    cluster, daemon = start_cluster(start_slurm, settings)
    (cluster.folder / "bin").mkdir()
    cluster.write(
        "bin/scontrol", SCONTROL.format(folder=cluster.folder, real=shutil.which("scontrol")), 0o755
    )
    daemon.env["PATH"] = f"{cluster.folder}/bin:{daemon.env['PATH']}"
    teach(daemon, [("alice", name) for name in ("changed", "awaited", "starts")])
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


@pytest.fixture
def scheduler(site, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", site[0].env["SLURM_CONF"])
    yield Slurm(SlurmSettings(client="commands"))
    site[0].cancel_all()


def submit(cluster, name, *options, script="sleep 300", env=None, user="alice"):
    return cluster.sbatch(f"--job-name={name}", *OPTIONS, *options, script=script, user=user, env=env)


def test_jobs_and_arrays_go_down_and_back_up_as_their_siblings_finish(site, scheduler):
    cluster, daemon = site
    script = f'if [ -n "$GROWN" ]; then {hog(700, 4)}; else {hog(40, 4)}; fi'
    sweep = functools.partial(submit, cluster, "sweep", script=script, user="bob")
    waiting = [sweep("--hold", *more) for more in ([], ["--array=1-1000%2"])]

    def sizes_mib():
        return [record_of(scheduler, job_id).memory.unit_bytes // MIB for job_id in waiting]

    assert sizes_mib() == [ASKED_MIB, ASKED_MIB]
    sweep("--array=1-30", "--comment=jobfit=off")
    wait_until(lambda: max(sizes_mib()) < 700, "both to be cut")

    sweep("--array=1-3", "--comment=jobfit=off", env={"GROWN": "yes"})
    wait_until(lambda: min(sizes_mib()) > 700, "both to be given more")
    for job_id in waiting:
        job = record_of(scheduler, job_id)
        assert job.tag.held == job.memory
        wait_until(lambda job_id=job_id: len(daemon.json("audit", "-j", job_id)) >= 2, "the audit log")
    assert record_of(scheduler, waiting[1]).tasks == 1000


def test_a_users_change_stands(site, scheduler):
    cluster, _ = site
    job_id, array = submit(cluster, "changed", "--hold"), submit(cluster, "changed", "--hold", "--array=1-3")
    assert tag_of(cluster, job_id).is_cut
    for target in (job_id, f"{array}_2"):
        cluster.scontrol("update", f"JobId={target}", "MinMemoryNode=900", user="alice")

    def changed():
        return [record_of(scheduler, job_id), records_of(scheduler, array)[f"{array}_2"]]

    wait_until(lambda: all(job.tag.is_final for job in changed()), "the daemon to notice")
    assert [(job.memory, job.tag.held) for job in changed()] == [(per_node(900), per_node(900))] * 2
    assert records_of(scheduler, array)[f"{array}_[1,3]"].tag.is_cut


def test_a_requeued_job_keeps_its_booking_and_its_dependents_wait(site, scheduler):
    cluster, daemon = site
    array = submit(cluster, "awaited", "--array=1-2")
    dependent = cluster.sbatch(f"--dependency=afterok:{array}", user="alice")
    single = submit(cluster, "awaited")
    for job_id in (f"{array}_1", single):
        cluster.wait_for(job_id, "RUNNING")
        cluster.scontrol("requeuehold", job_id)
    wait_until(lambda: len(daemon.json("jobs", "-j", single)) > 0, "the first run to be learned")
    # Once the daemon has dealt with a later job, it has looked at these.
    for _ in range(2):
        witness = submit(cluster, "changed", "--hold")
        cluster.scontrol("update", f"JobId={witness}", "MinMemoryNode=900", user="alice")
        wait_until(lambda witness=witness: tag_of(cluster, witness).is_final, "a look at the queue")
    assert [tag_of(cluster, job_id).state for job_id in (f"{array}_1", single)] == [TagState.CUT] * 2
    assert cluster.job(dependent)["Reason"] == "Dependency"


def test_a_job_that_starts_in_mid_change_is_untouched_with_a_true_tag(site, scheduler):
    cluster, daemon = site
    job_id = submit(cluster, "starts", "--hold")
    before = record_of(scheduler, job_id)
    assert before.tag.is_cut
    cluster.write("start-first", job_id)
    cluster.scontrol("update", f"JobId={job_id}", "Comment=jobfit=off", user="alice")
    wait_until((cluster.folder / "update-sent").exists, "the update to be refused")
    after = record_of(scheduler, job_id)
    assert (after.state, after.memory, after.tag) == ("running", before.memory, before.tag)
    assert f"job {job_id} was left" not in daemon.log()  # It is no fault.

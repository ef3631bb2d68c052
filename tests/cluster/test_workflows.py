"""Workflow engines' tasks on a real cluster. Each has outgrown its history, so that a cut kills it."""

import shutil
import sys
from dataclasses import replace

import pytest

from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.tag import TagState
from testbed.past import ASKED_MIB, past_runs, teach
from testbed.slurm import hog
from tests.server.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
SNAKEMAKE = shutil.which("snakemake") or shutil.which("snakemake", path=f"{sys.prefix}/bin")
RUN_NAME = "0f8e2c1a-7b3d-4e5f-9a6b-1c2d3e4f5a6b"
SNAKEFILE = f"""
rule {{rule}}:
    output: "done"
    resources: mem_mb={ASKED_MIB}, runtime=60
    shell: "sh {{folder}}/task && touch done"
"""
# Nextflow's directives, and its way of reporting: a file that the job writes. Nothing marks a retry.
NEXTFLOW_TASK = f"""#!/bin/bash
#SBATCH -J nf-{{process}}_(sample_1)
#SBATCH -o {{work}}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t 01:00:00
#SBATCH --mem {ASKED_MIB}M
{{options}}
NXF_ENTRY=${{{{1:-nxf_main}}}}
nxf_main() {{{{
    trap 'printf $? > {{work}}/.exitcode' EXIT
    sh {{folder}}/task
}}}}
$NXF_ENTRY
"""


@pytest.fixture(scope="module")
def cluster(start_slurm):
    cluster, daemon = start_cluster(start_slurm)
    teach(daemon, [("alice", f"nf-{process}_(earlier)") for process in ("DEFAULT", "VARIABLE", "OPTION")])
    with Store.open(daemon.store, create=False) as store:
        for index, rule in enumerate(("stock", "opted"), start=11):
            runs = past_runs("root", RUN_NAME, first_id=index * 1_000_000)
            add_runs(store, (replace(run, comment=f"rule_{rule}", account="root") for run in runs))
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster


def task_folder(cluster, name):
    folder = cluster.work / name
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "task").write_text(f'echo "$SLURM_JOB_ID" >> {folder}/starts\n{hog(900)}\n')
    return folder


def attempts(cluster, folder):
    """For each time that the task started: the state of its tag, and whether it had all its memory."""
    job_ids = (folder / "starts").read_text().split()
    return [
        (tag_of(cluster, job_id).state, cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M")
        for job_id in job_ids
    ]


def run_as_nextflow(cluster, process, options=("", ""), env=None):
    folder = task_folder(cluster, process)
    for number, option in enumerate(options):
        work = folder / str(number)
        work.mkdir()
        work.chmod(0o777)
        script = NEXTFLOW_TASK.format(process=process, work=work, folder=folder, options=option)
        cluster.wait_for(cluster.sbatch(script=script, user="alice", env=env))
        if (work / ".exitcode").exists() and (work / ".exitcode").read_text() == "0":
            return attempts(cluster, folder)
    pytest.fail(f"every attempt failed: {attempts(cluster, folder)}")


def test_nextflow_is_not_cut_by_default(cluster):
    assert run_as_nextflow(cluster, "DEFAULT") == [(TagState.KEPT, True)]


def test_nextflow_opted_in_by_variable_is_cut_and_its_retry_is_not(cluster):
    found = run_as_nextflow(cluster, "VARIABLE", env={"JOBFIT": "retry"})
    assert found == [(TagState.RETRY, False), (TagState.KEPT, True)]


def test_nextflow_opted_in_by_attempt_is_cut_and_its_retry_is_not(cluster):
    options = ("#SBATCH --comment=jobfit=retry", "#SBATCH --comment=jobfit=off")
    assert run_as_nextflow(cluster, "OPTION", options) == [(TagState.RETRY, False), (TagState.KEPT, True)]


@pytest.mark.slow
@pytest.mark.skipif(not SNAKEMAKE, reason="needs snakemake and snakemake-executor-plugin-slurm on PATH")
@pytest.mark.parametrize(
    ("rule", "env", "expected"),
    [
        ("stock", {}, [(TagState.KEPT, True)]),
        ("opted", {"JOBFIT": "retry"}, [(TagState.RETRY, False), (TagState.KEPT, True)]),
    ],
)
def test_real_snakemake(cluster, rule, env, expected):
    folder = task_folder(cluster, rule)
    (folder / "Snakefile").write_text(SNAKEFILE.format(rule=rule, folder=folder))
    # Snakemake drops every SLURM_ variable before it calls srun, and a private cluster is found by one.
    srun = f'#!/bin/sh\nSLURM_CONF={cluster.env["SLURM_CONF"]} exec {shutil.which("srun")} "$@"\n'
    cluster.write(f"work/{rule}/srun", srun, 0o755)
    env = {**env, "PATH": f"{folder}:{cluster.env['PATH']}", "XDG_CACHE_HOME": str(folder)}
    options = ["--executor=slurm", "--jobs=1", "--retries=1", "--slurm-init-seconds-before-status-checks=2"]
    places = [f"--snakefile={folder}/Snakefile", f"--directory={folder}"]
    result = cluster.run(SNAKEMAKE, *options, *places, env=env, check=False)
    logs = [path.read_text() for path in folder.glob(".snakemake/slurm_logs/*/*.log")]
    assert (folder / "done").exists(), "\n".join([result.stderr, *logs])
    assert attempts(cluster, folder) == expected

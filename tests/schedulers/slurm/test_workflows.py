"""Workflow engines' tasks on a real cluster. Each has outgrown its history, and goes over its booking."""

import shutil
import sys
from dataclasses import replace

import pytest

from jobfit.core.tag import TagState
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from testbed.past import ASKED_MIB, past_runs, teach
from testbed.slurm import hog
from tests.daemon.live import start_cluster, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
SNAKEMAKE = shutil.which("snakemake") or shutil.which("snakemake", path=f"{sys.prefix}/bin")
RUN_NAME = "0f8e2c1a-7b3d-4e5f-9a6b-1c2d3e4f5a6b"
SNAKEFILE = f"""
rule align:
    output: "done"
    resources: mem_mb={ASKED_MIB}, runtime=60
    shell: "sh {{folder}}/task && touch done"
"""
# Nextflow's directives, and its way of reporting: a file that the job writes.
NEXTFLOW_TASK = f"""#!/bin/bash
#SBATCH -J nf-ALIGN_(sample_1)
#SBATCH -o {{folder}}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t 01:00:00
#SBATCH --mem {ASKED_MIB}M
NXF_ENTRY=${{{{1:-nxf_main}}}}
nxf_main() {{{{
    trap 'printf $? > {{folder}}/.exitcode' EXIT
    sh {{folder}}/task
}}}}
$NXF_ENTRY
"""


@pytest.fixture(scope="module")
def cluster(start_slurm):
    cluster, daemon = start_cluster(start_slurm)
    teach(daemon, [("alice", "nf-ALIGN_(earlier)")])
    with Store.open(daemon.store, create=False) as store:
        runs = past_runs("root", RUN_NAME, first_id=11_000_000)
        add_runs(store, (replace(run, comment="rule_align", account="root") for run in runs))
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster


def task_folder(cluster, name):
    folder = cluster.work / name
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "task").write_text(f'echo "$SLURM_JOB_ID $SLURM_MEM_PER_NODE" >> {folder}/starts\n{hog(900)}\n')
    return folder


def attempts(cluster, folder):
    """For each time that the task started: the state of its tag, and the memory that it was shown."""
    starts = map(str.split, (folder / "starts").read_text().splitlines())
    return [(tag_of(cluster, job_id).state, int(shown_mib)) for job_id, shown_mib in starts]


def test_a_nextflow_task_is_booked_and_runs_once(cluster):
    folder = task_folder(cluster, "nextflow")
    cluster.wait_for(cluster.sbatch(script=NEXTFLOW_TASK.format(folder=folder), user="alice"))
    assert (folder / ".exitcode").read_text() == "0"
    assert attempts(cluster, folder) == [(TagState.CUT, ASKED_MIB)]


@pytest.mark.slow
@pytest.mark.skipif(not SNAKEMAKE, reason="needs snakemake and snakemake-executor-plugin-slurm on PATH")
def test_a_task_of_real_snakemake_is_booked_and_runs_once(cluster):
    folder = task_folder(cluster, "snakemake")
    (folder / "Snakefile").write_text(SNAKEFILE.format(folder=folder))
    # Snakemake drops every SLURM_ variable before it calls srun, and a private cluster is found by one.
    srun = f'#!/bin/sh\nSLURM_CONF={cluster.env["SLURM_CONF"]} exec {shutil.which("srun")} "$@"\n'
    cluster.write("work/snakemake/srun", srun, 0o755)
    env = {"PATH": f"{folder}:{cluster.env['PATH']}", "XDG_CACHE_HOME": str(folder)}
    options = ["--executor=slurm", "--jobs=1", "--retries=1", "--slurm-init-seconds-before-status-checks=2"]
    places = [f"--snakefile={folder}/Snakefile", f"--directory={folder}"]
    result = cluster.run(SNAKEMAKE, *options, *places, env=env, check=False)
    logs = [path.read_text() for path in folder.glob(".snakemake/slurm_logs/*/*.log")]
    assert (folder / "done").exists(), "\n".join([result.stderr, *logs])
    assert attempts(cluster, folder) == [(TagState.CUT, ASKED_MIB)]

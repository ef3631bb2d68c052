"""Steering to a smaller GPU on a real Slurm, whose GPUs are plain files."""

from dataclasses import replace

import pytest

from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB
from testbed.past import OPTIONS, past_runs
from testbed.slurm_conf import NODE
from tests.daemon.live import ENFORCE, start_cluster
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users
CONF = (
    "GresTypes=gpu,shard",
    f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=64 RealMemory=1048576 Gres=gpu:a100:1,gpu:t4:1,shard:16",
)
TYPES = {
    "a100": {"memory_gib": 80, "speed": 1},
    "t4": {"memory_gib": 16, "speed": 0.3, "steer": True},
    "eighth": {"memory_gib": 10, "speed": 0.125, "shards": 2, "steer": True},
}
RULES = {f"gpus.types.{name}.{key}": value for name, kind in TYPES.items() for key, value in kind.items()}
GPU_GIB = {"tiny": 2, "small": 12, "large": 40}


@pytest.fixture(scope="module")
def site(start_slurm):
    def start_with_gres(conf, prepare):
        def prepare_all(cluster):
            files = {name: cluster.write(name, "") for name in ("a100", "t4")}
            lines = [f"Name=gpu Type={name} File={path}" for name, path in files.items()]
            cluster.write("gres.conf", "\n".join([*lines, f"Name=shard Count=16 File={files['a100']}", ""]))
            prepare(cluster)

        return start_slurm(conf, prepare=prepare_all)

    start_with_gres.keep = start_slurm.keep
    cluster, daemon = start_cluster(start_with_gres, ENFORCE | RULES, CONF)
    with Store.open(daemon.store, create=True) as store:
        for index, (name, gib) in enumerate(GPU_GIB.items(), start=1):
            used = {"gpus": 1, "gpu_utilization": 0.05, "peak_gpu_memory_bytes": gib * GIB}
            add_runs(
                store, (replace(run, **used) for run in past_runs("alice", name, 12, first_id=10**6 * index))
            )
    with daemon.start():
        daemon.wait_until_cutting()
        yield cluster, daemon


def submit(cluster, name, *options, command="srun true"):
    result = cluster.run(
        "sbatch", "--parsable", "--hold", "-J", name, *OPTIONS, *options, f"--wrap={command}", user="alice"
    )
    job = cluster.job(job_id := result.stdout.strip())
    return job_id, (job.get("TresPerNode") or job["TresPerJob"])[len("gres:") :], result.stderr


@pytest.mark.parametrize(
    ("name", "option", "command", "gres"),
    [
        ("tiny", "--gres=gpu:1", "srun true", "shard:2"),
        ("tiny", "--gres=gpu:1", "srun --gres=gpu:1 true", "gpu:t4:1"),
        ("tiny", "--gpus-per-node=1", "srun true", "gpu:t4:1"),
        ("small", "--gpus=1", "srun true", "gpu:t4:1"),
    ],
)
def test_a_steered_job_and_its_steps_run_there(site, name, option, command, gres):
    cluster, _ = site
    job_id, asked, line = submit(cluster, name, option, command=command)
    assert asked == gres and "steered to" in line
    cluster.scontrol("release", job_id)
    assert cluster.wait_for(job_id, "COMPLETED", "FAILED")["JobState"] == "COMPLETED"


@pytest.mark.parametrize(
    ("name", "options", "gres"),
    [
        ("large", ["--gres=gpu:1"], "gpu:1"),
        ("small", ["--gres=gpu:a100:1"], "gpu:a100:1"),
        ("small", ["--gres=gpu:2"], "gpu:2"),
        ("small", ["--gres=gpu:1", f"--nodelist={NODE}"], "gpu:1"),
        ("small", ["--gres=gpu:1", "--comment=jobfit=off"], "gpu:1"),
    ],
)
def test_any_other_job_keeps_what_it_asked_for(site, name, options, gres):
    _, asked, line = submit(site[0], name, *options)
    assert asked == gres and "steered" not in line


def test_a_user_who_named_a_type_is_advised(site):
    shown = site[1].run("fit", "-u", "alice", "-J", "small", *OPTIONS, "-G", "1").stdout
    assert "keep its GPU 5% busy and need 12 GiB of GPU memory" in shown
    assert "--gres=gpu:t4:1 should do" in submit(site[0], "small", "--gres=gpu:a100:1")[2]


def test_a_rule_for_a_type_that_no_node_has_is_refused(site):
    _, daemon = site
    rule = daemon.config.with_name("wrong.toml")
    rule.write_text("[gpus.types]\nl4 = { memory_gib = 24, speed = 0.4, steer = true }\n")
    refused = daemon.run("config", "--check", rule, check=False)
    assert refused.returncode and "gpus.types.l4: no node has the GRES gpu:l4" in refused.stderr

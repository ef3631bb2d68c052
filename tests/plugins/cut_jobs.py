"""Jobs that the plugin might have cut, which count their own runs."""

import itertools

from testbed.isolation import wait_until

_DECISIONS = itertools.count(1)
COUNT_RUN = (
    'echo run >>"runs-${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"'
)
IS_CUT = '[ "$SLURM_MEM_PER_NODE" -lt 400 ]'
FAIL_IF_CUT = f"! {IS_CUT}"


def submit_held(
    cluster, script, *options, tag="n400:50:t0:cut", field="TAG", key="AdminComment", user="alice"
):
    request, held_mib, *_ = tag.split(":")
    memory = f"--mem-per-cpu={held_mib}" if request.startswith("c") else f"--mem={held_mib}"
    job_id = cluster.sbatch(
        "--hold", memory, "--time=60", *options, script=f"{COUNT_RUN}\n{script}", user=user
    )
    text = field.replace("TAG", f"jobfit1:{next(_DECISIONS):016x}:{tag}")
    cluster.scontrol("update", f"JobId={job_id}", f"{key}={text}")
    return job_id


def submit(cluster, script, *options, **how):
    job_id = submit_held(cluster, script, *options, **how)
    cluster.scontrol("release", job_id)
    return job_id


def runs(cluster, job_id):
    path = cluster.work / f"runs-{job_id}"
    return len(path.read_text().split()) if path.exists() else 0


def ending(cluster, job_id):
    """Its last state, and how often it ran."""
    return cluster.wait_for(job_id, timeout_seconds=240)["JobState"], runs(cluster, job_id)


def wait_for_file(cluster, name):
    wait_until((cluster.work / name).exists, f"the file {name}", 180)


def until_file(name):
    return f"until [ -e {name} ]; do sleep 0.3; done"

"""Jobs that are booked by hand, as the plugin would, so that the agent can be tested with no daemon."""

import re
import time

from jobfit.core.tag import find_tag
from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import load_settings
from testbed.slurm import ENDED_STATES
from testbed.slurm_conf import BOOKING_CONF, PLUGIN_CONF

NODE_CONF = tuple(line for line in BOOKING_CONF if line not in PLUGIN_CONF)
# What a job can learn of its memory, a line each.
VIEW = """
echo "node=${SLURM_MEM_PER_NODE-} cpu=${SLURM_MEM_PER_CPU-} rss=$(ulimit -m) hard=$(ulimit -Hm)"
group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
case $group in */step_*/user/*)
    for folder in "${group%/*}" "${group%/step_*}"; do
        echo $(cat "$folder/memory.max" "$folder/memory.swap.max")
    done
esac
"""
_STEP_NOTICE = re.compile(
    r"(?m)^(srun: .*(step creation .*disabled|Step created)|.*cgroup\.events to become empty).*\n"
)


def write_node_files(cluster, **agent_settings):
    settings = {"folder": str(cluster.folder / "agent"), "heartbeat_seconds": 5} | agent_settings
    overrides = {f"agent.{key}": value for key, value in settings.items()}
    write_plugin_files(cluster.folder, load_settings(overrides=overrides))
    cluster.write("view", f"#!/bin/sh{VIEW}", 0o755)


def book(cluster, script, request="n1000", booked=250, *options, user="alice", tag=None, claim=None):
    """`tag` and `claim` take the place of the true ones."""
    memory = f"--mem{'-per-cpu' if request[0] == 'c' else ''}={booked}"
    claim = claim or request + (":requeue" if "--requeue" in options else "")
    job_id = cluster.sbatch(
        "--hold", "--time=30", memory, *options, script=script, user=user, env={"SLURM_JOBFIT_REQUEST": claim}
    )
    tag = f"jobfit1:{int(job_id):016x}:{request}:{booked}:t0:cut" if tag is None else tag
    cluster.scontrol("update", f"JobId={job_id}", f"AdminComment={tag or 'none'}")
    cluster.scontrol("release", job_id)
    return job_id


def grow(name, *sizes_mib):
    """A command that grows to each size in turn. It makes NAME.SIZE there, and goes on at NAME.SIZE.go."""
    program = (
        "my $name = shift; my ($had, @held) = (0);"
        " for my $size (@ARGV) {"
        "  vec($held[@held], 1048575, 8) = 1 while $had < $size and ++$had;"
        '  open my $mark, ">", "$name.$size"; close $mark;'
        '  select undef, undef, undef, 0.5 until -e "$name.$size.go" }'
    )
    return f"perl -e '{program}' {name} {' '.join(map(str, sizes_mib))}"


def wait(condition, what, seconds=180):
    """Slowly, since under emulation each look at Slurm takes CPU that the jobs need."""
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        if result := condition():
            return result
        if started > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(min(3, max(0.2, 4 * (time.monotonic() - started))))


def reached(cluster, mark):
    wait((cluster.work / mark).exists, mark)


def go(cluster, *marks):
    for mark in marks:
        (cluster.work / f"{mark}.go").touch()


def ended(cluster, job_id):
    return wait(
        lambda: (job := cluster.job(job_id))["JobState"] in ENDED_STATES and job, f"job {job_id} to end"
    )


def log_of(cluster, job_id):
    """Without Slurm's notices that it had to wait for a step to end, which come only on a busy machine."""
    return _STEP_NOTICE.sub("", (cluster.work / f"slurm-{job_id}.out").read_text())


def tag_state(job):
    return find_tag(job["AdminComment"]).state


def has_waited(cluster, job_id):
    return "waited:" in cluster.job(job_id).get("AdminComment", "")


def is_closed(cluster, node):
    return f"ReservationName=jobfit-{node} " in cluster.scontrol("show", "reservation")

"""Jobs on a real cluster that carry a tag of the test's choosing, with no daemon."""

import contextlib
import itertools
import os
import signal
from dataclasses import replace

import pytest

from jobfit.core.records.queue import Update
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.tag import Tag, TagState
from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import Settings
from jobfit.units import MIB
from testbed.slurm_conf import PLUGIN_CONF

_DECISIONS = itertools.count(1)

needs_users = pytest.mark.skipif(os.getuid() != 0, reason="without root, every user is the administrator")


def per_node(mib):
    return Memory(MemoryKind.PER_NODE, mib * MIB)


def per_cpu(mib):
    return Memory(MemoryKind.PER_CPU, mib * MIB)


def new_tag(original=None, held_mib=500, minutes=0, state=TagState.CUT):
    return Tag(f"{next(_DECISIONS):016x}", original or per_node(4000), held_mib * MIB, minutes, state)


def submit_tagged(cluster, tag, *options, script="true", user="alice", field="AdminComment", beside=""):
    """A held job, as the plugin would have left it."""
    memory = "--mem-per-cpu" if tag.original.kind is MemoryKind.PER_CPU else "--mem"
    time_min = [f"--time-min={tag.soft_limit_minutes}"] if tag.soft_limit_minutes else []
    sizes = [f"{memory}={tag.held_unit_bytes // MIB}", "--time=60", *time_min]
    job_id = cluster.sbatch("--hold", *sizes, *options, script=script, user=user)
    cluster.scontrol("update", f"JobId={job_id}", f"{field}={beside}{tag}")
    return job_id


def resized(job, mib):
    return Update(job, replace(job.tag, held_unit_bytes=mib * MIB))


def records_of(scheduler, job_id):
    return {job.job_id: job for job in scheduler.queue() if job_id in (job.job_id, job.array_job_id)}


def record_of(scheduler, job_id):
    [job] = records_of(scheduler, job_id).values()
    return job


def with_plugin(start_slurm, conf=(), site_rules="", **options):
    """A cluster with the plugin, whose daemon and agent are missing."""

    def prepare(cluster):
        settings = Settings.model_validate({"daemon": {"socket": cluster.folder / "jobfit.sock"}})
        script = write_plugin_files(cluster.folder, settings).submit_script
        script.write_text(script.read_text() + site_rules)

    return start_slurm([*PLUGIN_CONF, *conf], prepare=prepare, **options)


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)

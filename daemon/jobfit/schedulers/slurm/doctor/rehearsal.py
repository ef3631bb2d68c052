"""The promise, tried on a real job that is booked too low on purpose."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jobfit.core.records.queue import QueuedJob
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.records.run import UNFINISHED_STATES, State
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState, put_tag
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.agents import read_agents
from jobfit.schedulers.slurm.commands import run_command, run_process
from jobfit.schedulers.slurm.edits import Edit, send_edits
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.squeue import read_queue
from jobfit.setup.check import Check, Severity
from jobfit.units import KIB, MIB

_REQUEST_MIB = 512
_BOOKED_MIB = 64
_STEP_MIB = 384
_USED_MIB = 128
_LOW_ULIMIT = 105  # The job's exit status if all else was well.
_TAG = Tag(REHEARSAL_ID, Memory(MemoryKind.PER_NODE, _REQUEST_MIB * MIB), _BOOKED_MIB * MIB, 0, TagState.CUT)

# The node may share no folder with this host, so the job tells what it saw by its exit status.
# tail holds the whole line. A site's AllowedRAMSpace may move the cgroup's limit some way from the request.
_SCRIPT = f"""#!/bin/sh
[ "$SLURM_MEM_PER_NODE" = {_REQUEST_MIB} ] || exit 101

group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
limit=$(while case $group in *slurmstepd.scope/*) ;; *) false ;; esac; do
    cat "$group/memory.max"
    group=${{group%/*}}
done | grep -v max | sort -n | head -n 1)
[ -z "$limit" ] || [ "$limit" -ge {_REQUEST_MIB * MIB // 2} ] || exit 102
[ -z "$limit" ] || [ "$limit" -le {_REQUEST_MIB * MIB * 8} ] || exit 102

use='{{ head -c {_USED_MIB * MIB} /dev/zero; sleep 3; }} | tail -n 1 >/dev/null'
sh -c "$use" || exit 103
srun --mem={_STEP_MIB} sh -c "$use" || exit 104
[ "$(ulimit -m)" = unlimited ] || [ "$(ulimit -m)" -ge {_REQUEST_MIB * KIB} ] || exit {_LOW_ULIMIT}
"""
_AGENT_FIX = "Fix the other faults first, or name a --partition that has agents; then see the agent's log."
_FINDINGS = {
    101: ("did not find its request in $SLURM_MEM_PER_NODE", _AGENT_FIX),
    102: ("did not have its request as its cgroup's limit", _AGENT_FIX),
    103: ("was killed when it went over its booking", _AGENT_FIX),
    104: (
        f"could not go over its booking under `srun --mem={_STEP_MIB}`",
        "See that the node has cli_filter.lua and the folder jobfit, as the controller has them.",
    ),
}
_POLL_SECONDS = 2


def rehearse_on_slurm(
    settings: SlurmSettings, job_options: Sequence[str], wait_seconds: float, tell: Callable[[str], None]
) -> Check:
    job_id = None
    try:
        job_id = _submit(job_options, settings)
        job = _look(job_id, settings)
        # Only the plugin can put the request into a job's environment, and it does so as it tags the job.
        if job.tag is None or job.tag.original != _TAG.original:
            text = (
                f"job {job_id} was not tagged with its request of {_REQUEST_MIB} MiB, so it cannot be booked"
            )
            return _fault(text, "Fix the plugin's and the daemon's faults first.")
        _book_and_release(job, settings)
        return _watch(job_id, settings, time.monotonic() + wait_seconds, tell)
    except SchedulerError as error:
        fix = "Run doctor as root, with a --partition, --account and --qos in which it may run a job."
        return _fault(f"the rehearsal could not be run: {error}", fix)
    finally:
        if job_id:
            run_process(["scancel", "--quiet", job_id], settings)


def _submit(options: Sequence[str], settings: SlurmSettings) -> str:
    commands = Path(shutil.which("srun") or "/usr/bin/srun").parent
    argv = [
        *("sbatch", "--parsable", "--job-name=jobfit-rehearsal", "--hold", "--no-requeue", "--ntasks=1"),
        *(f"--export=JOBFIT=off,PATH={commands}:/usr/bin:/bin", f"--mem={_REQUEST_MIB}", "--time=2"),
        *("--chdir=/", "--output=/dev/null", *options),
    ]
    return run_command(argv, settings, _SCRIPT).strip().partition(";")[0]


def _look(job_id: str, settings: SlurmSettings) -> QueuedJob:
    for job in read_queue(settings, [job_id]):
        return job
    raise SchedulerError(f"job {job_id} has left the queue")


def _book_and_release(job: QueuedJob, settings: SlurmSettings) -> None:
    booking = Edit(job_id=job.job_id, memory=_TAG.held, tag_field=put_tag(job.tag_field, _TAG))
    if refusal := send_edits([booking], settings)[0]:
        raise SchedulerError(f"job {job.job_id} could not be booked: {refusal}")
    run_command(["scontrol", "release", job.job_id], settings)


def _watch(job_id: str, settings: SlurmSettings, deadline: float, tell: Callable[[str], None]) -> Check:
    while (job := _look(job_id, settings)).state in UNFINISHED_STATES:
        stage = f"job {job_id} is {job.state}"
        if time.monotonic() > deadline:
            fix = "Name a --partition with a free node, or give a longer --wait."
            return _fault(f"the rehearsal ran out of time: {stage}", fix)
        tell(stage)
        time.sleep(_POLL_SECONDS)
    return _judge(job, settings)


def _judge(job: QueuedJob, settings: SlurmSettings) -> Check:
    argv = ["squeue", "--noheader", "--states=all", f"--jobs={job.job_id}", "--Format=exit_code:|,NodeList:"]
    exit_code, _, node = run_command(argv, settings).strip().partition("|")
    subject = f"job {job.job_id} on {node or 'no node'}"
    if job.memory != _TAG.held:
        return _fault(f"{subject} had its memory changed, so it shows nothing", "Rehearse again.")
    # Newer releases print STATUS:SIGNAL, and older ones the number that wait() gives.
    status_text, colon, _ = exit_code.partition(":")
    exit_status = int(status_text) if colon else int(status_text or 0) >> 8
    if job.state is not State.COMPLETED and exit_status != _LOW_ULIMIT:
        finding, fix = _FINDINGS.get(exit_status, (f"ended {job.state}", _AGENT_FIX))
        return _fault(f"{subject} {finding}", fix)
    for agent in read_agents(settings):
        if agent.node == node and agent.fault:
            return _fault(f"{subject} ran, but with nothing to guard that node: {agent.fault}", _AGENT_FIX)
    text = (
        f"{subject} was booked at {_BOOKED_MIB} MiB, saw its {_REQUEST_MIB}, and used {_USED_MIB} in one run"
    )
    if exit_status == _LOW_ULIMIT:
        text += "; but `ulimit -m`, by which Dask sizes itself, showed its booking"
        return Check("rehearsal", Severity.NOTE, text, "Let the agent have CAP_SYS_RESOURCE on the node.")
    return Check("rehearsal", Severity.OK, text)


def _fault(text: str, fix: str) -> Check:
    return Check("rehearsal", Severity.FAULT, text, fix)

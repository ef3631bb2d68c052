"""A whole rescue on Slurm, tried on a real job that is cut too far on purpose."""

import time
from collections.abc import Callable, Sequence

from jobfit.records.request import Memory, MemoryKind
from jobfit.records.run import UNFINISHED_STATES, State
from jobfit.schedulers.check import Check, Verdict
from jobfit.schedulers.interface import QueuedJob, SchedulerError
from jobfit.schedulers.slurm.commands import run_command, run_process
from jobfit.schedulers.slurm.edits import Edit
from jobfit.schedulers.slurm.scontrol import send_edits
from jobfit.schedulers.slurm.squeue import read_queue
from jobfit.settings.slurm import SlurmSettings
from jobfit.tag import REHEARSAL_ID, Tag, TagState, put_tag
from jobfit.units import MIB

_ORIGINAL_MIB = 512
_CUT_MIB = 64
_USED_MIB = 128
_TAG = Tag(REHEARSAL_ID, Memory(MemoryKind.PER_NODE, _ORIGINAL_MIB * MIB), _CUT_MIB * MIB, 0, TagState.CUT)
# tail holds the whole line. Where nothing kills the job for that, it fails by itself.
_SCRIPT = f"""#!/bin/sh
{{ head -c {_USED_MIB * MIB} /dev/zero; sleep 3; }} | tail -n 1 > /dev/null
test "$SLURM_MEM_PER_NODE" -eq {_ORIGINAL_MIB}
"""
_POLL_SECONDS = 2
_EPILOG_MEND = "Mend the epilog check first; then see what the epilog logged in the controller's syslog."


def rehearse_on_slurm(
    settings: SlurmSettings, job_options: Sequence[str], wait_seconds: float, tell: Callable[[str], None]
) -> Check:
    submitted: list[str] = []
    try:
        submitted.append(_submit(["--hold", "--requeue", *job_options], _SCRIPT, settings))
        after = [f"--dependency=afterok:{submitted[0]}", "--kill-on-invalid-dep=yes", *job_options]
        submitted.append(_submit(after, "#!/bin/sh\ntrue\n", settings))
        _cut_and_release(submitted, settings)
        return _watch(submitted, settings, time.monotonic() + wait_seconds, tell)
    except SchedulerError as error:
        mend = "Run doctor as root, with a --partition, --account and --qos in which it may run a job."
        return Check("rehearsal", Verdict.FAULT, f"the rehearsal could not be run: {error}", mend)
    finally:
        if submitted:
            run_process(["scancel", "--quiet", *submitted], settings)


def _submit(options: Sequence[str], script: str, settings: SlurmSettings) -> str:
    argv = [
        *("sbatch", "--parsable", "--job-name=jobfit-rehearsal", "--export=JOBFIT=off,PATH=/usr/bin:/bin"),
        *("--ntasks=1", f"--mem={_ORIGINAL_MIB}", "--time=2", "--chdir=/", "--output=/dev/null", *options),
    ]
    return run_command(argv, settings, script).strip().partition(";")[0]


def _look(job_ids: Sequence[str], settings: SlurmSettings) -> list[QueuedJob]:
    found = {job.job_id: job for job in read_queue(settings, job_ids)}
    if missing := [job_id for job_id in job_ids if job_id not in found]:
        raise SchedulerError(f"job {missing[0]} has left the queue")
    return [found[job_id] for job_id in job_ids]


def _cut_and_release(job_ids: Sequence[str], settings: SlurmSettings) -> None:
    job, _ = _look(job_ids, settings)
    cut = Edit(job_id=job.job_id, memory=_TAG.held, tag_field=put_tag(job.tag_field, _TAG))
    if refusal := send_edits([cut], settings)[0]:
        raise SchedulerError(f"job {job.job_id} could not be cut: {refusal}")
    run_command(["scontrol", "release", job.job_id], settings)


def _watch(
    job_ids: Sequence[str], settings: SlurmSettings, deadline: float, tell: Callable[[str], None]
) -> Check:
    while True:
        job, dependent = _look(job_ids, settings)
        if verdict := _judge(job, dependent):
            return verdict
        stage = f"job {job.job_id} is {job.state}, "
        stage += "after its rescue" if _is_rescued(job) else "with its memory cut"
        if time.monotonic() > deadline:
            mend = "Name a --partition with a free node, or give a longer --wait."
            return Check("rehearsal", Verdict.FAULT, f"the rehearsal ran out of time: {stage}", mend)
        tell(stage)
        time.sleep(_POLL_SECONDS)


def _judge(job: QueuedJob, dependent: QueuedJob) -> Check | None:
    """None while it is too early to say."""
    if job.state in UNFINISHED_STATES:
        return None
    if not _is_rescued(job):
        fault = f"was cut and never rerun: it ended {job.state}"
    elif job.state is not State.COMPLETED:
        fault = f"was rerun, but ended {job.state}"
    elif dependent.state in UNFINISHED_STATES:
        return None
    elif dependent.state is not State.COMPLETED:
        fault = f"was rescued, but its dependent ended {dependent.state}"
    else:
        text = f"job {job.job_id} was cut, failed and was rerun as requested; its dependent then ran"
        return Check("rehearsal", Verdict.OK, text)
    return Check("rehearsal", Verdict.FAULT, f"job {job.job_id} {fault}", _EPILOG_MEND)


def _is_rescued(job: QueuedJob) -> bool:
    return job.tag is not None and job.tag.state is TagState.RESCUED

"""A whole rescue, tried on a real job that is cut too far on purpose."""

import time
from collections.abc import Callable, Sequence

from jobfit.records.request import Memory, MemoryKind
from jobfit.records.run import UNFINISHED_STATES, State
from jobfit.schedulers.interface import QueuedJob, SchedulerError
from jobfit.schedulers.slurm.checks import Check, Verdict
from jobfit.schedulers.slurm.commands import run_command, run_process
from jobfit.schedulers.slurm.edits import Edit
from jobfit.schedulers.slurm.scontrol import send_edits
from jobfit.schedulers.slurm.squeue import read_queue
from jobfit.settings.slurm import SlurmSettings
from jobfit.tag import REHEARSAL_ID, Tag, TagState, put_tag
from jobfit.units import MIB

_ORIGINAL_MIB = 512
_TAG = Tag(REHEARSAL_ID, Memory(MemoryKind.PER_NODE, _ORIGINAL_MIB * MIB), 64 * MIB, 0, TagState.CUT)
# tail holds the whole line. Where nothing kills the job for that, it fails by itself.
_SCRIPT = f"""#!/bin/sh
{{ head -c {128 * MIB} /dev/zero; sleep 3; }} | tail -n 1 > /dev/null
test "$SLURM_MEM_PER_NODE" -eq {_ORIGINAL_MIB}
"""
_POLL_SECONDS = 2
_EPILOG_MEND = "Mend the epilog check first; then see what the epilog logged in the controller's syslog."


def rehearse(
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
        mend = "Give doctor a --partition, --account and --qos in which this user may run a job."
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
        rescued = job.tag is not None and job.tag.state is TagState.RESCUED
        if job.state not in UNFINISHED_STATES:
            if not rescued or job.state is not State.COMPLETED:
                what = "was rerun, but" if rescued else "was cut and never rerun: it"
                return Check(
                    "rehearsal", Verdict.FAULT, f"job {job.job_id} {what} ended {job.state}", _EPILOG_MEND
                )
            if dependent.state is State.COMPLETED:
                text = f"job {job.job_id} was cut, failed and was rerun as requested; its dependent then ran"
                return Check("rehearsal", Verdict.OK, text)
            if dependent.state not in UNFINISHED_STATES:
                text = f"job {job.job_id} was rescued, but its dependent ended {dependent.state}"
                return Check("rehearsal", Verdict.FAULT, text, _EPILOG_MEND)
        stage = f"job {job.job_id} is {job.state}, {'after its rescue' if rescued else 'with its memory cut'}"
        if time.monotonic() > deadline:
            mend = "Name a --partition with a free node, or give a longer --wait."
            return Check("rehearsal", Verdict.FAULT, f"the rehearsal ran out of time: {stage}", mend)
        tell(stage)
        time.sleep(_POLL_SECONDS)

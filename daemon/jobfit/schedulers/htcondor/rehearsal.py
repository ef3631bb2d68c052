"""A whole rescue on HTCondor, tried on a real job that is cut too far on purpose."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from jobfit.core.tag import REHEARSAL_ID
from jobfit.schedulers.htcondor.checks import (
    INSTALL,
)
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.schedd import Schedd, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

_ORIGINAL_MIB = 512
_CUT_MIB = 128
_POLL_SECONDS = 1
# It fails in any slot that is smaller than it asked for, and cannot start before it is cut.
_REHEARSAL = f"""
executable = /bin/sh
transfer_executable = false
arguments = "-c 'test $$(Memory) -ge {_ORIGINAL_MIB}'"
initialdir = /
batch_name = jobfit-rehearsal
request_memory = {_ORIGINAL_MIB}
requirements = JobfitGrant.Memory > 0
My.Jobfit = "{REHEARSAL_WORD}"
queue
"""


@dataclass(frozen=True, slots=True)
class _Ending:
    attempts: float | None
    exit_code: float | None  # Of the last.


def rehearse_on_pool(
    settings: Settings,
    schedd_name: str | None,
    account: str | None,
    wait_seconds: float,
    tell: Callable[[str], None],
) -> Check:
    schedd = (
        Schedd(schedd_name, settings.of(HTCondorSettings))
        if schedd_name
        else schedds_of(settings.of(HTCondorSettings))[0]
    )
    group = f"accounting_group = {' '.join(account.split())}" if account else ""
    with schedd:
        try:
            job_id = f"{schedd.submit(group + _REHEARSAL)}.0"
            try:
                _cut(schedd, job_id)
                return _watch(schedd, job_id, time.monotonic() + wait_seconds, tell)
            finally:
                with contextlib.suppress(SchedulerError):
                    schedd.act("Remove", [job_id], "the rehearsal is over")
        except SchedulerError as error:
            mend = "Run doctor as the daemon's user, on the schedd's host. Root cannot submit."
            return Check("rehearsal", Severity.FAULT, f"the rehearsal could not be run: {error}", mend)


def _cut(schedd: Schedd, job_id: str) -> None:
    schedd.edit([job_id], "JobfitDecision", literal({"Id": REHEARSAL_ID, "RequestedMemory": _ORIGINAL_MIB}))
    grant = jobs.Grant(memory_mib=_CUT_MIB, memory_from_mib=_ORIGINAL_MIB)
    schedd.edit([job_id], "JobfitGrant", literal(grant.fields()))
    schedd.reschedule()


def _watch(schedd: Schedd, job_id: str, deadline: float, tell: Callable[[str], None]) -> Check:
    while not (ending := _ending(schedd, job_id, tell)):
        if time.monotonic() > deadline:
            mend = f"Give a longer --wait, or see `condor_q -better-analyze {job_id}` during the next try."
            return Check("rehearsal", Severity.FAULT, f"job {job_id} did not end in time", mend)
        time.sleep(_POLL_SECONDS)
    if ending == _Ending(attempts=2, exit_code=0):
        return Check("rehearsal", Severity.OK, f"job {job_id} failed when cut, and was rerun as requested")
    if ending == _Ending(attempts=1, exit_code=0):
        text = f"job {job_id} got all that it asked for, so no rescue was tried"
        return Check(
            "rehearsal", Severity.NOTE, text, "Cuts save nothing in static slots. Mend any fault above."
        )
    return Check("rehearsal", Severity.FAULT, f"job {job_id} failed when cut, and was not rescued", INSTALL)


def _ending(schedd: Schedd, job_id: str, tell: Callable[[str], None]) -> _Ending | None:
    """None until the job is in the schedd's history."""
    ours = f"ClusterId == {job_id.partition('.')[0]}"
    wanted = ["NumJobCompletions", "ExitCode"]
    if queued := schedd.query(ours, wanted):
        has_run = queued[0].number("NumJobCompletions")
        tell(f"waiting for the rerun of job {job_id}" if has_run else f"waiting for job {job_id}")
        return None
    found = schedd.history(ours, wanted, 1, "ClusterId == 0")
    return _Ending(found[0].number("NumJobCompletions"), found[0].number("ExitCode")) if found else None

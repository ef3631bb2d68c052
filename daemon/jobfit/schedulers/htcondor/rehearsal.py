"""The promise, tried on a real job that is booked too low on purpose."""

import contextlib
import time
from collections.abc import Callable

from jobfit.core.tag import REHEARSAL_ID
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.schedd import Schedd, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

_REQUEST_MIB, _BOOKING_MIB, _USE_MIB = 512, 128, 256
_POLL_SECONDS = 1
# tail keeps in memory all that it reads. The job waits for its booking, and for a node that takes bookings.
_REHEARSAL = f"""
executable = /bin/sh
transfer_executable = false
arguments = "-c '(head -c {_USE_MIB}M /dev/zero; sleep 10) | tail -c {_USE_MIB}M >/dev/null'"
initialdir = /
batch_name = jobfit-rehearsal
request_memory = {_REQUEST_MIB}
requirements = TARGET.JobfitPromise && TARGET.JobfitBookedMemory > 0
My.Jobfit = "{REHEARSAL_WORD}"
queue
"""
_WANTED = ("JobStatus", "ExitCode", "MemoryProvisioned", "HoldReason")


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
            if not schedd.slots("JobfitPromise", ["Name"]):
                text = "no execute node keeps the promise now, so there is nothing to rehearse"
                return Check("rehearsal", Severity.FAULT, text, "See what is said of the agents above.")
            job_id = f"{schedd.submit(group + _REHEARSAL)}.0"
            try:
                _book(schedd, job_id)
                return _watch(schedd, job_id, time.monotonic() + wait_seconds, tell)
            finally:
                with contextlib.suppress(SchedulerError):
                    schedd.act("Remove", [job_id], "the rehearsal is over")
        except SchedulerError as error:
            fix = "Run doctor as the daemon's user, on the schedd's host. Root cannot submit."
            return Check("rehearsal", Severity.FAULT, f"the rehearsal could not be run: {error}", fix)


def _book(schedd: Schedd, job_id: str) -> None:
    schedd.edit([job_id], "JobfitDecision", literal({"Id": REHEARSAL_ID, "RequestedMemory": _REQUEST_MIB}))
    booking = {"Memory": _BOOKING_MIB, "Request": _REQUEST_MIB, "Schedd": schedd.name()}
    schedd.edit([job_id], "JobfitBooking", literal(booking))
    schedd.reschedule()


def _watch(schedd: Schedd, job_id: str, deadline: float, tell: Callable[[str], None]) -> Check:
    while not (ad := _held_or_ended(schedd, job_id)):
        if time.monotonic() > deadline:
            fix = f"Give a longer --wait, or see `condor_q -better-analyze {job_id}` during the next try."
            return Check("rehearsal", Severity.FAULT, f"job {job_id} did not end in time", fix)
        tell(f"waiting for job {job_id}")
        time.sleep(_POLL_SECONDS)
    used = f"use {_USE_MIB} MiB, twice its booking"
    if ad.number("JobStatus") != jobs.COMPLETED or ad.number("ExitCode") != 0:
        text = f"job {job_id} could not {used}: {ad.text('HoldReason') or 'it failed'}"
        return Check("rehearsal", Severity.FAULT, text, "Look for a limit that goes by the slot's Memory.")
    if (ad.number("MemoryProvisioned") or 0) >= _USE_MIB:
        text = f"job {job_id} got a slot that another job had left, so its booking was not tried"
        return Check("rehearsal", Severity.NOTE, text, "Try again.")
    return Check("rehearsal", Severity.OK, f"job {job_id} could {used}, and completed")


def _held_or_ended(schedd: Schedd, job_id: str) -> Ad | None:
    ours = f"ClusterId == {job_id.partition('.')[0]}"
    if queued := schedd.query(ours, _WANTED):
        return queued[0] if queued[0].number("JobStatus") == jobs.HELD else None
    return next(iter(schedd.history(ours, _WANTED, 1, "ClusterId == 0")), None)

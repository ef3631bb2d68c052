"""Checking each schedd of an HTCondor pool, and its execute nodes, and rehearsing the promise there."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from jobfit.core.tag import REHEARSAL_ID
from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.configuration import (
    INSTALL,
    plugin_faults,
    promise_faults,
    read_configuration,
    requeue_notes,
    words_in,
)
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.history import last_gap_time
from jobfit.schedulers.htcondor.nodes import node_checks, read_nodes
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.queue import NOT_STARTED
from jobfit.schedulers.htcondor.schedd import Schedd, release_of, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.upgrade_checks import upgrade_checks
from jobfit.store.database import Store
from jobfit.units import DAY, show_seconds

_UPGRADES = {
    "24.10.2": "jobs that wait for the daemon do not split autoclusters",
    "25.2": "an evicted job is requeued at once, and not held until the next periodic release",
}
_REACH_FIX = "See that `condor_q` reaches it as this user, and check htcondor.schedds and htcondor.collector."
# Jobs that release 0.1.0 has cut, and that would still start so.
_CUT_JOBS = f"{NOT_STARTED} && (JobfitGrant.Memory > 0 || JobfitGrant.Disk > 0)"
_GAP_REMEMBERED_SECONDS = 7 * DAY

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


def pool_checks(settings: Settings) -> list[Check]:
    """The schedds are asked at once, so that several that hang cost one time-out."""
    schedds = schedds_of(settings.of(HTCondorSettings))

    names: list[str] = []  # Of those that answer.

    def examine(schedd: Schedd) -> list[Check]:
        with schedd:
            try:
                found = list(_schedd_checks(schedd, settings, is_first=schedd is schedds[0]))
                names.append(schedd.name())
            except SchedulerError as error:
                return [Check("schedd", Severity.FAULT, str(error), _REACH_FIX)]
        return [Check(each.name, each.verdict, f"{schedd.label}: {each.text}", each.mend) for each in found]

    with ThreadPoolExecutor(len(schedds)) as threads:
        found = [check for checks in threads.map(examine, schedds) for check in checks]
    return found + (
        _agent_checks(Schedd(min(names), settings.of(HTCondorSettings)), sorted(names)) if names else []
    )


def _agent_checks(schedd: Schedd, names: list[str]) -> list[Check]:
    with schedd:
        try:
            return list(node_checks(read_nodes(schedd), names))
        except SchedulerError as error:
            return [
                Check("agents", Severity.FAULT, f"the execute nodes cannot be listed: {error}", _REACH_FIX)
            ]


def _schedd_checks(schedd: Schedd, settings: Settings, *, is_first: bool) -> Iterator[Check]:
    version, configuration = schedd.version(), read_configuration(schedd)
    yield Check("schedd", Severity.OK, f"it runs HTCondor {version}")
    if is_first:  # `jobfit setup` records one release.
        yield from upgrade_checks(version, settings)
    faults = [*promise_faults(configuration), *plugin_faults(configuration, settings)]
    yield from faults or [
        Check("plugin", Severity.OK, "it marks new jobs, and requeues those that are evicted")
    ]
    yield from requeue_notes(configuration)
    for release, text in _UPGRADES.items():
        if release_of(version) < release_of(release):
            yield Check("plugin", Severity.NOTE, f"from HTCondor {release}, {text}")
    if schedd.query(_CUT_JOBS, ["ProcId"], limit=1):
        fix = f"As root there, run: condor_qedit -constraint '{_CUT_JOBS}' JobfitGrant '[Left = true]'"
        yield Check("plugin", Severity.FAULT, "jobs that jobfit 0.1.0 has cut still wait in its queue", fix)
    yield _rights(schedd, configuration, settings.of(HTCondorSettings).daemon_user)
    yield from _history_gap(schedd, settings)


def _history_gap(schedd: Schedd, settings: Settings) -> Iterator[Check]:
    try:
        with Store.open(settings.daemon.store, create=False) as store:
            gap_time = last_gap_time(store, schedd)
    except JobfitError:
        return  # The daemon's own checks name a store that is missing or broken.
    if gap_time is not None and (age_seconds := round(time.time() - gap_time)) < _GAP_REMEMBERED_SECONDS:
        text = f"some of its history was rotated away unread, {show_seconds(age_seconds)} ago"
        yield Check("history", Severity.NOTE, text, "Raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS.")


def _rights(schedd: Schedd, configuration: Mapping[str, str], user: str) -> Check:
    name = user.partition("@")[0]
    if not {user.upper(), name.upper()} & set(words_in(configuration["QUEUE_SUPER_USERS"])):
        return Check("rights", Severity.FAULT, f"{user} is not in its QUEUE_SUPER_USERS", INSTALL)
    if name not in {"root", "condor", *(each.partition("@")[0] for each in schedd.users())}:
        fix = (
            f"Run `condor_qusers -add {name}@{configuration['UID_DOMAIN']}` there. "
            f"On 23.9 that adds nobody: submit one job as {name}."
        )
        return Check("rights", Severity.FAULT, f"it has no record of the user {user}, and refuses edits", fix)
    return Check("rights", Severity.OK, f"{user} may edit jobs")


def rehearse_on_pool(
    settings: Settings,
    schedd_name: str | None,
    account: str | None,
    wait_seconds: float,
    tell: Callable[[str], None],
) -> Check:
    """Runs a real job that is booked too low on purpose."""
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

"""Checking an HTCondor pool: each schedd's configuration, and a whole rescue on a real job."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from jobfit.errors import JobfitError
from jobfit.formats.htcondor import jobs
from jobfit.formats.htcondor.classad_syntax import literal
from jobfit.history.schedd import last_gap_time
from jobfit.schedulers.htcondor.checks import (
    INSTALL,
    plugin_faults,
    read_configuration,
    rescue_faults,
    words_in,
)
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.schedd import Schedd, schedds_of
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.checks import Check, Verdict
from jobfit.settings import Settings
from jobfit.setup.checks.upgrade import upgrade_checks
from jobfit.store.database import Store
from jobfit.tag import REHEARSAL_ID
from jobfit.units import DAY, show_seconds

_COOL_DOWN_FROM = (24, 10, 2)
_REACH_MEND = (
    "See that `condor_q` reaches it as this user, and check htcondor.schedds and htcondor.collector."
)
_GAP_REMEMBERED_SECONDS = 7 * DAY
_ORIGINAL_MIB = 512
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


def pool_checks(settings: Settings) -> list[Check]:
    """The schedds are asked at once, so that several that hang cost one time-out."""
    schedds = schedds_of(settings.htcondor)

    def examine(schedd: Schedd) -> list[Check]:
        with schedd:
            try:
                found = list(_schedd_checks(schedd, settings, is_first=schedd is schedds[0]))
            except SchedulerError as error:
                return [Check("schedd", Verdict.FAULT, str(error), _REACH_MEND)]
        return [Check(each.name, each.verdict, f"{schedd.label}: {each.text}", each.mend) for each in found]

    with ThreadPoolExecutor(len(schedds)) as threads:
        return [check for checks in threads.map(examine, schedds) for check in checks]


def _schedd_checks(schedd: Schedd, settings: Settings, is_first: bool) -> Iterator[Check]:
    version, configuration = schedd.version(), read_configuration(schedd)
    yield Check("schedd", Verdict.OK, f"it runs HTCondor {version}")
    if is_first:
        yield from upgrade_checks(version, settings)
    faults = [*rescue_faults(configuration), *plugin_faults(configuration, settings)]
    yield from faults or [Check("plugin", Verdict.OK, "it marks new jobs, and rescues those that are cut")]
    if tuple(int(part) for part in version.split(".") if part.isdigit()) < _COOL_DOWN_FROM:
        text = "before 24.10.2 the gate is in Requirements, and a rescue waits for a periodic release"
        yield Check("plugin", Verdict.NOTE, text)
    yield _rights(schedd, configuration, settings.htcondor.daemon_user)
    with contextlib.suppress(JobfitError), Store.open(settings.daemon.store, create=False) as store:
        age_seconds = time.time() - (last_gap_time(store, schedd) or 0)
        if age_seconds < _GAP_REMEMBERED_SECONDS:
            text = f"some of its history was rotated away unread, {show_seconds(round(age_seconds))} ago"
            yield Check("history", Verdict.NOTE, text, "Raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS.")


def _rights(schedd: Schedd, configuration: Mapping[str, str], user: str) -> Check:
    name = user.partition("@")[0]
    if not {user.upper(), name.upper()} & set(words_in(configuration["QUEUE_SUPER_USERS"])):
        return Check("rights", Verdict.FAULT, f"{user} is not in its QUEUE_SUPER_USERS", INSTALL)
    if name not in {"root", "condor", *(each.partition("@")[0] for each in schedd.users())}:
        mend = (
            f"Run `condor_qusers -add {name}@{configuration['UID_DOMAIN']}` there. "
            f"On 23.9 that adds nobody: submit one job as {name}."
        )
        return Check("rights", Verdict.FAULT, f"it has no record of the user {user}, and refuses edits", mend)
    return Check("rights", Verdict.OK, f"{user} may edit jobs")


def rehearse_on_pool(
    settings: Settings,
    schedd_name: str | None,
    account: str | None,
    wait_seconds: float,
    tell: Callable[[str], None],
) -> Check:
    schedd = Schedd(schedd_name, settings.htcondor) if schedd_name else schedds_of(settings.htcondor)[0]
    group = f"accounting_group = {' '.join(account.split())}" if account else ""
    with schedd:
        try:
            job_id = f"{schedd.submit(group + _REHEARSAL)}.0"
            try:
                return _cut_and_watch(schedd, job_id, time.monotonic() + wait_seconds, tell)
            finally:
                with contextlib.suppress(SchedulerError):
                    schedd.act("Remove", [job_id], "the rehearsal is over")
        except SchedulerError as error:
            mend = "Run doctor as the daemon's user, on the schedd's host. Root cannot submit."
            return Check("rehearsal", Verdict.FAULT, f"the rehearsal could not be run: {error}", mend)


def _cut_and_watch(schedd: Schedd, job_id: str, deadline: float, tell: Callable[[str], None]) -> Check:
    schedd.edit([job_id], "JobfitDecision", literal({"Id": REHEARSAL_ID, "RequestedMemory": _ORIGINAL_MIB}))
    grant = jobs.Grant(memory_mib=128, memory_from_mib=_ORIGINAL_MIB)
    schedd.edit([job_id], "JobfitGrant", literal(grant.fields()))
    schedd.reschedule()
    ours = f"ClusterId == {job_id.partition('.')[0]}"
    while not (ended := _ended(schedd, ours, job_id, tell)):
        if time.monotonic() > deadline:
            mend = f"Give a longer --wait, or see `condor_q -better-analyze {job_id}` during the next try."
            return Check("rehearsal", Verdict.FAULT, f"job {job_id} did not end in time", mend)
        time.sleep(_POLL_SECONDS)
    if ended == (2, 0):
        return Check("rehearsal", Verdict.OK, f"job {job_id} failed when cut, and was rerun as requested")
    if ended == (1, 0):
        text = f"job {job_id} got all that it asked for, so no rescue was tried"
        return Check(
            "rehearsal", Verdict.NOTE, text, "Cuts save nothing in static slots. Mend any fault above."
        )
    return Check("rehearsal", Verdict.FAULT, f"job {job_id} failed when cut, and was not rescued", INSTALL)


def _ended(
    schedd: Schedd, ours: str, job_id: str, tell: Callable[[str], None]
) -> tuple[object, object] | None:
    """Its number of exits, and its last exit code."""
    wanted = ["NumJobCompletions", "ExitCode"]
    if queued := schedd.query(ours, wanted):
        tell(f"waiting for {'the rerun of ' * bool(queued[0].number('NumJobCompletions'))}job {job_id}")
        return None
    found = schedd.history(ours, wanted, 1, "ClusterId == 0")
    return (found[0].number("NumJobCompletions"), found[0].number("ExitCode")) if found else None

"""Checking each schedd of an HTCondor pool, and its execute nodes."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.configuration import (
    INSTALL,
    plugin_faults,
    promise_faults,
    read_configuration,
    requeue_notes,
    words_in,
)
from jobfit.schedulers.htcondor.history import last_gap_time
from jobfit.schedulers.htcondor.nodes import node_checks, read_nodes
from jobfit.schedulers.htcondor.queue import NOT_STARTED
from jobfit.schedulers.htcondor.schedd import Schedd, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.upgrade_checks import upgrade_checks
from jobfit.store.database import Store
from jobfit.units import DAY, show_seconds

_COOL_DOWN_FROM = (24, 10, 2)
_REACH_FIX = "See that `condor_q` reaches it as this user, and check htcondor.schedds and htcondor.collector."
# Jobs that release 0.1.0 has cut, and that would still start so.
_CUT_JOBS = f"{NOT_STARTED} && (JobfitGrant.Memory > 0 || JobfitGrant.Disk > 0)"
_GAP_REMEMBERED_SECONDS = 7 * DAY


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
    if tuple(int(part) for part in version.split(".") if part.isdigit()) < _COOL_DOWN_FROM:
        text = "its gate splits autoclusters, and an evicted job is held until the next periodic release"
        yield Check("plugin", Severity.NOTE, text, "HTCondor 25.0 does without both.")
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
